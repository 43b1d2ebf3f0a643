// A condition is never multiplied in. It stays a test around all that is sent through its branch,
// so a branch that was not taken is not evaluated here either.
#include "program/gradient/chain_rule.h"

#include <numbers>
#include <utility>

#include "analysis/find.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "program/gradient/parts.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

Expr over(Expr a, Expr b) { return binary(BinaryOp::div, std::move(a), std::move(b)); }

Expr negated(const Expr& e) {
  const auto* node = e.as<Unary>();
  return node != nullptr && node->op == UnaryOp::neg ? node->a : unary(UnaryOp::neg, e);
}

Expr is_not_zero(const Expr& e) { return binary(BinaryOp::ne, e, number(e.type(), 0)); }

/// `g` times the derivative of a function whose value at `x` is `y`. Empty if that is 0.
Expr through_function(UnaryOp op, const Expr& x, const Expr& y, const Expr& g) {
  const auto real = [&](double value) { return float_imm(g.dtype(), value); };
  const auto bell = [&](double scale) { return unary(UnaryOp::exp, real(-scale) * x * x); };
  constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  switch (op) {
    case UnaryOp::neg: return negated(g);
    case UnaryOp::abs: return select(lt(x, real(0)), negated(g), g);
    case UnaryOp::stored: return g;
    case UnaryOp::sqrt: return over(real(0.5) * g, y);
    case UnaryOp::rsqrt: return g * (real(-0.5) * y * y * y);
    case UnaryOp::exp: return g * y;
    case UnaryOp::expm1: return g * unary(UnaryOp::exp, x);
    case UnaryOp::log: return over(g, x);
    case UnaryOp::log1p: return over(g, real(1) + x);
    case UnaryOp::sin: return g * unary(UnaryOp::cos, x);
    case UnaryOp::cos: return negated(g * unary(UnaryOp::sin, x));
    case UnaryOp::tanh: return g * (real(1) - y * y);
    case UnaryOp::erf: return g * (real(kErfSlope) * bell(1));
    case UnaryOp::erfc: return g * (real(-kErfSlope) * bell(1));
    case UnaryOp::sigmoid: return g * (y * (real(1) - y));
    case UnaryOp::gelu:
      return g * (real(0.5) * unary(UnaryOp::erfc, real(-kRootOfHalf) * x) +
                  real(std::numbers::inv_sqrtpi * kRootOfHalf) * x * bell(0.5));
    default: return {};
  }
}

/// `g` times the product of the factors other than `factor`, where `combined` reduces a formula
/// over them all. Zeros are counted apart, and not divided by.
Expr through_product(const Expr& factor, const Expr& g,
                     FunctionRef<Expr(const char*, Reducer, const Expr&)> combined) {
  const Expr zero = number(g.type(), 0);
  const Expr one = number(g.type(), 1);
  const Expr vanishes = eq(factor, zero);
  const auto of_others = [&](const char* name, const Expr& term) {
    return combined(name, Reducer::sum, term) - term;
  };
  const Expr divisor = select(vanishes, one, factor);
  const Expr rest = over(combined("_nonzero", Reducer::prod, divisor), divisor);
  const Expr zeros = of_others("_zeros", select(vanishes, one, zero));
  // This is 0 too, but its own gradient is not.
  const Expr lone_zero = of_others("_lone_zero", select(vanishes, factor, zero));
  return g * rest * select(eq(zeros, zero), one, select(eq(zeros, one), lone_zero, zero));
}

/// Whether evaluating `e` is sure to evaluate that element.
bool evaluates(const Expr& e, const Expr& read) {
  if (const auto* choice = e.as<Select>()) return evaluates(choice->condition, read);
  return equal(e, read) || (e.as<Reduce>() == nullptr &&
                            any_child(e, [&](const Expr& part) { return evaluates(part, read); }));
}

/// Whether it is a sum of products with reuse, like that of matrices. A test of each term would
/// cost such a one far more than multiplying by the zeros does.
bool is_dense_product(const Define& define) {
  Expr value = define.value;
  while (value.as<Select>() != nullptr && is_zero(value.as<Select>()->if_false))
    value = Expr(value.as<Select>()->if_true);
  const auto is_function = [](const Unary& node) { return is_math_function(node.op); };
  const auto may_diverge = [](const Binary& node) {
    const auto* constant = node.b.as<FloatImm>();
    return is_float(node.a.dtype()) && (node.op == BinaryOp::div || node.op == BinaryOp::pow) &&
           (constant == nullptr || constant->value < 1);
  };
  const Op alone = {.how = Define{define.axes, value}};
  return is_contraction(alone) && reduction_of(alone)->reducer == Reducer::sum &&
         !any_node<Unary>(value, is_function) && !any_node<Binary>(value, may_diverge);
}

class ChainRule {
 public:
  ChainRule(Program& program, PartNamer& namer, const Op& op, const std::set<Buffer>& active,
            const std::set<Buffer>& scan, FunctionRef<void(const Buffer&, Share)> send)
      : program_(program), namer_(namer), op_(op), active_(active), scan_(scan), send_(send) {}

  void run(const Adjoint& adjoint) {
    const IndexRanges points = ranges_of(op_);
    const auto* update = op_.as<Update>();
    const Dims at = update != nullptr ? as_element(update->target)->indices : indices_of(points);
    support_ = at_indices(adjoint.support, adjoint.axes, at);
    depth_ = points.size();
    const Expr g = at_indices(adjoint.value, adjoint.axes, at);
    const Path path = with_ranges({}, points, formulas_of(op_));
    if (update != nullptr) {
      scatter(*update, g, path);
      return;
    }
    const Define& define = *op_.as<Define>();
    if (is_dense_product(define)) std::erase_if(support_, [](const Step& s) { return s.is_soft; });
    const bool is_exact = !is_narrow_float(op_.tensor->dtype);
    back(define.value, g, path, is_exact ? element(op_.tensor, at) : Expr());
  }

 private:
  /// Sends `g`, the gradient of `e`, on to what that reads. `stored` is a read that equals `e`.
  void back(const Expr& e, const Expr& g, const Path& path, const Expr& stored = {}) {
    if (!g.defined() || !is_active(e, active_)) return;
    const Expr& y = stored.defined() ? stored : e;
    if (e.as<Load>() != nullptr) {
      read(e, g, path);
    } else if (const auto* cast = e.as<Cast>()) {
      if (is_float(cast->value.dtype()))
        back(cast->value, converted(arithmetic_type(cast->value.dtype()), g), path);
    } else if (const auto* choice = e.as<Select>()) {
      back(choice->if_true, g, with_test(path, choice->condition), stored);
      back(choice->if_false, g, with_test(path, choice->condition, false), stored);
    } else if (const auto* function = e.as<Unary>()) {
      const Expr& x = function->a;
      back(x, through_function(function->op, x, y, g),
           function->op == UnaryOp::abs ? with_test(path, is_not_zero(x)) : path);
    } else if (const auto* operation = e.as<Binary>()) {
      operands(*operation, y, g, path);
    } else if (e.as<Reduce>() != nullptr) {
      // `g` and the path may hold copies of it, which bind its indices.
      reduction(*at_indices(e, {}, {}).as<Reduce>(), g, path);
    }
  }

  void read(const Expr& e, const Expr& g, Path path) {
    const Load& element = *e.as<Load>();
    const bool is_copy = !namer_.is_computed(element.buffer) && as_element(g) != nullptr;
    // What is passed on unchanged is 0 already where a soft test fails.
    const Path support = filtered(support_, [&](const Step& s) { return !(is_copy && s.is_soft); });
    bool is_evaluated = false;
    for (Step& step : path) {
      if (step.is_test()) step.is_soft = is_evaluated = is_evaluated || evaluates(step.test, e);
    }
    path.insert(path.begin() + static_cast<ptrdiff_t>(depth_), support.begin(), support.end());
    send_(element.buffer, {std::move(path), element.indices, g, scan_.contains(element.buffer)});
  }

  void operands(const Binary& node, const Expr& y, const Expr& g, const Path& path) {
    const auto& [op, a, b] = node;
    const auto both = [&](const Expr& to_a, const Expr& to_b) {
      back(a, to_a, path);
      back(b, to_b, path);
    };
    switch (op) {
      case BinaryOp::add: both(g, g); break;
      case BinaryOp::sub: both(g, negated(g)); break;
      case BinaryOp::mul: both(g * b, g * a); break;
      case BinaryOp::div: both(over(g, b), negated(over(g, b) * y)); break;
      case BinaryOp::floor_mod: both(g, negated(g * binary(BinaryOp::floor_div, a, b))); break;
      case BinaryOp::atan2:
        both(over(g * b, a * a + b * b), negated(over(g * a, a * a + b * b)));
        break;
      case BinaryOp::max: back(select(le(a, b), b, a), g, path); break;
      case BinaryOp::min: back(select(le(b, a), b, a), g, path); break;
      case BinaryOp::pow: power(a, b, y, g, path); break;
      default: return;
    }
  }

  void power(const Expr& a, const Expr& b, const Expr& y, const Expr& g, const Path& path) {
    const auto* constant = b.as<FloatImm>();
    if (constant == nullptr) {
      const Expr lower = binary(BinaryOp::pow, a, b - number(b.type(), 1));
      back(a, g * (b * lower), with_test(path, is_not_zero(b)));
      back(b, g * (y * unary(UnaryOp::log, a)), with_test(path, is_not_zero(a)));
    } else if (constant->value != 0) {
      const Expr lower = binary(BinaryOp::pow, a, float_imm(b.dtype(), constant->value - 1));
      back(a, g * (b * (constant->value == 2 ? a : lower)), path);
    }
  }

  Expr named(const char* suffix, const Path& path, const Expr& part) {
    return namer_.named(op_.tensor->name + suffix, path, at_indices(part, {}, {}));
  }

  void reduction(const Reduce& node, const Expr& g, const Path& path) {
    if (node.reducer == Reducer::max || node.reducer == Reducer::min) {
      extreme(node, g, path);
      return;
    }
    const auto combined = [&](const char* suffix, Reducer reducer, const Expr& term) {
      return named(suffix, path, reduced_over(reducer, node.ranges, term));
    };
    back(node.term, node.reducer == Reducer::sum ? g : through_product(node.term, g, combined),
         with_ranges(path, node.ranges, {node.term}));
  }

  /// All goes to the first term that has the extreme, whose indices are found one at a time.
  void extreme(const Reduce& node, const Expr& g, Path path) {
    // A place is data, from which neither the order of a scan nor the extent of a range is proved.
    const bool keeps_ranges = !scan_.empty() || any_node<Reduce>(reduce(node), [&](auto& own) {
      return any_of(own.ranges, [&](const IndexRange& range) {
        return any_of(node.ranges, [&](const auto& outer) { return moves_with(range, outer.var); });
      });
    });
    Expr term = node.term;
    for (IndexRanges rest = node.ranges; !rest.empty();) {
      const IndexRange range = rest[0];
      rest.erase(rest.begin());
      const Expr best = reduced_over(node.reducer, rest, term);
      const Step step = with_ranges({}, {range}, {term})[0];
      Expr place = reduce({.reducer = node.reducer,
                           .finds_position = true,
                           .ranges = {with_room(step, {best})},
                           .term = best});
      const Step has_terms = bounds_of(range, range.start.defined() ? range.start : 0)[1];
      const bool may_be_empty = !Scope(program_, ranges_on(path)).proves(has_terms.test);
      if (may_be_empty) place = select(has_terms.test, place, number(DType::i64, 0));
      place = named("_place", path, place);
      if (keeps_ranges) {
        append(path, Path{step, {.test = eq(widened(range.var), place)}});
        continue;
      }
      if (may_be_empty) path.push_back(has_terms);
      term = at_indices(term, {range}, {place});
    }
    back(term, g, path);
  }

  void scatter(const Update& update, const Expr& g, Path path) {
    const Dims& at = as_element(update.target)->indices;
    const auto combined = [&](const char* suffix, Reducer reducer, const Expr& value) {
      const Buffer tensor(op_.tensor->name + suffix, value.dtype(), op_.tensor->shape);
      Expr own = element(tensor, at);
      program_.add({tensor, {}, Update{{}, update.over, own, reducer, value}});
      return own;
    };
    if (update.combine == Reducer::sum || update.combine == Reducer::prod) {
      const bool is_sum = update.combine == Reducer::sum;
      back(update.value, is_sum ? g : through_product(update.value, g, combined), path);
      return;
    }
    // All goes to the last point that wrote what the element holds.
    if (update.combine != Reducer::none)
      path = with_test(path, eq(as_stored(op_.tensor->dtype, update.value), update.target));
    for (const IndexRange& range : update.over) {
      const auto fixes_it = [&](const Expr& subscript) {
        if (subscript.dtype() != DType::index || !is_pure(subscript)) return false;
        Linear rest(subscript);
        const int64_t factor = rest.factor_of(range.var);
        rest.add(range.var, -factor);
        return factor != 0 && !uses_any(rest.to_expr(), update.over);
      };
      if (any_of(at, fixes_it)) continue;
      const Expr own = widened(range.var);
      const Expr rival = if_passed(path, own, identity_of(Reducer::max, DType::i64));
      path = with_test(path, eq(own, combined("_last", Reducer::max, rival)));
    }
    back(update.value, g, path);
  }

  Program& program_;
  PartNamer& namer_;
  const Op& op_;
  const std::set<Buffer>& active_;
  const std::set<Buffer>& scan_;
  FunctionRef<void(const Buffer&, Share)> send_;
  Path support_;      // It stands in each share's path after the op's own ranges,
  size_t depth_ = 0;  // of which there are this many.
};

}  // namespace

void send_shares(Program& program, PartNamer& namer, const Op& op, const Adjoint& adjoint,
                 const std::set<Buffer>& active, const std::set<Buffer>& scan,
                 FunctionRef<void(const Buffer&, Share)> send) {
  ChainRule(program, namer, op, active, scan, send).run(adjoint);
}

}  // namespace tw::program
