// The order of a contraction: which factors to multiply first, and which indices to sum out then.
#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <vector>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Every way to pair them is priced.
constexpr size_t kMostFactors = 7;
/// Storing an element and reading it again, in multiplications.
constexpr double kStoredElement = 8;
/// Another order must save this factor. Integers may have instructions for the order that they
/// have.
constexpr double kLeastGain = 1.5;
constexpr double kLeastIntegerGain = 4;
constexpr double kLeastWork = 4096;

const Reduce* as_plain(const Program& program, const Expr& e) {
  const auto* node = e.as<Reduce>();
  const bool is_plain = node != nullptr && !gives_position(*node) && e.dtype() != DType::index &&
                        are_fixed(program, node->ranges);
  return is_plain ? node : nullptr;
}

/// Sums among the factors, and private tensors that are sums, are the user's brackets. Opening them
/// loses what cancels or is masked inside.
enum class Brackets : uint8_t { kept, opened };

/// A sum of a product.
class Network {
 public:
  Network(Program& made, const std::map<Buffer, Uses>& uses, const Op& op, const Scope& scope,
          Brackets brackets)
      : made_(made), uses_(uses), op_(op), scope_(scope), brackets_(brackets) {}

  std::optional<Expr> reordered(const Expr& sum) {
    written_ = -kStoredElement * points_of(scope_, sum);
    take(sum);
    const auto is_in_all = [&](const IndexRange& range) {
      return all_of(factors_, [&](const Expr& factor) { return uses(factor, range.var); });
    };
    if (written_ < kLeastWork || factors_.size() > kMostFactors ||
        (factors_.size() < 3 && all_of(ranges_, is_in_all)) || !absorb_scales())
      return std::nullopt;
    const size_t all = (size_t{1} << factors_.size()) - 1;
    plans_.resize(all + 1);
    for (size_t set = 1; set <= all; ++set) {
      if (!plan(set, set == all)) return std::nullopt;
    }
    const double gain = is_float(sum.dtype()) ? kLeastGain : kLeastIntegerGain;
    if (plans_[all].cost * gain > written_) return std::nullopt;
    // A sum of no terms is 0, even if a factor that has left it is infinite.
    std::vector<Expr> has_terms;
    for (const IndexRange& range : ranges_) {
      if (!scope_.proves(lt(0, range.end))) has_terms.push_back(lt(0, range.end));
    }
    const Expr result = formula(all);
    return has_terms.empty() ? result
                             : select(conjunction(has_terms), result, number(sum.type(), 0));
  }

 private:
  /// For a set of the factors.
  struct Plan {
    double cost = 0;
    size_t first = 0;     ///< The factors of one side of its last product; none for one factor.
    IndexRanges summed;   ///< The indices that no other factor has.
    bool stored = false;  ///< Whether it is a tensor of its own.
  };

  double points_of(const Scope& scope, const Expr& e) const {
    const std::optional<Extraction> own = extraction_of(scope, e);
    return typical_points(made_, own ? own->axes : scope.used_by(e));
  }

  /// The definition at that element, if only this op reads it and it is a sum or a product.
  std::optional<Expr> private_formula(const Expr& e) const {
    const auto* read = e.as<Load>();
    if (read == nullptr || read->buffer == op_.tensor || !uses_.contains(read->buffer) ||
        !uses_.at(read->buffer).is_private() || looks_up(e))
      return std::nullopt;
    const Op& source = made_[read->buffer];
    const auto is_same = [&](const Load* other) { return other->buffer == read->buffer; };
    if (summed_product(source) == nullptr ||
        std::ranges::count_if(reads_of(op_.as<Define>()->value), is_same) > 1)
      return std::nullopt;
    return value_at(*source.as<Define>(), read->indices);
  }

  void take_factor(const Expr& e) {
    // Integers wrap, so no order changes their result.
    const bool opens = brackets_ == Brackets::opened || !is_float(e.dtype()) ||
                       as_binary(e, BinaryOp::mul) != nullptr;
    opens ? take(e) : factors_.push_back(e);
  }

  /// Counts each part as if it were computed once for each value of its own indices.
  void take(const Expr& e) {
    if (const Reduce* sum = as_plain(made_, e); sum != nullptr && sum->reducer == Reducer::sum) {
      written_ += kStoredElement * points_of(scope_.with(ranges_), e);
      append(ranges_, sum->ranges);
      if (as_binary(sum->term, BinaryOp::mul) == nullptr)
        written_ += typical_points(made_, scope_.with(ranges_).used_by(sum->term));
      take_factor(sum->term);
    } else if (const Binary* product = as_binary(e, BinaryOp::mul)) {
      written_ += typical_points(made_, scope_.with(ranges_).used_by(e));
      take_factor(product->a);
      take_factor(product->b);
    } else if (const std::optional<Expr> inner = private_formula(e);
               inner && as_plain(made_, *inner) != nullptr && factors_.size() < kMostFactors) {
      // It is computed once, however many subscripts name one of its elements.
      const Define& source = *made_[e.as<Load>()->buffer].as<Define>();
      const double stored = typical_points(made_, source.axes);
      const double before = written_;
      take(*inner);
      const double repeats = typical_points(made_, scope_.with(ranges_).used_by(e)) / stored;
      written_ = before + (written_ - before) / std::max(repeats, 1.0);
    } else {
      factors_.push_back(e);
    }
  }

  /// A factor with none of the summed indices may be a mask or a norm, so it must not leave the
  /// sum. It joins the factor with which it makes the smallest tensor.
  bool absorb_scales() {
    const auto is_scale = [&](const Expr& e) { return axes_in(ranges_, e).empty(); };
    const std::vector<Expr> scales = filtered(factors_, is_scale);
    std::erase_if(factors_, is_scale);
    const Scope inside = scope_.with(ranges_);
    for (const Expr& scale : scales) {
      const auto scaled = [&](const Expr& factor) { return binary(BinaryOp::mul, factor, scale); };
      const auto best = std::ranges::min_element(
          factors_, {}, [&](const Expr& factor) { return points_of(inside, scaled(factor)); });
      if (best == factors_.end()) return false;
      *best = scaled(*best);
    }
    return !any_of(factors_, [&](const Expr& e) { return loads_from(e, op_.tensor); });
  }

  Expr product_of(size_t set) const {
    std::vector<Expr> own;
    for (size_t i = 0; i < factors_.size(); ++i) {
      if ((set >> i & 1) != 0) own.push_back(factors_[i]);
    }
    return product_of_factors(own);
  }

  /// Those that its own last step sums out.
  IndexRanges newly_summed(size_t set, size_t first) const {
    return filtered(plans_[set].summed, [&](const IndexRange& range) {
      return first == 0 || (!axis_of(plans_[first].summed, range.var) &&
                            !axis_of(plans_[set ^ first].summed, range.var));
    });
  }

  bool plan(size_t set, bool is_whole) {
    Plan& own = plans_[set];
    const Expr product = product_of(set);
    const Expr others = is_whole ? Expr(0) : product_of(~set);
    own.summed = filtered(ranges_, [&](const IndexRange& range) {
      return is_whole || (uses(product, range.var) && !uses(others, range.var));
    });
    const IndexRanges open =
        filtered(ranges_, [&](const IndexRange& range) { return !axis_of(own.summed, range.var); });
    const auto result =
        extraction_of(scope_.with(open), reduced_over(Reducer::sum, own.summed, product));
    if (!result) return false;
    const double elements = typical_points(made_, result->axes);
    const auto step = [&](size_t first) {
      return elements *
             (typical_points(made_, newly_summed(set, first)) + (is_whole ? 0 : kStoredElement));
    };
    if (std::has_single_bit(set)) {
      own.stored = !own.summed.empty() || as_binary(product, BinaryOp::mul) != nullptr;
      own.cost = own.stored ? step(0) : 0;
      return true;
    }
    own.stored = true;
    own.cost = std::numeric_limits<double>::infinity();
    for (size_t first = (set - 1) & set; first != 0; first = (first - 1) & set) {
      const double cost = plans_[first].cost + plans_[set ^ first].cost + step(first);
      // The side with the earliest factor stands first.
      if ((first & set & -set) != 0 && cost < own.cost)
        std::tie(own.cost, own.first) = std::pair(cost, first);
    }
    return true;
  }

  Expr formula(size_t set) {
    const size_t first = plans_[set].first;
    if (first == 0) return reduced_over(Reducer::sum, plans_[set].summed, product_of(set));
    const Expr a = operand(first);
    const Expr b = operand(set ^ first);
    return reduced_over(Reducer::sum, newly_summed(set, first), binary(BinaryOp::mul, a, b));
  }

  Expr operand(size_t set) {
    Expr value = formula(set);
    if (!plans_[set].stored) return value;
    const IndexRanges open = filtered(
        ranges_, [&](const IndexRange& range) { return !axis_of(plans_[set].summed, range.var); });
    return extracted(made_, op_.tensor->name + ".factor",
                     extraction_of(scope_.with(open), value).value());
  }

  Program& made_;
  const std::map<Buffer, Uses>& uses_;
  const Op& op_;
  const Scope& scope_;
  Brackets brackets_;
  IndexRanges ranges_;
  std::vector<Expr> factors_;
  double written_ = 0;
  std::vector<Plan> plans_;
};

/// A window of several axes, one axis at a time, where neighbouring results share that work.
std::optional<Expr> separated(Program& made, const Op& op, const Scope& scope, const Reduce& node) {
  if (node.ranges.size() < 2 || loads_from(node.term, op.tensor)) return std::nullopt;
  const double results = typical_points(made, scope.used_by(node.term));
  double least = results * typical_points(made, node.ranges) / kLeastGain;
  std::optional<std::pair<Extraction, IndexRanges>> best;
  for (const IndexRange& first : node.ranges) {
    const IndexRanges rest =
        filtered(node.ranges, [&](const IndexRange& range) { return range.var != first.var; });
    const auto inner =
        extraction_of(scope.with(rest), reduced_over(node.reducer, {first}, node.term));
    if (!inner) return std::nullopt;
    const double cost =
        typical_points(made, inner->axes) * (typical_points(made, {first}) + kStoredElement) +
        results * typical_points(made, rest);
    if (cost < least) std::tie(least, best) = std::pair(cost, std::pair(*inner, rest));
  }
  if (!best) return std::nullopt;
  return reduced_over(node.reducer, best->second,
                      extracted(made, op.tensor->name + ".factor", best->first));
}

std::optional<Program> in_best_order(const Program& program, Brackets brackets) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  const auto change = [&](Program& made, const Op& op, const Scope& scope, const Expr& part) {
    const Reduce* node = as_plain(made, part);
    std::optional<Expr> ordered;
    if (node != nullptr && node->reducer == Reducer::sum)
      ordered = Network(made, uses, op, scope, brackets).reordered(part);
    return ordered || node == nullptr ? ordered : separated(made, op, scope, *node);
  };
  return change_parts(program, change);
}

}  // namespace

std::optional<Program> order_contractions(const Program& program, int64_t) {
  return in_best_order(program, Brackets::kept);
}

std::optional<Program> rebracket_products(const Program& program, int64_t) {
  return in_best_order(program, Brackets::opened);
}

}  // namespace tw::program
