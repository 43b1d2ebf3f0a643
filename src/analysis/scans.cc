#include "analysis/scans.h"

#include <algorithm>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/coverage.h"
#include "arith/simplify.h"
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

/// Whether `value` is a number whose digits are the variables of `loops`, which are serial.
bool counts_up(const Expr& value, const Sites& loops) {
  Linear rest(value);
  int64_t last_step = Interval::kHighest;
  for (const Site* site : loops) {
    const int64_t step = rest.factor_of(site->loop->var);
    if (is_concurrent(site->loop->kind) || step <= 0 || step > last_step) return false;
    rest.add(site->loop->var, -step);
    last_step = step;
  }
  return rest.is_constant();
}

/// Whether the loops take `count` from 0 up with no gap, and no guard stops it short of `last`.
bool leaves_no_gap(const Site* stage, const Sites& loops, const Expr& count, const Expr& last,
                   const Facts& facts) {
  const std::vector<Iterator> steps = iterators_of(loops);
  const auto guard =
      mapped(filtered(stage->block->guard, [&](const Expr& e) { return uses_any(e, steps); }),
             [&](const Expr& e) { return without_unit_loops(e, stage); });
  const IterationSpace space = normalize({steps, {count}, guard}, facts);
  const Expr& value = space.values[0];
  return value.as<Variable>() != nullptr && all_of(space.conditions, [&](const Expr& condition) {
           const auto bound = bound_on(condition, Var(value));
           return bound && bound->step < 0 && facts.depends_only_on_sizes(bound->rest.to_expr()) &&
                  facts.proves(substitute(condition, {{Var(value), last}}));
         });
}

enum class Age : uint8_t { unknown, earlier, no_later };

/// When one stage has written the elements that another reads, as seen from a loop around both.
/// `box` is what the writer finishes in one iteration of `loop`.
///
/// An element is from an earlier iteration if it is behind along one of the axes that are taken in
/// order, and ahead along none. Those axes may then be tiled, and their loops mixed in any way.
Age age_of(const Load& read, const Site* loop, const Coverage& box,
           const std::vector<std::optional<Progress>>& progress, Facts& facts) {
  Coverage others;
  std::vector<Expr> indices;
  std::vector<Expr> shape;
  std::vector<Iterator> passed;
  bool is_earlier = false;
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const auto& [min, stride, step] = box.dimensions[d];
    const auto* check = read.indices[d].as<CheckedIndex>();
    const Expr& index = check != nullptr ? check->value : read.indices[d];
    const std::optional<Progress>& own = progress[d];
    if (own && own->loops[0]->holds(loop) && stride == 1 && index.dtype() == DType::index) {
      const Expr first = own->is_backward ? min + step.extent - 1 : min;
      const Expr lead = own->steps_to(index) - own->steps_to(first);
      if (facts.proves(lt(lead, step.extent))) {
        is_earlier = is_earlier || facts.proves(lt(lead, 0));
        append(passed, iterators_of(own->loops));
        passed.push_back(step);
        continue;
      }
    }
    others.dimensions.push_back(box.dimensions[d]);
    indices.push_back(read.indices[d]);
    shape.push_back(read.buffer->shape[d]);
  }
  // Every step must write the same part of the other dimensions.
  const auto moves = [&](const Coverage::Dimension& d) { return uses_any(d.min, passed); };
  others.conditions = filtered(box.conditions, [&](const Expr& e) { return !uses_any(e, passed); });
  if (any_of(others.dimensions, moves) || !covers(others, indices, shape, facts))
    return Age::unknown;
  return is_earlier ? Age::earlier : Age::no_later;
}

/// A read in terms of the loops, and the conditions under which it is made.
struct GuardedRead {
  Load read;
  std::vector<Expr> path;
};

std::vector<GuardedRead> guarded_reads(const Block& reader, const Buffer& buffer) {
  const Substitution axes = bindings_of(reader);
  std::vector<GuardedRead> reads;
  each_read(store_of(reader).value, [&](const Load& read, const std::vector<Expr>& path) {
    if (read.buffer == buffer)
      reads.push_back({{buffer, substitute(read.indices, axes)}, substitute(path, axes)});
  });
  return reads;
}

}  // namespace

bool runs_in_order(const Site* stage, const std::vector<size_t>& axes) {
  const Site* last = nullptr;
  for (const size_t axis : axes) {
    const Sites loops = loops_moving(stage, axis);
    if (!counts_up(without_unit_loops(stage->block->axes[axis].binding, stage), loops))
      return false;
    if (loops.empty()) continue;
    if (last != nullptr && loops[0] <= last) return false;
    last = loops.back();
  }
  return true;
}

Expr Progress::steps_to(const Expr& index) const { return is_backward ? start - index : index; }

std::optional<Progress> progress_along(const Outline& outline, const Site* stage, size_t axis) {
  const Axis& own = stage->block->axes[axis];
  const Sites loops = loops_moving(stage, axis);
  const std::vector<Iterator> steps = iterators_of(loops);
  const auto moves_too = [&](const Axis& other) {
    return &other != &own && uses_any(other.binding, steps);
  };
  if (loops.empty() || any_of(stage->block->axes, moves_too)) return std::nullopt;
  const Expr binding = without_unit_loops(own.binding, stage);
  Linear start(binding);
  const bool is_backward = extract_moving(start, steps).factor_of(steps[0].var) < 0;
  Progress progress = {loops, is_backward, start.to_expr()};
  const Expr count = simplify(progress.steps_to(binding));
  const Expr last = own.extent - 1;
  const Facts facts(outline.func());
  const bool starts_at_end =
      facts.depends_only_on_sizes(progress.start) && facts.proves(le(last, progress.start));
  if ((is_backward && !starts_at_end) || !counts_up(count, loops) ||
      !leaves_no_gap(stage, loops, count, is_backward ? progress.start : last, facts))
    return std::nullopt;
  return progress;
}

bool reads_ahead(const Outline& outline, const Site* reader, const Buffer& buffer) {
  const Sites definers = outline.definers(buffer);
  return !definers.empty() && reader <= definers[0] &&
         common_loop({reader, definers[0]}) != nullptr;
}

bool is_carried(const Outline& outline, const Buffer& buffer) {
  if (const Temp* temp = find_temp(outline.func(), buffer)) return temp->stays_whole;
  const Sites& writers = outline.writers(buffer);
  if (writers.size() != 1 || writers[0]->block->role != BlockRole::compute) return false;
  return any_of(outline.stages(child_holding(nullptr, writers[0])), [&](const Site* stage) {
    return stage->block->role == BlockRole::compute &&
           any_of(sources_of(*stage->block),
                  [&](const Buffer& source) { return reads_ahead(outline, stage, source); });
  });
}

bool may_read_earlier_steps(const Outline& outline, const Site* reader, const Buffer& buffer) {
  const Sites definers = outline.definers(buffer);
  return !definers.empty() && common_loop({reader, definers[0]}) != nullptr &&
         (reader <= definers[0] || is_carried(outline, buffer));
}

std::optional<Sites> steps_behind(const Outline& outline, const Site* reader,
                                  const Buffer& buffer) {
  const Sites& writers = outline.writers(buffer);
  if (writers.size() != 1 || reduces(*writers[0]->block) || outline.home(buffer) != nullptr)
    return std::nullopt;
  const Site* writer = writers[0];
  const Site* innermost = common_loop({reader, writer});
  std::vector<std::optional<Progress>> progress;
  Sites loops = {innermost};
  for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
    if (const auto& own = progress.emplace_back(progress_along(outline, writer, axis)))
      append(loops, filtered(own->loops, [&](const Site* loop) { return loop < innermost; }));
  }
  std::ranges::sort(loops);

  std::vector<GuardedRead> waiting = guarded_reads(*reader->block, buffer);
  Facts facts = facts_at_body(outline, reader);
  Sites steps;
  for (const Site* loop : loops) {
    const auto step = waiting.empty() ? std::nullopt : coverage_of(outline, loop, writer);
    if (!step) continue;

    std::erase_if(waiting, [&](const GuardedRead& own) {
      const Facts::Scope scope(facts);
      for (const Expr& condition : own.path) facts.assume(condition);
      const Age age = age_of(own.read, loop, *step, progress, facts);
      if (age == Age::earlier) add_once(steps, loop);
      return age == Age::earlier || (age == Age::no_later && loop == innermost && writer < reader);
    });
  }
  return waiting.empty() ? std::optional(steps) : std::nullopt;
}

Sites step_loops(const Outline& outline) {
  Sites loops;
  for (const Site* stage : outline.stages()) {
    for (const Buffer& source : sources_of(*stage->block)) {
      if (!may_read_earlier_steps(outline, stage, source)) continue;
      for (const Site* loop : steps_behind(outline, stage, source).value_or(Sites()))
        add_once(loops, loop);
    }
  }
  std::ranges::sort(loops);
  return loops;
}

}  // namespace tw
