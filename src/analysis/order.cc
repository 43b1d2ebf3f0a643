// The rules of legality that concern the order of iterations.
#include <numeric>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/legality.h"
#include "analysis/region.h"
#include "analysis/scans.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Whether the loop is the axis, whole and unmarked.
bool is_loop_of(const Site* site, const Block& block, size_t axis) {
  return site != nullptr && site->loop != nullptr && site->loop->kind == LoopKind::serial &&
         block.axes[axis].binding.same_as(site->loop->var) &&
         equal(site->loop->extent, block.axes[axis].extent) &&
         !any_uses(block.guard, site->loop->var);
}

bool is_in_vectors(const Site* stage) { return any_of(loops_around(stage), is_vectorized); }

std::optional<Violation> check_sort(const Site* stage) {
  const Block& block = *stage->block;
  const size_t term = block.axes.size() - 1;
  if (is_loop_of(stage->parent, block, term) &&
      is_loop_of(stage->parent->parent, block, term - 1) &&
      stage->parent->parent->descendants == 2 && !is_in_vectors(stage)) {
    return std::nullopt;
  }
  return Violation{stage,
                   fmt::format("'{}' sorts, so its last two loops must stay as they are, and "
                               "in no vectorized loop; schedule the loops around them",
                               block.name)};
}

std::optional<Violation> check_fold(const Outline& outline, const Site* stage) {
  const Block& block = *stage->block;
  std::vector<size_t> terms(block.axes.size() - store_of(block).indices.size());
  std::iota(terms.begin(), terms.end(), store_of(block).indices.size());
  if (outline.definers(target_of(block)).size() == 1 && runs_in_order(stage, terms))
    return std::nullopt;
  return Violation{
      reduction_start(stage),
      fmt::format("the last write to an element of '{}' wins, so its terms must be taken one after "
                  "another, in order; only split or unroll their loops",
                  target_of(block)->name)};
}

std::optional<Violation> check_endless_axes(const Outline& outline, const Site* stage) {
  const Block& block = *stage->block;
  if (!any_of(block.axes, is_endless)) return std::nullopt;
  const Sites loops = loops_around(stage);
  for (const Limit& limit : limits_of(outline.func(), block)) {
    const Axis& axis = block.axes[limit.axis];
    if (axis.kind == AxisKind::spatial || !is_endless(axis)) continue;
    const auto own = std::ranges::find_if(
        loops, [&](const Site* s) { return is_loop_of(s, block, limit.axis); });
    const auto is_in_the_way = [&](const Site* inner) {
      return !is_const(inner->loop->extent, 1) &&
             (is_bound(inner->loop->kind) || any_of(limit.sources, [&](size_t source) {
                return uses(block.axes[source].binding, inner->loop->var);
              }));
    };
    if (own != loops.end() && outline.stages(*own).size() == 1 && !is_in_vectors(stage) &&
        std::none_of(own, loops.end(), is_in_the_way)) {
      continue;
    }
    return Violation{
        stage, fmt::format("only its bound ends the loop '{}', so it must stay as it is, inside "
                           "the loops that the bound depends on",
                           axis.var->name)};
  }
  return std::nullopt;
}

bool reads_in_time(const Outline& outline, const Site* reader, const OldValue& old) {
  const Func& func = outline.func();
  const Block& block = *reader->block;
  if (target_of(block) == old.param) {
    const auto is_own = [&](const Load* read) {
      return is_neutral(func, store_of(block), load(old.buffer, read->indices));
    };
    return block.role == BlockRole::compute && all_of(loads_of(block, old.buffer), is_own) &&
           runs_once(outline, reader);
  }
  return all_of(outline.writers(old.param), [&](const Site* writer) {
    if (is_idle(func, *writer->block)) return true;
    const Site* loop = common_loop({reader, writer});
    // In a loop that they share, an iteration reads only elements that it alone writes.
    return reader < writer &&
           (loop == nullptr ||
            (runs_once(outline, writer) && provides(outline, loop, {writer}, reader,
                                                    reads_of({reader}, old.buffer), old.buffer)));
  });
}

std::optional<Violation> check_stage(const Outline& outline, const Site* stage) {
  const Block& block = *stage->block;
  if (is_sort(store_of(block).reducer)) {
    if (auto violation = check_sort(stage)) return violation;
  }
  if (block.role == BlockRole::update && !reduces(block)) {
    if (auto violation = check_fold(outline, stage)) return violation;
  }
  if (any_of(sources_of(block), [&](const Buffer& source) {
        return may_read_earlier_steps(outline, stage, source);
      })) {
    if (auto violation = check_reads(outline, stage)) return violation;
  }
  return check_endless_axes(outline, stage);
}

}  // namespace

std::optional<Violation> check_order(const Outline& outline) {
  for (const Site* stage : outline.stages()) {
    if (auto violation = check_stage(outline, stage)) return violation;
  }
  for (const OldValue& old : outline.func().old_values) {
    for (const Site* reader : outline.readers(old.buffer)) {
      if (is_idle(outline.func(), *reader->block) || reads_in_time(outline, reader, old)) continue;
      return Violation{
          reader, fmt::format("'{}' may read an old value of '{}' that is already overwritten; "
                              "compute what needs it before the loops that change it",
                              reader->name(), old.param->name)};
    }
  }
  return std::nullopt;
}

}  // namespace tw
