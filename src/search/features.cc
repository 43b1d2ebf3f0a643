#include "search/features.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/blocks.h"
#include "rules/profile.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Trees need only the order of values, and train faster on few distinct ones.
float quantised(double magnitude) {
  return static_cast<float>(std::round(4 * std::log2(1 + magnitude)));
}

struct Nest {
  double iterations = 1;
  std::array<double, 4> by_kind = {1, 1, 1, 1};  ///< The product of the extents of each `LoopKind`.
  double innermost_serial = 1;
  double accumulators = 1;
  std::array<double, 2> traffic = {};   ///< The bytes that pass into the first and second caches.
  std::array<double, 2> resident = {};  ///< The working set that stays in each.
};

Nest measure(const Func& func, const Target& target, const Site* stage, const Profile& profile) {
  Nest nest;
  const Block& block = *stage->block;
  const Sites loops = loops_around(stage);
  std::vector<double> trips = {1};  // Of the loops outside each level.
  for (const Site* site : loops)
    trips.push_back(trips.back() * real(estimate(func, site->loop->extent)));
  nest.iterations = trips.back();
  PerAxis tile(block.axes.size(), 1);
  for (size_t level = loops.size(); level-- > 0;) {
    const For& loop = *loops[level]->loop;
    const int64_t extent = estimate(func, loop.extent);
    nest.by_kind.at(static_cast<size_t>(loop.kind)) *= real(extent);
    if (loop.kind == LoopKind::serial && nest.innermost_serial == 1)
      nest.innermost_serial = real(extent);
    if (loop.kind == LoopKind::unrolled && drives(loop.var, block, AxisKind::spatial))
      nest.accumulators *= real(extent);
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      if (uses(block.axes[axis].binding, loop.var)) {
        tile[axis] = extent > profile.extents[axis] / tile[axis] ? profile.extents[axis]
                                                                 : tile[axis] * extent;
      }
    }
    double bytes = profile.write.footprint(tile);
    for (const Operand& read : profile.reads) bytes += read.footprint(tile);
    for (const size_t cache : {0, 1}) {
      if (bytes > static_cast<double>(cache == 0 ? target.l1_bytes : target.l2_bytes)) continue;
      nest.resident.at(cache) = bytes;
      nest.traffic.at(cache) = bytes * trips[level];
    }
  }
  return nest;
}

std::vector<double> cpu_magnitudes(const Func& func, const Target& target) {
  const Outline outline(func);
  Nest heaviest;
  double most = 0;
  std::array<double, 5> totals = {};
  for (const Site* stage : outline.stages()) {
    const Profile profile = profile_of(func, *stage->block, target);
    const Nest nest = measure(func, target, stage, profile);
    const double lanes =
        std::min<double>(nest.by_kind[static_cast<size_t>(LoopKind::vectorized)], profile.lanes);
    const double instructions = nest.iterations / lanes * (profile.operations + 1);
    const bool is_serial = nest.by_kind[static_cast<size_t>(LoopKind::parallel)] == 1;
    const std::array<double, 5> parts = {1, instructions, is_serial ? instructions : 0,
                                         nest.traffic[0], nest.traffic[1]};
    std::ranges::transform(totals, parts, totals.begin(), std::plus<>());
    if (instructions > most) std::tie(heaviest, most) = std::pair(nest, instructions);
  }

  std::vector<double> magnitudes = {totals[1] - most, heaviest.innermost_serial,
                                    heaviest.accumulators};
  append(magnitudes, totals);
  append(magnitudes, heaviest.by_kind);
  append(magnitudes, heaviest.resident);
  return magnitudes;
}

}  // namespace

std::vector<float> FeatureTable::row(const SpacePoint& point) {
  const Target& target = point.schedule.target();
  std::vector<double> magnitudes = {-4 * point.prior};
  append(magnitudes, (target.gpu ? gpu_magnitudes : cpu_magnitudes)(point.schedule.func(), target));
  std::vector<float> row = mapped(magnitudes, quantised);
  for (const auto& [choice, chosen] : point.decisions) {
    for (size_t i = 0; i < choice.options[chosen].size(); ++i) {
      const size_t column = magnitudes.size() +
                            columns_.try_emplace({choice.label, i}, columns_.size()).first->second;
      row.resize(std::max(row.size(), column + 1), std::nanf(""));
      row[column] = static_cast<float>(choice.options[chosen][i]);
    }
  }
  return row;
}

}  // namespace tw
