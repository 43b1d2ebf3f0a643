#include "analysis/scans.h"

#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/coverage.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The loops that move an axis of the stage, outermost first.
Sites loops_moving(const Site* stage, size_t axis) {
  return filtered(loops_around(stage), [&](const Site* site) {
    return !is_const(site->loop->extent, 1) &&
           uses(stage->block->axes[axis].binding, site->loop->var);
  });
}

/// Whether `loops` take every value of the axis from 0 up to any that they take.
bool leaves_no_gap(const Outline& outline, const Site* stage, size_t axis, const Sites& loops) {
  const std::vector<Iterator> steps = iterators_of(loops);
  const IterationSpace space =
      normalize({steps,
                 {without_unit_loops(stage->block->axes[axis].binding, stage)},
                 filtered(stage->block->guard, [&](const Expr& e) { return uses_any(e, steps); })},
                Facts(outline.func()));
  const Expr& value = space.values[0];
  return value.as<Variable>() != nullptr && all_of(space.conditions, [&](const Expr& condition) {
           const auto bound = bound_on(condition, Var(value));
           return bound && bound->step < 0 && !uses_any(bound->rest.to_expr(), space.iterators);
         });
}

/// Whether every step writes the same part of the other dimensions.
bool is_steady(const Coverage& step, size_t axis, const Sites& loops) {
  const std::vector<Iterator> steps = iterators_of(loops);
  const auto others = mapped(step.dimensions, [](const auto& dimension) { return dimension.step; });
  for (size_t d = 0; d < step.dimensions.size(); ++d) {
    if (d != axis && uses_any(step.dimensions[d].min, steps)) return false;
  }
  return !any_of(step.conditions,
                 [&](const Expr& e) { return uses_any(e, steps) && uses_any(e, others); });
}

bool goes_back_along(const Outline& outline, const Site* reader, const Site* writer, size_t axis) {
  const Sites loops = loops_moving(writer, axis);
  if (loops.empty() || !loops.back()->holds(reader) || !runs_in_order(writer, {axis}) ||
      !leaves_no_gap(outline, writer, axis, loops)) {
    return false;
  }
  const auto step = coverage_of(outline, loops.back(), writer);
  if (!step || !is_steady(*step, axis, loops)) return false;

  const Buffer& buffer = target_of(*writer->block);
  const Expr now = without_unit_loops(writer->block->axes[axis].binding, writer);
  const Substitution axes = bindings_of(*reader->block);
  Facts facts = facts_at_body(outline, reader);
  bool goes_back = true;
  each_read(store_of(*reader->block).value, [&](const Load& read, const std::vector<Expr>& path) {
    if (read.buffer != buffer || !goes_back) return;
    const Facts::Scope scope(facts);
    for (const Expr& condition : path) facts.assume(substitute(condition, axes));
    std::vector<Expr> indices = substitute(read.indices, axes);
    Expr then = std::exchange(indices[axis], now);
    if (const auto* check = then.as<CheckedIndex>()) then = Expr(check->value);
    goes_back = then.dtype() == DType::index && facts.proves(lt(then, now)) &&
                covers(*step, indices, buffer->shape, facts);
  });
  return goes_back;
}

}  // namespace

bool runs_in_order(const Site* stage, const std::vector<size_t>& axes) {
  const Site* last = nullptr;
  for (const size_t axis : axes) {
    Linear rest(without_unit_loops(stage->block->axes[axis].binding, stage));
    int64_t last_step = Interval::kHighest;
    for (const Site* site : loops_moving(stage, axis)) {
      const int64_t step = rest.factor_of(site->loop->var);
      if ((last != nullptr && site <= last) || is_concurrent(site->loop->kind) || step <= 0 ||
          step > last_step)
        return false;
      rest.add(site->loop->var, -step);
      last = site;
      last_step = step;
    }
    if (!rest.is_constant()) return false;
  }
  return true;
}

bool reads_ahead(const Outline& outline, const Site* reader, const Buffer& buffer) {
  const Sites definers = outline.definers(buffer);
  return !definers.empty() && reader <= definers[0] &&
         common_loop({reader, definers[0]}) != nullptr;
}

std::optional<Scan> scan_behind(const Outline& outline, const Site* reader, const Buffer& buffer) {
  const Sites& writers = outline.writers(buffer);
  if (writers.size() != 1 || reduces(*writers[0]->block) || outline.home(buffer) != nullptr)
    return std::nullopt;
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    if (goes_back_along(outline, reader, writers[0], axis)) {
      return Scan{writers[0], axis, loops_moving(writers[0], axis).back()};
    }
  }
  return std::nullopt;
}

std::vector<Scan> scans_of(const Outline& outline) {
  std::vector<Scan> scans;
  for (const Site* stage : outline.stages()) {
    for (const Buffer& source : sources_of(*stage->block)) {
      if (!reads_ahead(outline, stage, source)) continue;
      const auto scan = scan_behind(outline, stage, source);
      const auto is_known = [&](const Scan& known) { return known.steps == scan->steps; };
      if (scan && !any_of(scans, is_known)) scans.push_back(*scan);
    }
  }
  return scans;
}

}  // namespace tw
