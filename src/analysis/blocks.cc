#include "analysis/blocks.h"

#include <ranges>

#include "analysis/conditions.h"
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
  const Facts facts = facts_on_axes(func, block);
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const Expr& index = read.indices[d];
    if (has_node<CheckedIndex>(index) || !facts.proves_in_range(index, read.buffer->shape[d]))
      return false;
  }
  return true;
}

std::vector<Axis> axes_of(const Block& block, AxisKind kind) {
  return filtered(block.axes, [&](const Axis& axis) { return axis.kind == kind; });
}

std::vector<Axis> axes_used_by(const Expr& e, const Block& block) {
  return filtered(block.axes, [&](const Axis& axis) { return uses(e, axis.var); });
}

std::vector<Expr> extents_of(const std::vector<Axis>& axes) {
  return mapped(axes, [](const Axis& axis) { return axis.extent; });
}

std::vector<Expr> indices_of(const std::vector<Axis>& axes) {
  return mapped(axes, [](const Axis& axis) -> Expr { return axis.var; });
}

bool has_empty_axis(const Block& block, AxisKind kind) {
  return contains_equal(extents_of(axes_of(block, kind)), 0);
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

Sites spatial_loops(const Site* outer, const Site* stage) {
  return filtered(loops_between(outer, stage), [&](const Site* site) {
    return !drives(site->loop->var, *stage->block, AxisKind::reduction);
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
  return mapped(axes_of(block, AxisKind::spatial), [](const Axis& axis) { return axis.binding; });
}

std::vector<Expr> conditions_of(const Block& block) {
  std::vector<Expr> conditions = block.guard;
  for (const Axis& axis : block.axes) add_domain(conditions, axis);
  return conditions;
}

std::vector<Expr> spatial_guard_of(const Site* stage) {
  const std::vector<Iterator> loops = iterators_of(reduction_loops(stage));
  return filtered(stage->block->guard, [&](const Expr& e) { return !uses_any(e, loops); });
}

std::vector<Expr> spatial_conditions_of(const Site* stage) {
  std::vector<Expr> conditions = spatial_guard_of(stage);
  for (const Axis& axis : axes_of(*stage->block, AxisKind::spatial)) add_domain(conditions, axis);
  return conditions;
}

IterationSpace points_in(const Sites& loops, const Site* stage) {
  const Block& block = *stage->block;
  return {iterators_of(loops), mapped(block.axes, [](const Axis& axis) { return axis.binding; }),
          block.guard};
}

IterationSpace elements_in(const Sites& loops, const Site* stage) {
  return {iterators_of(loops), spatial_bindings(*stage->block), spatial_guard_of(stage)};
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
                    .axes = axes_of(*stage->block, AxisKind::spatial),
                    .guard = spatial_guard_of(stage),
                    .body = Store{update.buffer, update.indices,
                                  identity_of(update.reducer, update.buffer->dtype)}};
  return in_copies_of(spatial_loops(from->parent, stage), std::move(nest));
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
