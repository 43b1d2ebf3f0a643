#include <algorithm>
#include <ranges>

#include "rules/cpu/reduction_steps.h"
#include "support/lists.h"

namespace tw {
namespace {

// An axis of up to this many terms is unrolled whole or not at all.
constexpr int64_t kShortAxis = 8;
constexpr int64_t kMostCopies = 49;

struct TermLoop {
  LoopRef loop;
  int64_t extent;
  /// It slides along the rows, so its copies would keep their loads for one another, and spill.
  bool spills;
};

/// After how many steps of `loop` the term's form repeats, as with two weights in a byte.
int64_t period_along(Script& s, const Stage& stage, LoopRef loop) {
  const Ref<Block> block = s.get(stage.block);
  const auto axis = axis_moved_by(s.get(loop)->var, *block);
  return axis ? period_of(store_of(*block).value, block->axes[*axis].var) : 1;
}

/// Powers of two for a long axis, or each count that ends at a whole short one.
std::vector<int64_t> possible_counts(const std::vector<TermLoop>& terms, int64_t period) {
  std::vector<int64_t> counts = {1};
  for (const TermLoop& term : std::views::reverse(terms)) {
    if (term.extent > kShortAxis) break;
    if (term.extent > 0 && counts.back() * term.extent <= kMostCopies)
      add_once(counts, counts.back() * term.extent);
  }
  if (terms.back().extent > kShortAxis) counts = {1, 2, 4, 8};
  // Unrolled whole, a period needs no arithmetic.
  const auto is_whole = [&](int64_t count) { return count % period == 0; };
  return any_of(counts, is_whole) ? filtered(counts, is_whole) : counts;
}

/// The most copies that are likely to pay.
double affordable_count(const Profile& p, const Tiling& t, const std::vector<TermLoop>& terms) {
  // The taps of a window that is unrolled whole share their loads between rows.
  double instructions = p.is_contraction() ? 150 : 320;
  // Copies of a term of several instructions get interleaved, and then spill a full tile.
  if (terms.back().extent > kShortAxis)
    instructions = p.combining() <= 1 ? 75 : p.instruction_rows > 0 ? 48 : 24;
  double safe = 1;
  for (const TermLoop& term : std::views::reverse(terms)) {
    if (term.spills) break;
    safe *= real(term.extent);
  }
  // A ragged row may have far fewer terms than its loop could take.
  if (p.extents.back() < terms.back().extent) safe = std::min(safe, real(p.extents.back()) / 2);
  return std::min(safe, instructions / (p.combining() + 0.5) / real(t.rows * t.vectors));
}

}  // namespace

Loops take_unrolled_terms(Script& script, const Stage& stage, const TilingModel& model,
                          const Tiling& tiling, Loops& terms) {
  const Profile& p = stage.profile;
  if (!model.is_spatial(tiling.vector_axis)) return {};
  std::vector<TermLoop> loops;
  for (const LoopRef loop : terms) {
    loops.push_back({loop, as_int(script.get(loop)->extent).value_or(kMaxExtent),
                     model.shares_too_much(tiling, p.rank + loops.size())});
  }
  if (const size_t last = loops.size() - 1; last > 0 && loops[last].spills &&
                                            !loops[last - 1].spills && loops[last - 1].extent > 1 &&
                                            script.decide_whether(stage.label("swap_taps"), true)) {
    std::swap(loops[last], loops[last - 1]);
    std::swap(terms[last], terms[last - 1]);
  }
  const auto counts = possible_counts(loops, period_along(script, stage, terms.back()));
  const double most = affordable_count(p, tiling, loops);
  const auto affordable =
      filtered(counts, [&](int64_t n) { return n == counts[0] || real(n) <= most; });
  const Decided count = script.decide(stage.label("unroll"), affordable.back(), counts);

  if (count.value > 1 && loops.back().extent > kShortAxis)
    return {script.take_inner(terms.back(), count)};
  Loops unrolled;
  int64_t left = count.value;
  for (const TermLoop& term : std::views::reverse(loops)) {
    if (left == 1 || term.extent <= 0 || term.extent > left) break;
    left /= term.extent;
    unrolled.insert(unrolled.begin(), term.loop);
    terms.pop_back();
  }
  return unrolled;
}

}  // namespace tw
