#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "analysis/blocks.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/scatter_plan.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Producers compute what about this many points need at a time.
constexpr int64_t kChunkPoints = 2048;
// Streams that are nearer than this to one another would often be in one run of equal subscripts.
constexpr int64_t kShortestStream = 64;
// The length of a stream where only the call knows that of the axis.
constexpr int64_t kOpenStream = 2048;

// More would not find registers for their addresses.
constexpr size_t kMostScatters = 8;

using Names = std::vector<std::string>;

/// Makes a stage that takes the terms into copies of the target, which are its first axis.
BlockRef make_copies(Script& s, ScatterShape& shape, const ScatterPlan& plan) {
  const Profile& p = shape.profile();
  Loops& loops = shape.stage.loops;
  Loops factored;
  if (plan.parts > 1) {
    const size_t axis = shape.terms[0];
    // However many terms a call brings, the copies stay small beside them.
    const int64_t least = s.func().sizes.empty() ? 1 : plan.least_part;
    const int64_t length = std::max(ceil_div(p.extents[axis], plan.parts), least);
    factored.push_back(s.take_outer(loops[axis], round_up(length, axis == shape.along ? 32 : 1)));
  }
  if (plan.copies() > 1) factored.push_back(s.take_inner(loops[*shape.along], plan.ways));
  s.reorder(concatenated({factored, picked(loops, shape.order)}));
  const BlockRef copies = s.apply<prim::Rfactor>(s.fuse(factored), 0);
  // Threads that wrote to one cache line would take it from one another at each term.
  const int64_t line = s.target().cache_line / p.write.bytes;
  if (plan.parts > 1) s.apply<prim::StorageAlign>(copies, 0, 0, line, 0);
  return copies;
}

/// The loops of one scatter, in their new order.
class ScatterLoops {
 public:
  ScatterLoops(Script& script, ScatterShape& shape, const ScatterPlan& plan, bool has_chunks)
      : s_(script), shape_(shape), p_(shape.profile()), loops_(shape.stage.loops), plan_(plan) {
    std::optional<LoopRef> copies;
    if (plan.copies() > 1) copies = s_.take_inner(loops_[0], plan.copies());
    take_tasks();
    for (const size_t axis : shape.outer) {
      if (plan.is_shared() && contains(shape.rows, axis)) continue;
      if (has_chunks && axis == shape.terms[0]) cut_into_chunks();
      outer_.push_back(loops_[axis]);
    }
    if (shape.along) interleave(copies);
    arrange_inner_axes();
    s_.reorder(concatenated({outer_, inner_}));
  }

  /// The innermost of those that scatters over the same points share. Each keeps its vectors of
  /// totals in registers for a chunk.
  LoopRef shared() const {
    return plan_.steps == ScatterSteps::lanes && chunks_ ? outer_[*chunks_] : outer_.back();
  }

  /// Once the outer loops are final. Returns the loop of the chunks, if there is one.
  std::optional<LoopRef> mark_outer_loops() const {
    const Loops all = s_.loops(shape_.stage.block);
    if (tasks_ > 0) s_.parallel({all.begin(), all.begin() + static_cast<ptrdiff_t>(tasks_)});
    if (has_ways_) s_.unroll(all[outer_.size() - 1]);
    return chunks_ ? std::optional(all[*chunks_]) : std::nullopt;
  }

  void mark_inner_loops() const {
    for (const LoopRef loop : unrolled_) s_.unroll(loop);
    if (vector_) s_.vectorize(*vector_);
  }

 private:
  void take_tasks() {
    if (!plan_.is_shared()) return;
    outer_ = picked(loops_, shape_.rows);
    if (plan_.sharing == ScatterSharing::by_columns) {
      const int64_t part = ceil_div(p_.extents[*shape_.columns], s_.target().threads);
      outer_.push_back(s_.take_outer(loops_[*shape_.columns], round_up(part, kNarrowestColumns)));
    }
    if (plan_.sharing == ScatterSharing::by_owners) {
      const size_t axis = shape_.addressed[0];
      outer_.push_back(s_.take_outer(loops_[axis], ceil_div(p_.extents[axis], plan_.owners)));
    }
    tasks_ = outer_.size();
  }

  void cut_into_chunks() {
    const size_t axis = shape_.terms[0];
    const double inner = p_.points(shape_.terms) / real(p_.extents[axis]) * real(plan_.copies());
    const auto size =
        round_up(std::max<int64_t>(static_cast<int64_t>(kChunkPoints / inner), 1), 16);
    if (p_.extents[axis] < 4 * size || p_.extents[axis] >= kEndlessExtent) return;
    chunks_ = outer_.size();
    outer_.push_back(s_.take_outer(loops_[axis], size));
  }

  /// Cuts the last of the outer loops into steps that each take several terms.
  void interleave(std::optional<LoopRef> copies) {
    if (plan_.ways == 1) return;
    has_ways_ = plan_.steps != ScatterSteps::lanes;
    if (plan_.steps == ScatterSteps::copies) {
      outer_.push_back(*copies);
      return;
    }
    const LoopRef loop = outer_.back();
    outer_.pop_back();
    const std::optional<int64_t> extent = as_int(s_.get(loop)->extent);
    int64_t length = extent ? ceil_div(*extent, plan_.ways) : kOpenStream;
    if (plan_.steps == ScatterSteps::streams && length >= kShortestStream) {
      // Long streams that start at the same place in a page would share the sets of a cache.
      if (length >= kOpenStream && length % 256 == 0) length += 16;
      const Loops cut = s_.split(loop, {plan_.ways, length});
      append(outer_, Loops{cut[0], cut[2], cut[1]});
      return;
    }
    const Loops cut = s_.split(loop, {plan_.ways});
    append(outer_, has_ways_ ? cut : Loops{cut[0]});
    if (!has_ways_) vector_ = cut[1];
  }

  void arrange_inner_axes() {
    const Loops addressed = picked(loops_, shape_.addressed);
    if (shape_.along) unrolled_ = picked(loops_, shape_.inner);
    // With vectors, the free axes that are left have one value, and count among the columns.
    const auto is_column = [&](size_t axis) { return shape_.lanes > 1 && axis < p_.rank; };
    inner_ = concatenated({picked(loops_, filtered(shape_.inner, std::not_fn(is_column))),
                           addressed, picked(loops_, filtered(shape_.inner, is_column))});
    if (vector_) {
      append(unrolled_, addressed);
      inner_.push_back(*vector_);
    } else if (shape_.lanes > 1) {
      const Loops vectors =
          s_.split(loops_[*shape_.columns], {std::min<int64_t>(shape_.vectors(), 4), shape_.lanes});
      append(inner_, vectors);
      unrolled_.push_back(vectors[1]);
      vector_ = vectors[2];
    }
  }

  Script& s_;
  const ScatterShape& shape_;
  const Profile& p_;
  Loops& loops_;
  const ScatterPlan& plan_;

  Loops outer_;                   // Down to those of one point.
  size_t tasks_ = 0;              // How many of them threads share out.
  std::optional<size_t> chunks_;  // Which of them producers go into.
  bool has_ways_ = false;         // The last of them is unrolled.
  Loops inner_;
  Loops unrolled_;
  std::optional<LoopRef> vector_;
};

Names take_producers(Script& s, const Knowledge& knowledge, const Names& producers,
                     LoopRef chunks) {
  const Names taken = filtered(producers, [&](const std::string& name) {
    return !s.refusal_of([&] { s.compute_at(s.block(name), chunks); });
  });
  for (const std::string& name : taken)
    schedule_stage(s, knowledge, Stage(s, s.block(name)), {chunks});
  return taken;
}

/// Whether it takes many terms, one at a time, into elements that they pick.
bool totals_points(const StageGraph::Node& node) {
  const Profile& p = node.profile;
  const auto has_axis = [&](const Operand& read) {
    return any_of(axes_between(0, p.rank),
                  [&](size_t axis) { return read.uses(axis) && p.extents[axis] > 1; });
  };
  return node.form == StageForm::scatter && reduces(*node.block) && !any_of(p.reads, has_axis) &&
         node.live_points >= std::max(real(kChunkPoints), p.elements());
}

}  // namespace

std::vector<size_t> scatters_over_same_points(const StageGraph& graph, const Target& target,
                                              size_t last, const std::vector<bool>& taken) {
  const Profile& end = graph.nodes[last].profile;
  const auto terms_of = [](const Profile& p) { return std::span(p.extents).subspan(p.rank); };
  const auto is_shared = [&](const Operand& read) {
    return any_of(end.reads, [&](const Operand& other) {
      return other.buffer == read.buffer && end.is_reduced(other);
    });
  };
  std::vector<size_t> scatters = {last};
  double bytes = end.write.footprint(end.extents);
  for (size_t index = last; index-- > 0 && scatters.size() < kMostScatters;) {
    const StageGraph::Node& node = graph.nodes[index];
    const Profile& p = node.profile;
    if (taken[index] || !totals_points(node) || !totals_points(graph.nodes[last]) ||
        !std::ranges::equal(terms_of(p), terms_of(end)) || !any_of(p.reads, is_shared) ||
        any_of(node.readers, [&](size_t reader) { return reader <= last; }))
      continue;
    bytes += p.write.footprint(p.extents);
    if (2 * bytes > real(target.l2_bytes)) break;
    scatters.insert(scatters.begin(), index);
  }
  return scatters;
}

Names schedule_scatters(Script& s, const Knowledge& knowledge, const std::vector<BlockRef>& blocks,
                        const Names& producers) {
  auto shapes = mapped(blocks, [&](BlockRef block) { return ScatterShape(s, block); });
  const ScatterPlan plan = plan_scatters(s, shapes);
  // With threads, each stage does better in a pass of its own than with the terms of one thread.
  const bool takes_producers =
      !producers.empty() &&
      all_of(shapes, [](const ScatterShape& shape) { return shape.suits_chunks(); }) &&
      (s.target().threads == 1 || plan.sharing == ScatterSharing::by_rows ||
       plan.sharing == ScatterSharing::by_parts);
  const bool takes_turns = shapes.size() > 1 && plan.steps == ScatterSteps::lanes;
  std::vector<ScatterLoops> nests;
  for (ScatterShape& shape : shapes) {
    if (plan.has_copies()) shape = ScatterShape(s, make_copies(s, shape, plan), shape);
    nests.emplace_back(s, shape, plan, takes_producers || takes_turns);
  }
  if (nests.size() > 1) s.apply<prim::Merge>(mapped(nests, std::mem_fn(&ScatterLoops::shared)));
  const std::optional<LoopRef> chunks = nests[0].mark_outer_loops();
  for (const ScatterLoops& nest : nests) nest.mark_inner_loops();
  const Names taken = chunks ? take_producers(s, knowledge, producers, *chunks) : Names();
  // What is left of each adds up its copies.
  for (const BlockRef block : plan.has_copies() ? blocks : std::vector<BlockRef>())
    schedule_scatters(s, knowledge, {block}, {});
  return taken;
}

}  // namespace tw
