#include "analysis/blocks.h"

#include <ranges>

#include "ir/build.h"
#include "ir/equal.h"
#include "support/lists.h"

namespace tw {
namespace {

void add_domain(std::vector<Expr>& conditions, const Axis& axis) {
  conditions.push_back(le(0, axis.binding));
  conditions.push_back(lt(axis.binding, axis.extent));
}

}  // namespace

std::vector<const Load*> loads_of(const Block& block) {
  std::vector<const Load*> loads;
  visit<Load>(store_of(block).value, [&](const Load& read) { loads.push_back(&read); });
  return loads;
}

std::vector<const Load*> loads_of(const Block& block, const Buffer& buffer) {
  return filtered(loads_of(block), [&](const Load* read) { return read->buffer == buffer; });
}

std::vector<Buffer> sources_of(const Block& block) {
  std::vector<Buffer> sources;
  visit<Load>(store_of(block).value, [&](const Load& read) { add_once(sources, read.buffer); });
  return sources;
}

bool is_always_in_bounds(const Func& func, const Block& block, const Load& read) {
  Facts facts(func);
  for (const Axis& axis : block.axes) facts.bind(axis.var, axis.extent);
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const Expr& index = read.indices[d];
    if (has_node<CheckedIndex>(index) || !facts.proves(le(0, index)) ||
        !facts.proves(lt(index, read.buffer->shape[d]))) {
      return false;
    }
  }
  return true;
}

bool has_empty_axis(const Block& block, AxisKind kind) {
  return any_of(block.axes,
                [&](const Axis& axis) { return axis.kind == kind && is_const(axis.extent, 0); });
}

bool drives(const Var& var, const Block& block, AxisKind kind) {
  return any_of(block.axes,
                [&](const Axis& axis) { return axis.kind == kind && uses(axis.binding, var); });
}

Sites reduction_loops(const Site* stage) {
  return filtered(loops_around(stage), [&](const Site* site) {
    return drives(site->loop->var, *stage->block, AxisKind::reduction);
  });
}

const Site* reduction_start(const Site* stage) {
  const Sites loops = reduction_loops(stage);
  return loops.empty() ? stage : loops[0];
}

bool is_plain_nest(const Outline& outline, const Site* stage) {
  const Sites loops = loops_around(stage);
  const Block& block = *stage->block;
  if (loops.size() != block.axes.size() || !block.guard.empty() ||
      outline.sites(child_holding(nullptr, stage)).size() != loops.size() + 1) {
    return false;
  }
  for (size_t i = 0; i < loops.size(); ++i) {
    const For& loop = *loops[i]->loop;
    if (loop.kind != LoopKind::serial || !block.axes[i].binding.same_as(loop.var) ||
        !equal(loop.extent, block.axes[i].extent)) {
      return false;
    }
  }
  return true;
}

Substitution bindings_of(const Block& block) {
  return mapped(block.axes, [](const Axis& axis) { return std::pair(axis.var, axis.binding); });
}

Expr at_axes(const Expr& e, const std::vector<Axis>& axes, const std::vector<Expr>& values) {
  Substitution at;
  for (size_t i = 0; i < axes.size(); ++i) at.emplace_back(axes[i].var, values[i]);
  return substitute(e, at);
}

std::vector<Expr> spatial_bindings(const Block& block) {
  std::vector<Expr> bindings;
  for (const Axis& axis : block.axes) {
    if (axis.kind == AxisKind::spatial) bindings.push_back(axis.binding);
  }
  return bindings;
}

std::vector<Expr> conditions_of(const Block& block) {
  std::vector<Expr> conditions = block.guard;
  for (const Axis& axis : block.axes) add_domain(conditions, axis);
  return conditions;
}

std::vector<Expr> spatial_guard_of(const Site* stage) {
  const Sites loops = reduction_loops(stage);
  return filtered(stage->block->guard, [&](const Expr& condition) {
    return !any_of(loops, [&](const Site* site) { return uses(condition, site->loop->var); });
  });
}

std::vector<Expr> spatial_conditions_of(const Site* stage) {
  std::vector<Expr> conditions = spatial_guard_of(stage);
  for (const Axis& axis : stage->block->axes) {
    if (axis.kind == AxisKind::spatial) add_domain(conditions, axis);
  }
  return conditions;
}

Expr without_unit_loops(Expr e, const Site* stage) {
  Substitution zeros;
  for (const Site* site : loops_around(stage)) {
    if (is_const(site->loop->extent, 1)) zeros.emplace_back(site->loop->var, 0);
  }
  return substitute(std::move(e), zeros);
}

Stmt in_copy_of(const For& loop, Stmt body) {
  const Var copy = new_var(loop.var->name);
  return For{copy, loop.extent, loop.kind, substitute(std::move(body), {{loop.var, copy}})};
}

Stmt in_copies_of(const Sites& loops, Stmt body) {
  for (const Site* site : std::views::reverse(loops))
    body = in_copy_of(*site->loop, std::move(body));
  return body;
}

Stmt initialiser_of(const Site* stage, const Site* from, BlockId id, std::string name) {
  const Store& update = store_of(*stage->block);
  Stmt nest = Block{.id = id,
                    .name = std::move(name),
                    .role = BlockRole::init,
                    .axes = filtered(stage->block->axes,
                                     [](const Axis& a) { return a.kind == AxisKind::spatial; }),
                    .guard = spatial_guard_of(stage),
                    .body = Store{update.buffer, update.indices,
                                  identity_of(update.reducer, update.buffer->dtype)}};
  const Sites reducing = reduction_loops(stage);
  for (const Site* site = stage->parent; from->holds(site); site = site->parent) {
    if (site->loop != nullptr && !contains(reducing, site))
      nest = in_copy_of(*site->loop, std::move(nest));
  }
  return nest;
}

Facts facts_inside(const Outline& outline, const Site* loop) {
  Facts facts(outline.func());
  if (loop == nullptr) return facts;
  for (const Site* outer : loops_around(loop)) facts.bind(outer->loop->var, outer->loop->extent);
  if (loop->loop != nullptr) facts.bind(loop->loop->var, loop->loop->extent);
  return facts;
}

Facts facts_at_body(const Outline& outline, const Site* stage) {
  Facts facts = facts_inside(outline, stage);
  for (const Expr& condition : conditions_of(*stage->block)) facts.assume(condition);
  return facts;
}

}  // namespace tw
