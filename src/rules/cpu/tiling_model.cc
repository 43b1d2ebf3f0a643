#include "rules/cpu/tiling_model.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Weights of fewer bytes take too little time to come for a prefetch to pay.
constexpr double kLeastPrefetched = 96 << 10;
// With this many threads, their prefetches take all that memory can give.
constexpr double kThreadsThatFillMemory = 32;

}  // namespace

TilingModel::TilingModel(const Profile& profile, const Target& target, const Setting& setting,
                         std::vector<Lifetime> lifetimes, const std::optional<Panels>& panels)
    : p_(profile),
      target_(target),
      setting_(setting),
      lifetimes_(std::move(lifetimes)),
      panels_(panels),
      undivided_(p_.rank),
      is_small_window_(p_.points() <= 25 * p_.elements() && !p_.is_contraction()) {
  // Weights are fetched ahead, while an input has to come from the core that wrote it. So a few
  // threads had rather each fetch all the weights, and keep to their own rows.
  const double prefetched_share = std::min(target.threads / kThreadsThatFillMemory, 1.0);
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    const Operand& read = p_.reads[i];
    const double bytes = read.footprint(p_.extents) * (is_prefetched(i) ? prefetched_share : 1);
    for (size_t axis = 0; axis < p_.rank; ++axis) undivided_[axis] += read.uses(axis) ? 0 : bytes;
  }
}

std::optional<Panel> TilingModel::panel_of(size_t read) const {
  if (!panels_ || !is_constant(read)) return std::nullopt;
  auto found = panels_->find(panel_key(p_.reads[read].buffer, p_.write.buffer));
  if (found == panels_->end()) found = panels_->find(p_.reads[read].buffer->name);
  return found != panels_->end() ? std::optional(found->second) : std::nullopt;
}

int64_t TilingModel::lanes(const Tiling& t) const {
  if (p_.instruction_rows > 0) return p_.lanes;
  return std::min<int64_t>(p_.lanes,
                           std::bit_ceil(static_cast<uint64_t>(p_.extents[t.vector_axis])));
}

int64_t TilingModel::depth_axis(const Tiling& t) const {
  // Best is one that reuses the vectors, as the rows of an image reuse the filters.
  int64_t found = -1;
  bool found_reuses = false;
  for (int64_t axis = 0; is_spatial(axis); ++axis) {
    if (axis == t.vector_axis || axis == t.row_axis || p_.extents[axis] == 1) continue;
    const bool reuses = any_of(p_.reads, [&](const Operand& read) { return !read.uses(axis); });
    if (reuses || !found_reuses) std::tie(found, found_reuses) = std::pair(axis, reuses);
  }
  return found;
}

bool TilingModel::is_depth_inside(const Tiling& t) const {
  return t.row_axis >= 0 && depth_axis(t) > t.row_axis;
}

int64_t TilingModel::sliced_axis(const Tiling& t) const {
  for (auto axis = static_cast<int64_t>(p_.rank); axis < std::ssize(p_.extents); ++axis) {
    if (p_.extents[axis] > 1) return is_spatial(t.vector_axis) ? axis : -1;
  }
  return -1;
}

bool TilingModel::can_pack(const Tiling& t, size_t read) const {
  const Operand& operand = p_.reads[read];
  if (lifetimes_[read] == Lifetime::step) return false;
  const auto same_tensor = [&](const Operand& other) { return other.buffer == operand.buffer; };

  // Rows that the terms pick lie no closer together in a copy.
  if (operand.is_gathered() && operand.strides[t.vector_axis] == 1 &&
      contains(std::span(operand.strides).subspan(p_.rank), Operand::kIrregular)) {
    return false;
  }
  // A copy of vectors that are read just once would only read them the same way.
  const double sharing = t.row_axis >= 0 && !operand.uses(t.row_axis) ? real(t.rows) : 1;
  const bool could_pay = is_constant(read) || p_.tile_registers > 0 ||
                         operand.strides[t.vector_axis] != 1 ||
                         p_.points() * operand.bytes > 1.5 * sharing * operand.region(p_.extents);
  return is_spatial(t.vector_axis) && operand.dimension_of(t.vector_axis) >= 0 && could_pay &&
         p_.is_reduced(operand) && std::ranges::count_if(p_.reads, same_tensor) <= 2;
}

bool TilingModel::can_pack_rows(const Tiling& t, size_t read) const {
  const Operand& operand = p_.reads[read];
  const int64_t sliced = sliced_axis(t);
  if (lifetimes_[read] == Lifetime::step) return false;
  // An intrinsic's rows are read in groups, which no copy could transpose cheaply.
  const bool copies_runs = p_.tile_registers > 0 && operand.strides[p_.grouped_axis] == 1;
  return (p_.instruction_rows == 0 || is_constant(read) || copies_runs) &&
         !operand.uses(t.vector_axis) && t.row_axis >= 0 && operand.dimension_of(t.row_axis) >= 0 &&
         sliced >= 0 && operand.dimension_of(sliced) >= 0;
}

Packing TilingModel::packing_of(const Tiling& t, size_t read) const {
  const bool as_vectors = can_pack(t, read);
  if (!as_vectors && !can_pack_rows(t, read)) return Packing::none;
  if (is_constant(read)) return !panels_ || panel_of(read) ? Packing::ahead : Packing::none;
  if (lifetimes_[read] == Lifetime::slice) return Packing::slice;
  if (as_vectors && p_.tile_registers > 0 && t.packing == 0) return Packing::slice;
  if (as_vectors) return static_cast<Packing>(t.packing);
  return t.pack_rows != 0 ? Packing::slice : Packing::none;
}

bool TilingModel::needs_transpose(const Tiling& t) const {
  return is_spatial(t.vector_axis) && p_.extents[t.vector_axis] > 1 &&
         p_.write.strides[t.vector_axis] != 1;
}

bool TilingModel::is_streamed(const Tiling& t, const Operand& read) const {
  return read.uses(t.vector_axis) && is_constant(&read - p_.reads.data()) && !p_.is_contraction() &&
         read.footprint(p_.extents) >= 4 * real(target_.l2_bytes);
}

bool TilingModel::is_prefetched(size_t read) const {
  return is_constant(read) && p_.is_contraction() &&
         p_.reads[read].footprint(p_.extents) >= kLeastPrefetched;
}

PerAxis TilingModel::task_extents(const Tiling& t) const {
  PerAxis task = p_.extents;
  const int64_t deep = depth_axis(t);
  for (int64_t axis = 0; is_spatial(axis); ++axis) {
    int64_t extent = axis == deep ? t.depth : 1;
    if (axis == t.vector_axis) extent = t.vector_tiles * t.vectors * lanes(t);
    if (axis == t.row_axis) extent = t.row_tiles * t.rows;
    task[axis] = std::min(task[axis], extent);
  }
  return task;
}

std::vector<int64_t> TilingModel::task_order(const Tiling& t) const {
  // Threads take neighbouring tasks, so they share out the first axis. The less that it leaves
  // undivided, the less each has to fetch of what the others fetch too.
  std::vector<int64_t> axes(p_.rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(
      axes, {}, [&](int64_t axis) { return undivided_[axis] * (t.swap_tasks != 0 ? -1 : 1); });
  return axes;
}

double TilingModel::task_count(const Tiling& t) const {
  const PerAxis task = task_extents(t);
  double count = 1;
  for (size_t axis = 0; axis < p_.rank; ++axis)
    count *= real(ceil_div(p_.extents[axis], task[axis]));
  return count;
}

}  // namespace tw
