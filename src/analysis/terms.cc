#include "analysis/terms.h"

#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {

std::optional<std::vector<Expr>> as_term_of(const Block& reduction, const Block& user,
                                            const Expr& e) {
  const Expr& term = store_of(reduction).value;
  if (e.kind() != term.kind()) return std::nullopt;
  // Equal trees meet their variables in the same order.
  const std::vector<Var> ours = variables_of(term);
  const std::vector<Var> theirs = variables_of(e);
  if (ours.size() != theirs.size()) return std::nullopt;
  Substitution renamed;
  for (const Axis& axis : reduction.axes) {
    const size_t position = std::ranges::find(ours, axis.var) - ours.begin();
    if (position == ours.size() || !any_of(user.axes, [&](const Axis& other) {
          return other.var == theirs[position] && equal(other.extent, axis.extent);
        })) {
      return std::nullopt;
    }
    renamed.emplace_back(axis.var, theirs[position]);
  }
  if (!equal(substitute(term, renamed), e)) return std::nullopt;
  return mapped(renamed, [](const auto& entry) { return entry.second; });
}

bool repeats_term(const Block& reduction, const Block& user) {
  bool found = false;
  visit_exprs(store_of(user).value,
              [&](const Expr& e) { found = found || as_term_of(reduction, user, e); });
  return found;
}

std::optional<std::pair<Expr, Expr>> factors_of(const Expr& e) {
  const auto* node = e.as<Binary>();
  if (node == nullptr || !is_float(e.dtype())) return {};
  if (node->op == BinaryOp::mul) return std::pair(node->a, node->b);
  const auto* all_lanes = node->b.as<Broadcast>();
  const auto* exponent = (all_lanes != nullptr ? all_lanes->value : node->b).as<FloatImm>();
  if (node->op != BinaryOp::pow || exponent == nullptr || exponent->value != 2) return {};
  return std::pair(node->a, node->a);
}

bool may_be_product(const Expr& term) {
  if (const auto* all_lanes = term.as<Broadcast>()) return may_be_product(all_lanes->value);
  if (const auto* choice = term.as<Select>())
    return may_be_product(choice->if_true) || may_be_product(choice->if_false);
  return factors_of(term).has_value();
}

}  // namespace tw
