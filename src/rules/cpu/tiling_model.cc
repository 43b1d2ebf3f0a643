#include "rules/cpu/tiling_model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>
#include <span>

#include "rules/cpu/executed_work.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/tasks.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// A working set starts to lose lines at the first share of a cache, and keeps none past the last.
constexpr std::array kUsable = {0.5, 0.8, 1.1};
// Cycles for each element that is copied, in order and transposed.
constexpr double kCopyCycles = 0.16;
constexpr double kTransposeCycles = 0.45;
// The hardware follows this many streams, and needs runs of about this many bytes to get ahead.
constexpr int64_t kStreams = 16;
constexpr double kShortRun = 192;
// Weights of fewer bytes take too little time to come for a prefetch to pay.
constexpr double kLeastPrefetched = 96 << 10;
// Bytes that a tile has to wait for come at this share of the rate from beyond the second cache.
constexpr double kAwaitedShare = 0.5;
// With this many threads, their prefetches take all that memory can give.
constexpr double kThreadsThatFillMemory = 32;
// Instructions that wait for their operands at one time.
constexpr double kInstructionWindow = 64;
// A contraction of at most the first many terms leaves no loop to enter. Beyond the second, its
// time is that of the loop.
constexpr double kUnrolledTerms = 4;
constexpr double kLoopedTerms = 16;

// Cycles until a product on tile registers can be added to again.
constexpr double kTileLatency = 52;

/// Loads and shuffles for one vector at that stride.
double vector_load_cost(int64_t stride, int64_t lanes) {
  if (stride == 1 || lanes == 1) return 1;
  return std::abs(stride) <= kShuffledStride ? 2.0 * real(std::abs(stride)) : 2.0 * real(lanes);
}

/// How much of a tile of an operand lies in one piece of memory.
double contiguous_bytes(const Operand& operand, const PerAxis& tile) {
  double bytes = operand.bytes;
  for (const Operand::Dimension& dimension : std::views::reverse(operand.dimensions)) {
    if (dimension.is_gathered) break;
    const double width = dimension.width(tile);
    bytes *= width;
    if (width < real(dimension.extent)) break;
  }
  return bytes;
}

/// For each element of a copy that makes `axis` the innermost.
double copy_cycles(const Profile& p, const Operand& operand, int64_t axis) {
  if (operand.strides[axis] == 1) return kCopyCycles;
  // A transpose takes whole squares of vectors, however few of their lanes hold anything.
  double cycles = kTransposeCycles * std::max(operand.bytes / 4, 1);
  for (const int64_t side : {p.extents[axis], operand.dimensions.back().extent}) {
    if (side > kShuffledStride && side < 2 * p.lanes)
      cycles *= real(round_up(side, p.lanes)) / real(side);
  }
  return cycles;
}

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

bool TilingModel::interleaves(const Tiling& t) const {
  if (p_.instruction_rows > 0) return false;
  // The panels of a constant may be narrower than the tile.
  for (size_t read = 0; read < p_.reads.size(); ++read) {
    if (is_constant(read) && can_pack(t, read)) return false;
  }
  const bool is_tested = any_of(p_.reads, [&](const Operand& read) {
    return read.is_folded && read.is_gathered() && read.strides[t.vector_axis] == 1;
  });
  return t.vectors * lanes(t) <= (is_tested ? 64 : p_.combining() >= kLongFormula ? 32 : 0);
}

bool TilingModel::shares_too_much(const Tiling& t, size_t axis) const {
  if (t.row_axis < 0 || !p_.is_contraction() || p_.extents[axis] == 1 || t.vectors == 1 ||
      registers(t) + 2 <= target_.vector_registers) {
    return false;
  }
  return any_of(p_.reads, [&](const Operand& read) {
    return any_of(read.dimensions, [&](const Operand::Dimension& dimension) {
      return dimension.steps[t.row_axis] != 0 && dimension.steps[axis] != 0;
    });
  });
}

bool TilingModel::suits_intrinsic(const Tiling& t) const {
  if (p_.instruction_rows == 0) return true;
  if (!is_spatial(t.vector_axis) || t.rows % p_.instruction_rows != 0) return false;
  // In a matrix instruction, one operand gives the rows and the other the columns.
  return p_.instruction_rows == 1 || all_of(p_.reads, [&](const Operand& read) {
           return !p_.is_reduced(read) || !read.uses(t.vector_axis) || !read.uses(t.row_axis);
         });
}

// A tile may read several panels side by side, or a part of one.
bool TilingModel::suits_packing(const Tiling& t) const {
  for (size_t read = 0; read < p_.reads.size(); ++read) {
    const auto panel = panel_of(read);
    const bool as_vectors = can_pack(t, read);
    if (lifetimes_[read] == Lifetime::slice && !as_vectors) return false;
    if (!panel) {
      // Packed for this tile, a constant would be of no use at sizes that leave its lanes empty.
      const bool may_be_short = is_open(p_, t.vector_axis) && p_.shortest[t.vector_axis] < p_.lanes;
      if (!panels_ && is_constant(read) && p_.is_reduced(p_.reads[read]) && p_.is_contraction() &&
          may_be_short) {
        return false;
      }
      continue;
    }
    if (!as_vectors && !can_pack_rows(t, read)) return false;
    const int64_t width = as_vectors ? t.vectors * lanes(t) : t.rows;
    const int dimension = p_.reads[read].dimension_of(as_vectors ? t.vector_axis : t.row_axis);
    if (std::cmp_not_equal(dimension, panel->dimension) ||
        (as_vectors && panel->width % lanes(t) != 0) ||
        (width % panel->width != 0 && panel->width % width != 0)) {
      return false;
    }
  }
  return true;
}

double TilingModel::registers(const Tiling& t) const {
  double count = real(t.rows * t.vectors) + (p_.combining() > 1 ? 1 : 0);
  bool decodes_for_rows = false;
  for (const Operand& read : p_.reads) {
    const bool kept = read.uses(t.vector_axis) && t.rows > 1 && !read.uses(t.row_axis);
    // A load that is used once can be the operand of its instruction.
    count += kept ? real(t.vectors * std::max<int64_t>(p_.instruction_rows, 1))
                  : (read.uses(t.vector_axis) ? 0.5 : 1);
    // Decoding by several steps has constants and parts to hold.
    count += std::clamp(read.decoding - 1, 0.0, 4.0);
    decodes_for_rows = decodes_for_rows || (kept && read.decoding > 4);
  }
  // Those parts are done with before the rows need any register.
  if (decodes_for_rows && p_.instruction_rows == 0 && p_.combining() < kLongFormula) return count;
  // With one vector to a row, the loads of the next step are moved up among those of this one.
  const bool loops = p_.points() > kLoopedTerms * p_.elements();
  if (loops && t.vectors == 1 && is_spatial(t.vector_axis) && p_.instruction_rows == 0) count += 2;
  // A long formula needs registers of its own.
  return p_.instruction_rows > 0 ? count : count + std::min(p_.operations / 4, 4.0) - 0.25;
}

// In a small window, one row's later taps are the next row's earlier ones.
double TilingModel::distinct_rows(const Operand& read, int64_t row_axis, int64_t rows) const {
  if (!is_small_window_) return real(rows);
  for (const Operand::Dimension& dimension : read.dimensions) {
    for (size_t tap = p_.rank; dimension.steps[row_axis] != 0 && tap < p_.extents.size(); ++tap) {
      if (dimension.steps[tap] != 1) continue;
      const double taps = real(p_.extents[tap]);
      return std::min(real(rows), (dimension.steps[row_axis] * real(rows - 1) + taps) / taps);
    }
  }
  return real(rows);
}

double TilingModel::shared_by_rows(const Tiling& t) const {
  if (t.row_axis < 0) return 0;
  double shared = p_.invariant[t.row_axis];
  for (const Operand& read : p_.reads) shared -= read.uses(t.row_axis) ? 0 : read.decoding;
  return std::max(std::min(shared, p_.combining() - 1), 0.0);
}

// A few steps fill the first cache, so the operands are taken to come from the second.
double TilingModel::tile_step_cycles(const Tiling& t, int64_t rows, int64_t vectors) const {
  const int64_t height = round_up(rows, p_.instruction_rows);
  double fetching = 0;
  double copying = 0;
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    const Operand& read = p_.reads[i];
    const bool gives_columns = read.uses(t.vector_axis);
    const double bytes = real((gives_columns ? vectors * p_.lanes : height) * read.bytes);
    fetching += bytes / target_.rates.near_bandwidth;
    if (packing_of(t, i) != Packing::none) continue;
    const bool has_adjacent_terms = read.strides[p_.grouped_axis] == 1;
    if (gives_columns) {
      // Columns whose groups cannot be brought side by side are gathered.
      if (read.strides[t.vector_axis] != 1 || has_adjacent_terms) copying += bytes;
      continue;
    }
    // The rows of a tile may outnumber the ways of one set of the cache.
    const int64_t pitch = std::abs(read.strides[t.row_axis]) * read.bytes;
    if (pitch > 0 && pitch % 4096 == 0) copying += real(height);
    // One that hangs over the end of its tensor is copied.
    const double reach = real(pitch * height) / read.footprint(p_.extents);
    if (height > rows) copying += 2 * real(p_.instruction_rows) * std::min(reach, 1.0);
  }
  const double multiplying = real(height * vectors) * p_.operations / target_.fma_units;
  return std::max({multiplying, fetching, kTileLatency}) + copying;
}

double TilingModel::step_cycles(const Tiling& t, int64_t rows, int64_t vectors) const {
  if (p_.tile_registers > 0) return tile_step_cycles(t, rows, vectors);
  double loads = 0;
  const double shared = shared_by_rows(t);
  double operations = ((p_.combining() - shared) * real(rows) + shared) * real(vectors);
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    const Operand& read = p_.reads[i];
    double count =
        t.row_axis >= 0 && read.uses(t.row_axis) ? distinct_rows(read, t.row_axis, rows) : 1;
    // The subscript of each gathered row is checked and scaled.
    if (read.is_gathered() && read.strides[t.vector_axis] == 1) loads += 2 * count;
    operations += read.decoding * count * real(read.uses(t.vector_axis) ? vectors : 1);
    if (read.uses(t.vector_axis) && !p_.is_reduced(read)) {
      // It is brought together once, before the terms.
      count *= real(vectors);
    } else if (read.uses(t.vector_axis)) {
      const bool packed = packing_of(t, i) != Packing::none;
      // Each lane that is loaded alone is also inserted.
      if (!packed && std::abs(read.strides[t.vector_axis]) > kShuffledStride)
        operations += count * real(vectors * lanes(t));
      count *= real(vectors) * vector_load_cost(packed ? 1 : read.strides[t.vector_axis], lanes(t));
      // A window that slides along the lanes straddles cache lines.
      if (!packed && read.dimension_of(t.vector_axis) < 0)
        count *= 1 + real(lanes(t) * read.bytes) / real(target_.cache_line);
    }
    // So many distant rows outnumber the address registers, and the ways of a cache.
    if (t.row_axis >= 0 && std::abs(read.strides[t.row_axis]) > 64 && rows > 8) {
      const bool share_sets =
          read.strides[t.row_axis] * read.bytes % 2048 == 0 && packing_of(t, i) == Packing::none;
      count *= share_sets ? 6 : 1.5;
    }
    loads += count;
  }

  // The instructions of a long term mostly wait for one another.
  if (p_.combining() >= kLongFormula && (vectors == 1 || !interleaves(t))) operations *= 1.3;
  // A wide vector is computed as the next power of two.
  if (interleaves(t))
    operations *=
        real(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(vectors)))) / real(vectors);
  // The processor starts on the next tiles while the short chains of this one finish.
  const double tile = (operations + loads) * p_.points() / p_.elements();
  const double in_flight = p_.is_contraction() ? std::max(kInstructionWindow / tile, 1.0) : 1;
  const double limit =
      std::max({operations / target_.fma_units, loads / target_.load_units,
                target_.fma_latency / in_flight, (operations + loads + 1) / kIssueWidth});
  // Nothing overlaps perfectly, and least of all with few accumulators to spare.
  const double slack = operations / target_.fma_units / target_.fma_latency;
  return limit + 0.04 * loads + (slack > 0.9 ? 0.25 / slack / slack : 0);
}

double TilingModel::arithmetic_cycles(const Tiling& t, double slices) const {
  const int64_t height = t.row_axis >= 0 ? p_.extents[t.row_axis] : 1;
  const int64_t width = ceil_div(p_.extents[t.vector_axis], lanes(t));
  const bool spatial = is_spatial(t.vector_axis);
  // Each of these steps is taken once for each point of the other axes.
  const double others = p_.points() / real(height) / real(p_.extents[t.vector_axis]);
  const double outputs =
      p_.elements() / real(height) / (spatial ? real(p_.extents[t.vector_axis]) : 1);
  // The sizes of the whole tiles along an axis and of the last one, each with its count.
  using Cuts = std::array<std::pair<int64_t, double>, 2>;
  const auto cuts = [&](int64_t axis, int64_t extent, int64_t tile, int64_t unit) -> Cuts {
    if (axis >= 0 && is_open(p_, axis)) return {{{tile, mean_tiles(p_, axis, tile * unit)}}};
    return {{{tile, real(extent / tile)}, {extent % tile, 1}}};
  };
  const double entry =
      p_.is_contraction() && p_.points() <= kUnrolledTerms * p_.elements() ? 2 : 10;
  double cycles = 0;
  for (const auto& [rows, row_count] : cuts(t.row_axis, height, t.rows, 1)) {
    if (rows == 0) continue;
    if (!spatial) cycles += outputs * row_count * (14 + real(rows) * (5 + real(t.vectors)));
    for (const auto& [vectors, count] : cuts(t.vector_axis, width, t.vectors, lanes(t))) {
      if (vectors == 0) continue;
      const double tiles = row_count * count;
      cycles += tiles * others * step_cycles(t, rows, vectors);
      // Tile registers are first stored to the stack.
      if (p_.tile_registers > 0)
        cycles += tiles * outputs * slices * (kTileLatency + real(rows * vectors));
      if (spatial)
        cycles += tiles * outputs * slices * (entry + real(rows * vectors) * (slices > 1 ? 2 : 1));
    }
  }
  return cycles + (needs_transpose(t) ? p_.elements() * kTransposeCycles : 0);
}

double TilingModel::packing_cycles(const Tiling& t, size_t read) const {
  if (is_constant(read) || packing_of(t, read) == Packing::none) return 0;
  const Operand& operand = p_.reads[read];
  const bool gives_vectors = operand.uses(t.vector_axis);
  double rate =
      copy_cycles(p_, operand, gives_vectors ? t.vector_axis : t.row_axis) / operand.bytes;
  // For tile registers, an element is a whole step's terms, which are moved four bytes at a time.
  if (p_.tile_registers > 0)
    rate =
        (gives_vectors && operand.strides[t.vector_axis] != 1 ? kTransposeCycles : kCopyCycles) / 4;
  if (packing_of(t, read) == Packing::slice)
    return operand.region(task_extents(t)) * task_count(t) * rate;
  const double bytes = operand.region(p_.extents);
  if (setting_.is_nested()) return bytes * rate / repeats(read);
  // It is written to a cache that the threads share, after a team of its own.
  return bytes * (rate + 2 / target_.rates.far_bandwidth) +
         target_.rates.team_cycles * target_.threads;
}

bool TilingModel::is_streamed(const Tiling& t, const Operand& read) const {
  return read.uses(t.vector_axis) && is_constant(&read - p_.reads.data()) && !p_.is_contraction() &&
         read.footprint(p_.extents) >= 4 * real(target_.l2_bytes);
}

bool TilingModel::is_prefetched(size_t read) const {
  return is_constant(read) && p_.is_contraction() &&
         p_.reads[read].footprint(p_.extents) >= kLeastPrefetched;
}

// What follows a panel's last slice is the next panel's first. A task that has several panels has
// used that already, and so has to wait for the first slices of the task after it.
double TilingModel::waiting_cycles(const Tiling& t, size_t read) const {
  const int64_t sliced = sliced_axis(t);
  const Operand& weights = p_.reads[read];
  if (!is_prefetched(read) || !weights.uses(t.vector_axis) || sliced < 0 ||
      t.slice >= p_.extents[sliced] || task_extents(t)[t.vector_axis] <= t.vectors * lanes(t))
    return 0;
  return weights.footprint(p_.extents) * real(t.slice) / real(p_.extents[sliced]) /
         (kAwaitedShare * target_.rates.far_bandwidth);
}

std::vector<std::pair<Tiling, double>> TilingModel::register_tiles() const {
  std::vector<std::pair<Tiling, double>> tiles;
  const auto consider = [&](Tiling t) {
    if (!suits_intrinsic(t)) return;
    // It could not be cut into a few streams of whole cache lines.
    const auto streams = [&](const Operand& read) { return is_streamed(t, read); };
    if (t.vectors > 6 && t.vectors % 2 != 0 && any_of(p_.reads, streams)) return;
    t.vector_tiles = t.row_tiles = t.depth = kMaxExtent / 1024;
    double best = std::numeric_limits<double>::infinity();
    for (const Packing packing : {Packing::none, Packing::slice}) {
      t.packing = static_cast<int64_t>(packing);
      if (p_.tile_registers > 0) t.pack_rows = t.packing;
      double cost = arithmetic_cycles(t, 1);
      for (size_t i = 0; i < p_.reads.size(); ++i) cost += packing_cycles(t, i) / repeats(i);
      best = std::min(best, cost);
    }
    // Of equals, the smaller code is better.
    tiles.emplace_back(t, best * (1 + 0.001 * real(t.rows * t.vectors)));
  };
  // With no operand to share, accumulators need only cover the latency.
  const bool shares_loads = p_.reads.size() > 1 && !is_small_window_;
  const auto most = [&](const Tiling& t) -> int64_t {
    // Where each accumulator has a long decoding or a gather of its own, that covers it.
    const bool decodes_alone = any_of(p_.reads, [&](const Operand& read) {
      if (!read.uses(t.vector_axis) || (t.row_axis >= 0 && !read.uses(t.row_axis))) return false;
      const bool is_packed = is_constant(&read - p_.reads.data());
      return read.decoding > 2 ||
             (!is_packed && std::abs(read.strides[t.vector_axis]) > kShuffledStride);
    });
    if (decodes_alone) return target_.fma_units * target_.fma_latency / 2;
    const int64_t covering = target_.fma_units * target_.fma_latency;
    return p_.is_contraction() ? target_.vector_registers : shares_loads ? 2 * covering : covering;
  };
  for (Tiling t; t.vector_axis < std::ssize(p_.extents); ++t.vector_axis) {
    const bool is_last =
        t.vector_axis + 1 ==
        (p_.instruction_rows > 0 ? static_cast<int64_t>(p_.rank) : std::ssize(p_.extents));
    if (p_.extents[t.vector_axis] == 1 && !is_last) continue;
    const int64_t width = std::min<int64_t>(ceil_div(p_.extents[t.vector_axis], lanes(t)), 12);
    for (t.row_axis = -1; t.row_axis < static_cast<int64_t>(p_.rank); ++t.row_axis) {
      if (t.row_axis == t.vector_axis) continue;
      if (p_.tile_registers > 0) {
        // Each accumulator has a register, and so has each operand of a step.
        const int64_t tall =
            t.row_axis < 0 ? 0 : ceil_div(p_.extents[t.row_axis], p_.instruction_rows);
        for (int64_t rows = 1; rows <= std::min(tall, p_.tile_registers); ++rows) {
          t.rows = rows * p_.instruction_rows;
          for (t.vectors = 1; t.vectors <= width; ++t.vectors) {
            if (rows * t.vectors + rows + t.vectors <= p_.tile_registers) consider(t);
          }
        }
        continue;
      }
      const int64_t height =
          t.row_axis < 0
              ? 1
              : std::min<int64_t>(std::max(p_.extents[t.row_axis], p_.instruction_rows), 14);
      for (t.rows = t.row_axis < 0 ? 1 : 2; t.rows <= height; ++t.rows) {
        for (t.vectors = 1; t.vectors <= width; ++t.vectors) {
          const int64_t count = t.rows * t.vectors;
          // Components that share their work gain more than they could lose by spilling.
          const bool has_all_components = p_.instruction_rows == 0 && t.rows == height &&
                                          t.vectors <= 2 && shared_by_rows(t) > 0 &&
                                          count < target_.vector_registers;
          if (count == std::max<int64_t>(p_.instruction_rows, 1) || has_all_components ||
              (count <= most(t) && registers(t) <= target_.vector_registers))
            consider(t);
        }
      }
    }
  }
  auto suitable = filtered(tiles, [&](const auto& tile) { return suits_packing(tile.first); });
  return suitable.empty() ? tiles : suitable;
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

// Widens a tile loop by loop, from the registers outward, while it fits the cache. Each operand is
// then fetched once for each trip of the loops that remain, bar the innermost ones that leave it
// be.
double TilingModel::traffic(const Tiling& t, double capacity, bool from_far) const {
  const PerAxis task = task_extents(t);
  const int64_t sliced = sliced_axis(t);
  PerAxis tile = p_.extents;
  std::fill_n(tile.begin(), p_.rank, 1);
  if (is_spatial(t.vector_axis))
    tile[t.vector_axis] = std::min(task[t.vector_axis], t.vectors * lanes(t));
  if (t.row_axis >= 0) tile[t.row_axis] = t.rows;
  if (sliced >= 0) tile[sliced] = t.slice;
  const PerAxis registers = tile;

  std::vector<std::pair<int64_t, int64_t>> loops;  // An axis and the extent that it grows to.
  const auto add = [&](int64_t axis, const PerAxis& extents) {
    if (axis >= 0) loops.emplace_back(axis, extents[axis]);
  };
  if (t.vectors_outside == 0) add(t.vector_axis, task);
  add(is_depth_inside(t) ? depth_axis(t) : t.row_axis, task);
  add(is_depth_inside(t) ? t.row_axis : depth_axis(t), task);
  add(t.vector_axis, task);
  add(sliced, task);
  const std::vector<int64_t> outer = task_order(t);
  for (const auto& axis : std::views::reverse(outer)) add(axis, p_.extents);

  // What is read where it lies comes in whole cache lines.
  const auto lines_of = [&](const Operand& operand, bool in_place) {
    const double used = in_place ? contiguous_bytes(operand, tile) / real(target_.cache_line) : 1;
    return operand.footprint(tile) / std::min(used, 1.0);
  };
  const bool writes_in_place = !needs_transpose(t);
  std::vector<Packing> packings(p_.reads.size());
  for (size_t i = 0; i < packings.size(); ++i) packings[i] = packing_of(t, i);
  const auto written = [&] { return lines_of(p_.write, writes_in_place); };
  const auto read_by = [&](size_t i) {
    return lines_of(p_.reads[i], packings[i] == Packing::none);
  };
  const auto working_set = [&] {
    double bytes = written();
    for (size_t i = 0; i < p_.reads.size(); ++i) bytes += read_by(i);
    return bytes;
  };
  // The second cache also has to hold the weights that are on their way.
  for (size_t i = 0; from_far && i < p_.reads.size(); ++i) {
    PerAxis stretch = tile;
    if (t.vectors_outside == 0) stretch[t.vector_axis] = task[t.vector_axis];
    if (is_prefetched(i)) capacity -= p_.reads[i].footprint(stretch);
  }
  const bool keeps_any = working_set() <= capacity;
  size_t level = 0;
  for (; keeps_any && level < loops.size(); ++level) {
    const auto [axis, extent] = loops[level];
    const int64_t before = std::exchange(tile[axis], std::max(tile[axis], extent));
    if (working_set() <= capacity) continue;
    tile[axis] = before;
    break;
  }
  // What fits whole stays there from call to call.
  if (level == loops.size() && keeps_any) return 0;

  const auto fetches = [&](const Operand& operand) {
    PerAxis reach = tile;
    double trips = 1;
    bool moved = !keeps_any;
    for (const auto& [axis, extent] : std::span(loops).subspan(level)) {
      if (extent <= reach[axis]) continue;
      if (moved || operand.uses(axis)) trips *= real(extent) / real(reach[axis]);
      reach[axis] = extent;
      moved = true;
    }
    return trips;
  };
  double bytes = 2 * written() * fetches(p_.write);
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    const Operand& read = p_.reads[i];
    double waste = 1;
    const bool scattered = sliced >= 0 && real(std::abs(read.strides[sliced])) > 2 * kShortRun;
    if (from_far && scattered && packings[i] != Packing::ahead) {
      const bool in_runs =
          (t.slice <= kStreams && !read.is_gathered()) || packings[i] == Packing::slice;
      waste += kShortRun / contiguous_bytes(read, in_runs ? task : registers);
    }
    bytes += read_by(i) * fetches(read) * waste;
  }
  return bytes;
}

double TilingModel::cycles(const Tiling& t) const {
  const int64_t sliced = sliced_axis(t);
  double work = arithmetic_cycles(t, sliced >= 0 ? real(ceil_div(p_.extents[sliced], t.slice)) : 1);
  double packing = 0;
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    packing += packing_cycles(t, i) + waiting_cycles(t, i);
    // Terms that are far apart share few sets of the first cache, and many pages.
    const Operand& read = p_.reads[i];
    const int64_t gap =
        sliced >= 0 && !read.is_gathered() ? std::abs(read.strides[sliced]) * read.bytes : 0;
    if (packing_of(t, i) == Packing::none && t.slice > kStreams && gap >= 2 * target_.cache_line &&
        gap * t.slice > target_.l1_bytes) {
      work *= gap * t.slice > target_.l2_bytes / 2 ? 1.4 : 1.08;
    }
  }
  double near = 0;
  double far = 0;
  for (const double share : kUsable) {
    near += traffic(t, share * real(target_.l1_bytes), false) / target_.rates.near_bandwidth /
            kUsable.size();
    far += traffic(t, share * real(target_.l2_bytes), true) / target_.rates.far_bandwidth /
           kUsable.size();
  }
  // Fetching mostly overlaps with arithmetic, the less so the further the data is.
  work = std::max({work, near, far}) + 0.08 * near + 0.2 * std::min(far, work) + packing +
         30 * task_count(t);
  return t.parallel != 0 ? shared_cycles(work, p_, task_extents(t), target_) : work;
}

}  // namespace tw
