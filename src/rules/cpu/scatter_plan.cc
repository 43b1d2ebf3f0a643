#include "rules/cpu/scatter_plan.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "analysis/blocks.h"
#include "rules/cpu/tasks.h"
#include "support/lists.h"

namespace tw {
namespace {

// To read a subscript and check it.
constexpr double kAddressCycles = 1;
// For an owner to find, mostly by a wrong guess of the branch, that a term is another's.
constexpr double kPassingCycles = 8;
// So many updates of different elements hide the time from a store to the next load.
constexpr int64_t kUpdatesInFlight = 4;
// The hardware fetches ahead for about this many streams.
constexpr int64_t kMostTermStreams = 16;
// A shorter axis of terms is not worth steps of several.
constexpr int64_t kLongTerms = 64;
// The most updates for one term that are unrolled.
constexpr double kMostUnrolledUpdates = 32;
// Copies of a larger target would crowd the first cache.
constexpr double kMostCopiedPlaces = 256;
// With fewer terms for each element, the time to clear and to add up copies shows.
constexpr double kTermsForCopies = 256;

class ScatterPlanner {
 public:
  ScatterPlanner(Script& script, const std::vector<ScatterShape>& shapes)
      : s_(script),
        shapes_(shapes),
        first_(shapes[0]),
        p_(first_.profile()),
        threads_(script.target().threads) {
    for (const ScatterShape& shape : shapes) {
      const Profile& p = shape.profile();
      const double addresses =
          shape.lanes > 1 ? shape.work / real(p.extents[*shape.columns]) : shape.work;
      addresses_ += addresses;
      cycles_ +=
          addresses * kAddressCycles +
          shape.work / real(shape.lanes) * (p.operations / 2 + real(std::ssize(p.reads)) / 2 + 1);
      elements_ += p.elements();
      work_ += shape.work;
    }
  }

  ScatterPlan run() {
    ScatterPlan plan = {.sharing = decide_sharing()};
    if (plan.sharing == ScatterSharing::by_owners) {
      plan.owners =
          s_.decide(first_.stage.label("owners"), threads_, {2 * threads_, 4 * threads_}).value;
    }
    if (plan.sharing == ScatterSharing::by_parts) {
      plan.parts = parts();
      plan.least_part = static_cast<int64_t>(8 * elements_);
    }
    if (all_of(shapes_, [](const ScatterShape& shape) { return shape.along.has_value(); }))
      decide_steps(plan);
    return plan;
  }

 private:
  /// Large copies cost more to clear and to merge than several for each thread gain in balance.
  int64_t parts() const { return int64_t{has_room_for_copies() ? 4 : 1} * threads_; }
  bool has_room_for_copies() const { return elements_ * kTermsForCopies <= work_; }

  /// Whether its terms pick their elements, and may be taken in any order.
  bool combines() const {
    return reduces(*s_.get(first_.stage.block)) && !first_.addressed.empty() &&
           !first_.terms.empty();
  }

  ScatterSharing decide_sharing() {
    using enum ScatterSharing;
    if (threads_ == 1 || cycles_ < s_.target().rates.team_cycles) return serial;
    std::vector<Option> options;
    const auto offer = [&](ScatterSharing sharing, double cycles) {
      options.push_back({static_cast<int64_t>(sharing), cycles});
    };
    const double rows = p_.points(first_.rows);
    const bool has_few_rows = rows < 4 * threads_;
    offer(serial, cycles_);
    if (rows > 1) offer(by_rows, shared_cycles(cycles_, rows, s_.target()));
    if (const int64_t pieces = first_.columns ? p_.extents[*first_.columns] / kNarrowestColumns : 0;
        has_few_rows && pieces >= 2 && shapes_.size() == 1) {
      // Parts of rows stream less well than whole ones.
      const double tasks = rows * real(std::min<int64_t>(threads_, pieces));
      offer(by_columns, shared_cycles(1.2 * cycles_, tasks, s_.target()));
    }
    if (has_few_rows && shapes_.size() == 1 && !first_.addressed.empty() && !first_.terms.empty() &&
        p_.extents[first_.addressed[0]] >= threads_) {
      offer(by_owners, shared_cycles(cycles_ + addresses_ * kPassingCycles * threads_,
                                     rows * threads_, s_.target()));
    }
    if (has_few_rows && combines() && p_.extents[first_.terms[0]] >= parts() &&
        p_.extents[first_.terms[0]] < kEndlessExtent) {
      const double merging = 3 * elements_ / p_.lanes * real(parts());
      offer(by_parts, shared_cycles(cycles_, real(parts()), s_.target()) + merging);
    }
    return static_cast<ScatterSharing>(
        s_.decide(first_.stage.label("sharing"), std::move(options)).value);
  }

  /// Whether vectors of terms can be loaded whole, and all the elements have room in registers.
  bool suits_lanes(const ScatterShape& shape) const {
    const Profile& p = shape.profile();
    const auto is_adjacent = [&](const Operand& read) {
      return read.strides[*shape.along] == 1 || !read.uses(*shape.along);
    };
    return shape.lanes == 1 && p.points(shape.inner) == 1 && p.points(shape.addressed) <= p.lanes &&
           all_of(p.reads, is_adjacent) && all_of(shape.addressed, [&](size_t axis) {
             return s_.is_fixed(shape.stage.loops[axis]);
           });
  }

  void decide_steps(ScatterPlan& plan) {
    using enum ScatterSteps;
    std::vector<ScatterSteps> steps = {neighbours};
    double updates = 0;
    int64_t reads = 0;
    bool is_small = has_room_for_copies();
    for (const ScatterShape& shape : shapes_) {
      const Profile& p = shape.profile();
      updates += p.points(shape.inner) * real(shape.vectors());
      reads += std::ranges::count_if(p.reads,
                                     [&](const Operand& read) { return read.uses(*shape.along); });
      is_small =
          is_small && p.elements() / p.points(shape.rows) <= kMostCopiedPlaces * real(shape.lanes);
    }
    int64_t ways = std::max<int64_t>(kUpdatesInFlight / static_cast<int64_t>(updates), 1);
    if (combines() && plan.sharing != ScatterSharing::by_owners) {
      steps.push_back(streams);
      if (is_small && plan.sharing != ScatterSharing::by_columns) steps.push_back(copies);
      if (all_of(shapes_, [&](const ScatterShape& shape) { return suits_lanes(shape); }))
        steps.push_back(lanes);
    }
    const auto values = mapped(steps, [](ScatterSteps each) { return static_cast<int64_t>(each); });
    plan.steps = static_cast<ScatterSteps>(
        s_.decide(first_.stage.label("steps"), values.back(), values).value);
    while (plan.steps == streams && ways > 1 && ways * reads > kMostTermStreams) ways /= 2;
    plan.ways = plan.steps == lanes
                    ? p_.lanes
                    : s_.decide(first_.stage.label("unroll"), ways, {1, 2, 4, 8}).value;
  }

  Script& s_;
  const std::vector<ScatterShape>& shapes_;
  const ScatterShape& first_;
  const Profile& p_;
  int threads_;

  // Of all the scatters together.
  double addresses_ = 0;
  double cycles_ = 0;
  double elements_ = 0;
  double work_ = 0;
};

}  // namespace

ScatterShape::ScatterShape(Script& script, BlockRef block) : ScatterAxes(script, block) {
  const Profile& p = profile();
  const std::vector<size_t> spatial = p.long_axes(axes_between(0, p.rank));
  if (!spatial.empty() && contains(free, spatial.back())) columns = spatial.back();
  choose_lanes(script.target());
  // A pass over the terms for each such row would read the same cache lines again.
  const auto lies_within_terms = [&](size_t axis) {
    return lanes == 1 && !terms.empty() && !addressed.empty() && reduces(*script.get(block)) &&
           2 * p.write.footprint(p.extents) <= real(script.target().l2_bytes) &&
           p.elements() * kTermsForCopies <= work && any_of(p.reads, [&](const Operand& read) {
             const int64_t between = std::abs(read.strides[terms.back()]);
             return read.uses(axis) && std::abs(read.strides[axis]) < between &&
                    between != Operand::kIrregular;
           });
  };
  for (const size_t axis : order) {
    if (contains(addressed, axis) || (axis == columns && lanes > 1)) continue;
    const bool is_free = contains(free, axis);
    const bool is_inner =
        is_free && (is_const(script.get(stage.loops[axis])->extent, 1) || lies_within_terms(axis));
    (is_inner ? inner : outer).push_back(axis);
    if (is_free && !is_inner && axis != columns) rows.push_back(axis);
  }
  choose_long_terms(script);
}

ScatterShape::ScatterShape(Script& script, BlockRef block, const ScatterShape& whole)
    : ScatterAxes(script, block), lanes(whole.lanes), rows{0}, outer{0} {
  const auto own = [&](size_t axis) -> size_t {
    if (axis < whole.profile().rank) return axis + 1;
    return terms[std::ranges::find(whole.terms, axis) - whole.terms.begin()];
  };
  if (whole.columns) columns = own(*whole.columns);
  if (whole.along) along = own(*whole.along);
  append(rows, mapped(whole.rows, own));
  append(outer, mapped(whole.outer, own));
  inner = mapped(whole.inner, own);
}

void ScatterShape::choose_lanes(const Target& target) {
  // The lanes of a vector must agree on the element that a subscript picks.
  if (!columns || contains(sources, *columns)) return;
  const Profile& p = profile();
  // A wide subscript is one scalar for all of them.
  lanes = target.lanes(p.write.buffer->dtype);
  for (const Operand& read : p.reads) {
    if (read.uses(*columns)) lanes = std::min<int64_t>(lanes, target.lanes(read.buffer->dtype));
  }
  lanes = std::min<int64_t>(lanes, std::bit_ceil(static_cast<uint64_t>(p.extents[*columns])));
}

void ScatterShape::choose_long_terms(const Script& script) {
  const Profile& p = profile();
  const std::vector<Limit> limits = limits_of(script.func(), *script.get(stage.block));
  const auto is_bounded = [&](size_t axis) {
    return any_of(limits, [&](const Limit& limit) { return limit.axis == axis; });
  };
  const auto is_fixed = [&](size_t axis) {
    return script.is_fixed(stage.loops[axis]) && !is_bounded(axis);
  };
  const auto last = std::find_if(outer.rbegin(), outer.rend(), [&](size_t axis) {
    return contains(terms, axis) && p.extents[axis] >= kLongTerms;
  });
  if (last == outer.rend() || is_bounded(*last)) return;
  std::vector<size_t> rest(last.base(), outer.end());
  // Threads may take the rows.
  if (any_of(rest, [&](size_t axis) { return contains(rows, axis) || axis == columns; })) return;
  append(rest, inner);
  if (!all_of(rest, is_fixed) || p.points(rest) > kMostUnrolledUpdates) return;
  along = *last;
  outer.erase(last.base(), outer.end());
  inner = std::move(rest);
}

bool ScatterShape::suits_chunks() const {
  // Its long sum then clears scratch memory for the whole target.
  return !terms.empty() && contains(outer, terms[0]) && work >= profile().elements() && lanes == 1;
}

ScatterPlan plan_scatters(Script& script, const std::vector<ScatterShape>& shapes) {
  return ScatterPlanner(script, shapes).run();
}

}  // namespace tw
