#include "analysis/legality.h"

#include <fmt/core.h>

#include "analysis/blocks.h"
#include "analysis/coverage.h"
#include "analysis/edges.h"
#include "analysis/scans.h"
#include "analysis/threads.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Of the writers that come before a reader, those nearest to it, and the loop that they share.
std::pair<Sites, const Site*> nearest_before(const Sites& writers, const Site* reader) {
  const Sites earlier = filtered(writers, [&](const Site* writer) { return writer < reader; });
  if (earlier.empty()) return {};
  const Site* loop = common_loop({earlier.back(), reader});
  return {filtered(earlier, [&](const Site* w) { return loop == nullptr || loop->holds(w); }),
          loop};
}

/// Whether different iterations of `loop` write different elements through `writers`.
bool writes_apart(const Outline& outline, const Site* loop, const Sites& writers) {
  IterationSpace space;
  if (writers.size() == 1) {
    space = elements_in(loops_between(loop, writers[0]), writers[0]);
  } else {
    const Buffer& buffer = target_of(*writers[0]->block);
    for (const auto& [min, extent] : region_of(outline, loop, writes_of(writers), buffer->shape)) {
      space.iterators.push_back({new_var("x"), extent});
      space.values.push_back(min + space.iterators.back().var);
    }
  }
  space.iterators.push_back({loop->loop->var, loop->loop->extent});
  space.tracked = {loop->loop->var};
  const Facts facts = facts_inside(outline, loop->parent);
  return values_determine_tracked(normalize(std::move(space), facts), facts);
}

Sites initialisers(const Outline& outline, const Buffer& buffer) {
  return filtered(outline.writers(buffer),
                  [](const Site* s) { return s->block->role == BlockRole::init; });
}

/// A loop in whose other iterations a stage may still add to what `reader` reads, or null.
/// `writers` are the definers inside `loop`, the innermost that they share with the reader.
const Site* unfinished_in(const Outline& outline, const Site* reader, const Buffer& buffer,
                          const Sites& writers, const Site* loop) {
  for (const Site* writer : outline.definers(buffer)) {
    const Site* start = reduction_start(writer);
    if (start->holds(reader)) return start;
    if (writer->block->role == BlockRole::update && !contains(writers, writer)) return start;
  }
  // The pieces of a partitioned reduction may reach one element in different iterations, unless
  // each iteration has elements of its own, or starts afresh.
  if (writers.size() < 2 || writers[0]->block->role != BlockRole::update) return nullptr;
  const Sites inits = initialisers(outline, buffer);
  for (; loop != nullptr; loop = common_loop({loop->parent})) {
    if (all_of(inits, [&](const Site* init) { return loop->holds(init); })) break;
    if (!writes_apart(outline, loop, writers)) return loop;
  }
  return nullptr;
}

std::optional<Violation> check_read(const Outline& outline, const Site* reader,
                                    const Buffer& buffer) {
  const Sites definers = outline.definers(buffer);
  if (definers.empty()) return std::nullopt;
  if (contains(definers, reader) && reader->block->role == BlockRole::update &&
      !reduces(*reader->block)) {
    return std::nullopt;
  }
  if (reads_ahead(outline, reader, buffer)) {
    if (steps_behind(outline, reader, buffer)) return std::nullopt;
    return Violation{
        common_loop({reader, definers[0]}),
        fmt::format("'{}' would read '{}' before it is computed; the steps of a scan must run "
                    "in order, in serial loops around all that they read",
                    reader->name(), buffer->name)};
  }
  const auto [writers, loop] = nearest_before(definers, reader);
  if (writers.empty()) {
    return Violation{reader,
                     fmt::format("'{}' would read '{}' before it is computed; move '{}' first",
                                 reader->name(), buffer->name, definers[0]->name())};
  }
  if (const Site* place = unfinished_in(outline, reader, buffer, writers, loop)) {
    return Violation{place, fmt::format("'{}' would read '{}' while it is still being reduced; "
                                        "choose a loop outside this one",
                                        reader->name(), buffer->name)};
  }
  if (provides(outline, loop, writers, reader, reads_of({reader}, buffer), buffer) ||
      (may_read_earlier_steps(outline, reader, buffer) && steps_behind(outline, reader, buffer)))
    return std::nullopt;
  return Violation{loop != nullptr ? loop : reader,
                   fmt::format("'{}' may read elements of '{}' that are not computed {}; choose a "
                               "loop further out, move '{}' first, or take this step earlier",
                               reader->name(), buffer->name,
                               loop != nullptr ? "in the same iteration of this loop" : "before it",
                               writers[0]->name())};
}

}  // namespace

bool provides(const Outline& outline, const Site* loop, const Sites& writers, const Site* reader,
              const std::vector<Access>& accesses, const Buffer& buffer) {
  const std::vector<Coverage> boxes = coverage_of(outline, loop, writers);
  const Substitution axes = bindings_of(*reader->block);
  Facts facts = facts_at_body(outline, reader);
  const auto is_covered = [&](const std::vector<Expr>& indices) {
    return any_of(boxes, [&](const Coverage& box) {
      return covers(box, substitute(indices, axes), buffer->shape, facts);
    });
  };
  std::optional<Edges> edges;
  return all_of(accesses, [&](const Access& access) {
    if (is_covered(access.indices)) return true;
    if (!edges) edges.emplace(outline.func(), *reader->block);
    std::vector<Iterator> offsets;
    const auto near =
        mapped(access.indices, [&](const Expr& e) { return edges->nearby(e, offsets); });
    for (const auto& [var, extent] : offsets) facts.bind(var, extent);
    return !offsets.empty() && is_covered(near);
  });
}

bool is_wholly_written(const Outline& outline, const Buffer& buffer) {
  Facts facts(outline.func());
  std::vector<Expr> anywhere;
  for (const Expr& extent : buffer->shape) {
    if (is_const(extent, 0)) return true;
    anywhere.push_back(new_var("i"));
    facts.bind(Var(anywhere.back()), extent);
  }
  return any_of(coverage_of(outline, nullptr, outline.definers(buffer)),
                [&](const Coverage& box) { return covers(box, anywhere, buffer->shape, facts); });
}

std::optional<Violation> check_reads(const Outline& outline, const Site* stage) {
  for (const Buffer& source : sources_of(*stage->block)) {
    if (auto violation = check_read(outline, stage, source)) return violation;
  }
  return std::nullopt;
}

std::optional<Violation> check_writes(const Outline& outline, const Site* stage) {
  const Buffer& buffer = target_of(*stage->block);
  for (const Site* reader : outline.readers(buffer)) {
    if (auto violation = check_read(outline, reader, buffer)) return violation;
  }
  if (find_param(outline.func(), buffer) == nullptr || is_wholly_written(outline, buffer)) {
    return std::nullopt;
  }
  return Violation{stage, fmt::format("part of the output '{}' might never be written; choose a "
                                      "loop further out, or take this step earlier",
                                      buffer->name)};
}

bool runs_once(const Outline& outline, const Site* stage, const Site* loop) {
  IterationSpace space = points_in(loops_between(loop, stage), stage);
  for (const Iterator& it : space.iterators) space.tracked.push_back(it.var);
  const Facts facts = facts_inside(outline, loop);
  return values_determine_tracked(normalize(std::move(space), facts), facts);
}

std::optional<Violation> check_reduction(const Outline& outline, const Site* stage) {
  const Block& block = *stage->block;
  if (!reduces(block) && block.role != BlockRole::update) return std::nullopt;
  const Site* start = reduction_start(stage);
  const Site* outside = common_loop({start->parent});
  if (block.role == BlockRole::update) {
    const Buffer& buffer = target_of(block);
    const auto [inits, loop] = nearest_before(initialisers(outline, buffer), stage);
    if ((loop != nullptr && start->holds(loop)) ||
        !provides(outline, loop, inits, stage, writes_of({stage}), buffer)) {
      return Violation{stage,
                       fmt::format("'{}' would not be initialised once, before its reduction "
                                   "loops; take this step before decompose_reduction",
                                   buffer->name)};
    }
    outside = loop;
  }
  if (runs_once(outline, stage, outside)) return std::nullopt;
  return Violation{start, fmt::format("a loop inside this one repeats terms of '{}'; keep loops "
                                      "that recompute it outside its reduction loops",
                                      block.name)};
}

std::optional<Violation> check_nesting(const Outline& outline, const Site* loop) {
  const LoopKind kind = loop->loop->kind;
  if (!is_concurrent(kind)) return std::nullopt;
  if (auto violation = check_bound_loops_in(outline, loop); violation || is_bound(kind)) {
    return violation;
  }
  for (const Site& inner : outline.sites(loop).subspan(1)) {
    if (inner.loop == nullptr ||
        (inner.loop->kind != kind && inner.loop->kind != LoopKind::parallel)) {
      continue;
    }
    return Violation{&inner, fmt::format("this {} loop would be inside the {} loop '{}'; {}",
                                         name_of(inner.loop->kind), name_of(kind), loop->name(),
                                         inner.loop->kind == kind ? "fuse the two first"
                                                                  : "reorder the two first")};
  }
  return std::nullopt;
}

std::optional<Violation> check_concurrency(const Outline& outline, const Site* loop) {
  const LoopKind kind = loop->loop->kind;
  if (!is_concurrent(kind)) return std::nullopt;
  if (auto violation = check_nesting(outline, loop)) return violation;
  for (const Site* stage : outline.stages(loop)) {
    const Buffer& buffer = target_of(*stage->block);
    if (drives(loop->loop->var, *stage->block, AxisKind::reduction)) {
      // Each lane or thread gets an accumulator of its own.
      if (kind == LoopKind::vectorized || is_bound_to_threads(kind)) continue;
      return Violation{
          loop, fmt::format("it is a reduction loop of '{}'; rfactor it first", stage->name())};
    }
    if (loop->holds(outline.home(buffer))) continue;
    const Sites writers =
        filtered(outline.definers(buffer), [&](const Site* s) { return loop->holds(s); });
    if (!writers.empty() && writers[0] != stage && stage->block->role != BlockRole::init) continue;
    if (!writes_apart(outline, loop,
                      stage->block->role == BlockRole::init ? Sites{stage} : writers)) {
      return Violation{loop,
                       fmt::format("two iterations of this {} loop may write the same element "
                                   "of '{}'; compute '{}' outside it",
                                   name_of(kind), buffer->name, stage->name())};
    }
  }
  return std::nullopt;
}

}  // namespace tw
