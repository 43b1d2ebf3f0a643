#include "analysis/intrinsic_match.h"

#include <array>

#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

bool commutes(BinaryOp op) {
  using enum BinaryOp;
  return contains(std::array{add, mul, min, max, bit_and, bit_or, bit_xor, eq, ne}, op);
}

std::vector<Expr> children_of(const Expr& e) {
  std::vector<Expr> children;
  each_child(e, [&](const Expr& child) { children.push_back(child); });
  return children;
}

bool same_operation(const Expr& a, const Expr& b) {
  if (a.kind() != b.kind() || a.type() != b.type()) return false;
  if (const auto* node = a.as<Unary>()) return node->op == b.as<Unary>()->op;
  if (const auto* node = a.as<Binary>()) return node->op == b.as<Binary>()->op;
  return a.as<Cast>() != nullptr || a.as<Select>() != nullptr || equal(a, b);
}

/// An operand occurs once, so the choices in one subtree never bind another.
class Matcher {
 public:
  Matcher(const Intrinsic& intrinsic, std::span<const Var> loops)
      : intrinsic_(intrinsic), loops_(loops), operands_(intrinsic.operands.size()) {}

  TermMatch run(const Expr& term) && {
    if (!match(store_of(*intrinsic_.stage).value, term, 0)) return {{}, std::move(difference_)};
    return {std::move(operands_), {}};
  }

 private:
  bool match(const Expr& pattern, const Expr& e, int depth) {
    if (pattern.as<Load>() != nullptr) return match_operand(pattern, e, depth);
    if (!same_operation(pattern, e)) return differ(pattern, e, depth, "");
    const std::vector<Expr> wanted = children_of(pattern);
    std::vector<Expr> given = children_of(e);
    if (pattern.as<Cast>() != nullptr && holds_all(wanted[0].dtype(), given[0].dtype()))
      given[0] = cast(wanted[0].dtype(), given[0]);
    const auto match_children = [&] {
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (!match(wanted[i], given[i], depth + 1)) return false;
      }
      return true;
    };
    if (match_children()) return true;
    if (pattern.as<Binary>() == nullptr || !commutes(pattern.as<Binary>()->op)) return false;
    std::swap(given[0], given[1]);
    return match_children();
  }

  bool match_operand(const Expr& pattern, const Expr& e, int depth) {
    if (e.dtype() != pattern.dtype()) {
      return differ(
          pattern, e, depth,
          fmt::format(", which is {} and not {}", name_of(e.dtype()), name_of(pattern.dtype())));
    }
    const size_t operand = std::ranges::find(intrinsic_.operands, pattern.as<Load>()->buffer) -
                           intrinsic_.operands.begin();
    const std::vector<size_t> axes = intrinsic_.axes_of(operand);
    for (size_t axis = 0; axis < loops_.size(); ++axis) {
      if (contains(axes, axis) || !uses(e, loops_[axis])) continue;
      return differ(pattern, e, depth + 1,
                    fmt::format(", which also moves with the loop '{}' (its axis '{}')",
                                loops_[axis]->name, intrinsic_.stage->axes[axis].var->name));
    }
    operands_[operand] = e;
    return true;
  }

  /// Of the orders that were tried, the one that got furthest is reported.
  bool differ(const Expr& pattern, const Expr& e, int depth, const std::string& detail) {
    if (depth > deepest_) {
      deepest_ = depth;
      difference_ = fmt::format("the intrinsic has `{}` where the block has `{}`{}",
                                to_string(pattern), to_string(e), detail);
    }
    return false;
  }

  const Intrinsic& intrinsic_;
  std::span<const Var> loops_;
  std::vector<Expr> operands_;
  std::string difference_;
  int deepest_ = -1;
};

bool vanishes(const Expr& e) {
  using enum BinaryOp;
  const auto* both = e.as<Binary>();
  const auto* one = e.as<Unary>();
  if (e.as<Load>() != nullptr) return true;
  const bool keeps_zero =
      e.as<Cast>() != nullptr ||
      (both != nullptr && contains(std::array{add, sub, mul, min, max}, both->op)) ||
      (one != nullptr && (one->op == UnaryOp::abs || one->op == UnaryOp::neg));
  return keeps_zero && all_of(children_of(e), vanishes);
}

}  // namespace

TermMatch match_term(const Intrinsic& intrinsic, const Expr& term, std::span<const Var> loops) {
  return Matcher(intrinsic, loops).run(term);
}

bool ignores_zeros(const Intrinsic& intrinsic) {
  const Store& store = store_of(*intrinsic.stage);
  return store.reducer == Reducer::sum && vanishes(store.value);
}

}  // namespace tw
