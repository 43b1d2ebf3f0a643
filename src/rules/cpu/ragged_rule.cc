#include "rules/axis_loops.h"
#include "rules/cpu/reduction_steps.h"
#include "rules/cpu/rules.h"
#include "support/lists.h"

namespace tw {
namespace {

// A shorter row of gathered terms does not pay for a vector's masks and its final sum.
constexpr int64_t kShortRow = 48;
// A shorter chain of additions overlaps with that of the next row.
constexpr int64_t kShortChain = 16;

/// Whether some axis other than the rows can fill a vector with adjacent elements.
bool has_vectors(const Profile& p, const std::vector<size_t>& rows) {
  for (size_t axis = 0; axis < p.extents.size(); ++axis) {
    const auto is_adjacent = [&](const Operand& read) {
      return read.strides[axis] != Operand::kIrregular;
    };
    if (!contains(rows, axis) && p.extents[axis] >= 4 && all_of(p.reads, is_adjacent)) return true;
  }
  return false;
}

}  // namespace

std::optional<RaggedRow> take_ragged_rows(Script& s, const Stage& stage, const Setting& setting) {
  const size_t rank = stage.profile.rank;
  const std::vector<Limit> all = limits_of(s.func(), *s.get(stage.block));
  // A reduction inside a ragged one has that range among its spatial axes.
  const auto has_start = [&](size_t axis) {
    return any_of(all, [&](const Limit& limit) { return limit.axis == axis && limit.has_start; });
  };
  const auto limits = filtered(all, [&](const Limit& limit) {
    return limit.kind != Limit::Kind::exact && (limit.axis >= rank || has_start(limit.axis));
  });
  if (limits.empty()) return std::nullopt;

  const Profile whole = profile_of(s.func(), *s.get(stage.block), s.target());
  Stage row = stage;
  Profile& p = row.profile;
  std::vector<size_t> rows;
  bool is_endless = false;
  bool keeps_loops = false;
  for (const Limit& limit : limits) {
    is_endless |= whole.extents[limit.axis] >= kEndlessExtent;
    keeps_loops |= is_endless || any_of(limit.sources, [&](size_t axis) { return axis >= rank; });
    p.extents[limit.axis] = typical_terms(whole, limits, limit.axis);
    p.shortest[limit.axis] = std::min(p.shortest[limit.axis], p.extents[limit.axis]);
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto depends = [&](const Limit& limit) { return contains(limit.sources, axis); };
    if (p.extents[axis] > 1 && any_of(limits, depends)) rows.push_back(axis);
  }
  if (rows.empty() && !keeps_loops) return RaggedRow{std::move(row), setting};

  if (keeps_loops || !has_vectors(p, rows)) {
    const size_t last = p.extents.size() - 1;
    // The components of a point share most of their work.
    const bool unrolls =
        !is_endless && p.points(p.components) > 1 && all_of(p.components, [&](size_t axis) {
          return !contains(rows, axis) && s.is_fixed(stage.loops[axis]);
        });
    const Loops components = unrolls ? stage.loops_of(p.components) : Loops();
    Loops terms = stage.term_loops();
    Loops innermost;
    if (!is_endless &&
        !any_of(limits, [&](const Limit& limit) { return contains(limit.sources, last); }) &&
        (!keeps_loops || p.extents[last] > 1)) {
      const Decided lanes =
          s.decide(stage.label("lanes"), p.extents.back() < kShortRow ? 1 : p.lanes,
                   {1, p.lanes / 2, p.lanes});
      if (lanes.value > 1) {
        innermost = {s.take_inner(terms.back(), lanes)};
      } else if (is_float(p.write.buffer->dtype) && !unrolls &&
                 s.decide_whether(stage.label("two_chains"), p.extents.back() >= kShortChain)) {
        // The copies of a vectorized loop have accumulators of their own.
        const Loops cut = s.split(terms.back(), {2, 1});
        terms.back() = cut[0];
        innermost = {cut[1], cut[2]};
        s.unroll(cut[1]);
      }
    }
    if (!innermost.empty()) s.vectorize(innermost.back());
    if (unrolls) s.reorder(concatenated({terms, components, innermost}));
    for (const LoopRef loop : components) s.unroll(loop);
    Loops tasks = stage.spatial_loops();
    tasks.resize(rank - components.size());
    if (!tasks.empty() && !setting.is_nested() && decide_parallel(s, stage, 2 * p.points()))
      s.parallel(tasks);
    return RaggedRow{std::nullopt, setting, true};
  }

  const bool parallel = !setting.is_nested() && decide_parallel(s, stage, map_cycles(p));
  Loops tasks;
  for (size_t axis = 0; axis < rank; ++axis) {
    // An axis along which no operand is reused only makes more tasks.
    const bool is_batch = axis + 2 < rank && all_of(p.reads, [&](const Operand& read) {
                            return read.uses(axis) || !p.is_reduced(read);
                          });
    if (!contains(rows, axis) && !is_batch) continue;
    tasks.push_back(s.take_outer(row.loops[axis], 1));
    p.extents[axis] = p.shortest[axis] = 1;
  }
  s.reorder(concatenated({tasks, row.loops}));
  if (parallel) s.parallel(tasks);
  return RaggedRow{std::move(row), setting.is_nested() ? setting : Setting{tasks.back()}, true};
}

}  // namespace tw
