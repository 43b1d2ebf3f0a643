#include "lower/open_edges.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "support/lists.h"

namespace tw {
namespace {

/// If it holds for some value of `var`, it holds for 0.
bool is_upper_bound(const Expr& condition, const Var& var) {
  const auto bound = bound_on(condition, var);
  return bound && bound->step < 0;
}

/// Whether a row can stand in for another: all that says which terms it takes is where it ends.
bool can_repeat_first(const Func& func, const Site* stage, const Var& row, const Expr& term) {
  Facts facts(func);
  for (const Site* site : loops_around(stage)) facts.bind(site->loop->var, site->loop->extent);
  const std::vector<Expr> spatial = spatial_conditions_of(stage);
  const auto only_ends_it = [&](const Expr& condition) {
    return !uses(condition, row) ||
           (is_upper_bound(condition, row) && contains_equal(spatial, condition)) ||
           facts.proves(condition);
  };
  return all_of(conditions_of(*stage->block), only_ends_it) &&
         !any_node<Select>(term, [&](const Select& choice) { return uses(choice.condition, row); });
}

/// Replaces each load that is not in the index of another.
Expr map_reads(Expr e, ExprRewriter f) {
  if (e.as<Load>() != nullptr) return f(std::move(e));
  return map_children(std::move(e), [&](Expr child) { return map_reads(std::move(child), f); });
}

}  // namespace

OpenEdges::OpenEdges(const Func& func, const Site* stage, const Sites& tile) {
  if (func.sizes.empty()) return;
  const Block& block = *stage->block;
  const Expr term = substitute(store_of(block).value, bindings_of(block));
  // An instruction masks its own operands, and data that decides what is read may not be made up.
  if (has_node<CheckedIndex>(term) || any_of(conditions_of(block), holds_data) ||
      any_of(loops_around(stage), [&](const Site* site) {
        return is_tensorized(site) || holds_data(site->loop->extent);
      })) {
    return;
  }
  for (const Expr& condition : spatial_conditions_of(stage)) {
    if (!uses_any(condition, func.sizes)) continue;
    Edge edge{condition};
    for (const Site* site : tile) {
      if (!uses(condition, site->loop->var) || is_const(site->loop->extent, 1)) continue;
      edge.loops.push_back(site->loop->var);
      edge.cuts_lanes = edge.cuts_lanes || is_vectorized(site);
    }
    const auto bounds = [&](const Var& var) { return is_upper_bound(condition, var); };
    if (all_of(edge.loops, bounds) &&
        (edge.cuts_lanes ||
         (edge.loops.size() == 1 && can_repeat_first(func, stage, edge.loops[0], term)))) {
      edges_.push_back(std::move(edge));
    }
  }
  // A loop that moves the lanes' edge must keep its value in the loads that this masks.
  const std::vector<Edge> all = edges_;
  std::erase_if(edges_, [&](const Edge& edge) {
    return !edge.cuts_lanes && any_of(all, [&](const Edge& other) {
      return other.cuts_lanes && contains(other.loops, edge.loops[0]);
    });
  });
}

std::vector<Expr> OpenEdges::relaxed(std::vector<Expr> conditions) const {
  for (Expr& condition : conditions) {
    const auto edge = std::ranges::find_if(
        edges_, [&](const Edge& known) { return equal(known.condition, condition); });
    if (edge == edges_.end()) continue;
    condition =
        substitute(std::move(condition),
                   mapped(edge->loops, [](const Var& var) { return std::pair(var, Expr(0)); }));
  }
  return conditions;
}

Expr OpenEdges::made_safe(Expr term) const {
  Substitution rows;
  for (const Edge& edge : edges_) {
    if (edge.cuts_lanes) continue;
    const Var& row = edge.loops[0];
    const auto known = std::ranges::find_if(rows, [&](const auto& r) { return r.first == row; });
    Expr& value = known != rows.end() ? known->second : rows.emplace_back(row, row).second;
    value = select(edge.condition, value, 0);
  }
  if (edges_.empty()) return term;
  return map_reads(std::move(term), [&](Expr read) {
    std::vector<Expr> inside;
    for (const Edge& edge : edges_) {
      if (edge.cuts_lanes && uses_any(read, edge.loops)) inside.push_back(edge.condition);
    }
    read = substitute(std::move(read), rows);
    return inside.empty() ? read : select(conjunction(inside), read, number(read.type(), 0));
  });
}

}  // namespace tw
