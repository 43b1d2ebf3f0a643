#include "rules/gpu/tile_model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "lower/gpu/limits.h"
#include "rules/gpu/rates.h"
#include "rules/gpu/steps.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

constexpr double kSectorBytes = 32;
constexpr int64_t kMostThreads = 512;
constexpr double kMostRegisters = 220;
constexpr double kAddressRegisters = 24;
// A larger tile of one thread leaves the compiler no registers to load ahead.
constexpr double kMostResults = 64;
constexpr double kMostMatrixResults = 128;
// A reduction axis this short is a window, and is taken whole if at all.
constexpr int64_t kLongestWindow = 8;
constexpr int64_t kShortestPart = 64;
// The addresses of more fetches than this crowd a thread's registers.
constexpr double kMostFetches = 36;

constexpr double kUnfit = std::numeric_limits<double>::infinity();

bool is_contiguous_along(const Operand& read, size_t axis) { return read.strides[axis] == 1; }

}  // namespace

int64_t MatrixUse::extent_along(size_t axis) const {
  const size_t own = std::ranges::find(axes, axis) - axes.begin();
  return own < axes.size() ? intrinsic->extent(own) : 1;
}

TileModel::TileModel(const Profile& profile, const Gpu& gpu, std::vector<bool> staged,
                     std::optional<MatrixUse> matrix)
    : p_(profile), gpu_(gpu), staged_(std::move(staged)), matrix_(std::move(matrix)) {}

size_t TileModel::longest_axis() const {
  return std::ranges::max_element(p_.extents | std::views::drop(p_.rank)) - p_.extents.begin();
}

size_t TileModel::column_axis() const {
  size_t axis = p_.rank - 1;
  while (axis > 0 && p_.extents[axis] == 1) --axis;
  return axis;
}

int64_t TileModel::threads(const Tile& tile) const {
  return static_cast<int64_t>(volume(tile.workers)) * (matrix_ ? matrix_->lanes() : 1);
}

double TileModel::held_bytes(const Tile& tile) const {
  // Only a pipeline ends with a barrier, behind which its memory is free.
  const PerAxis block = extents(tile);
  const bool repeats = p_.points() > p_.elements() * volume(std::span(block).subspan(p_.rank));
  return tile.stages > 1 && repeats ? 0 : slice(tile, block).shared_bytes;
}

int64_t TileModel::run(const Tile& tile, size_t axis) const {
  bool pays = false;
  for (const Operand& read : p_.reads) {
    if (!read.uses(axis)) continue;
    const auto is_window = [&](const Operand::Dimension& d) {
      return d.steps[axis] != 0 &&
             any_of(std::span(d.steps).subspan(p_.rank), [](double step) { return step != 0; });
    };
    pays = pays || is_contiguous_along(read, axis) || any_of(read.dimensions, is_window);
  }
  const int64_t items = tile.items[axis];
  if (!pays) return 1;
  return items % p_.lanes == 0 ? p_.lanes : items;
}

PerAxis TileModel::extents(const Tile& tile) const {
  PerAxis block(p_.extents.size(), 1);
  for (size_t axis = 0; axis < p_.rank; ++axis) block[axis] = tile.workers[axis] * tile.items[axis];
  const auto extent = [&](size_t axis) {
    return tile.parts > 1 && axis == longest_axis() ? p_.extents[axis] / tile.parts
                                                    : p_.extents[axis];
  };
  int64_t terms = 1;
  const auto set = [&](size_t axis, int64_t length) {
    terms = terms / block[axis] * length;
    block[axis] = length;
  };
  if (matrix_) {
    const size_t axis = matrix_->axes.back();
    const int64_t step = matrix_->extent_along(axis);
    // A warpgroup's tiles must be whole.
    const int64_t most = has_warpgroups() ? power_of_two_above(real(extent(axis) + 1)) / 2
                                          : power_of_two_above(real(extent(axis)));
    block[axis] = std::clamp(tile.depth, step, std::max(most, step));
    return block;
  }
  // First what makes whole sectors, then windows, which reuse what they fetch, and then the rest.
  for (size_t axis = block.size(); axis-- > p_.rank;) {
    if (any_of(p_.reads, [&](const Operand& read) { return is_contiguous_along(read, axis); }) &&
        terms <= kLongestWindow)
      set(axis, std::min(extent(axis), kLongestWindow));
  }
  for (size_t axis = block.size(); axis-- > p_.rank;) {
    if (block[axis] == 1 && extent(axis) <= kLongestWindow && terms * extent(axis) <= tile.depth)
      set(axis, extent(axis));
  }
  for (size_t axis = block.size(); axis-- > p_.rank;) {
    while (block[axis] < extent(axis) && 2 * terms <= tile.depth)
      set(axis, std::min(2 * block[axis], extent(axis)));
  }
  return block;
}

void TileModel::add_reads(const Tile& tile, const PerAxis& block, const Operand& read,
                          Slice& slice) const {
  const double size = size_of(read.buffer->dtype);
  double elements = 1;  // That one worker reads of the slice.
  double across = 1;    // The same, for one term.
  double adjacent = 1;
  for (const Operand::Dimension& dimension : read.dimensions) {
    double span = 1;
    double points = 1;
    double groups = 1;
    for (size_t axis = 0; axis < block.size(); ++axis) {
      if (dimension.steps[axis] == 0) continue;
      const int64_t length = axis >= p_.rank ? block[axis]
                             : matrix_       ? tile.items[axis]
                                             : run(tile, axis);
      span += dimension.steps[axis] * real(length - 1);
      points *= real(length);
      if (axis >= p_.rank) continue;
      groups *= real(tile.items[axis] / length);
      across *= real(tile.items[axis]);
    }
    elements *= groups * std::min(span, points);
    const bool continues = dimension.extent == 1 ||
                           (&dimension != read.dimensions.data() && span == real(dimension.extent));
    adjacent = span > points ? 1 : span * (continues ? adjacent : 1);
  }
  if (has_warpgroups()) {
    // It reads the second operand again for each 64 rows. Each of its four warps has a share.
    const size_t rows = matrix_->axes[0];
    const int64_t uses = read.uses(rows) ? 1 : tile.items[rows] / matrix_->extent_along(rows);
    slice.wavefronts += elements * real(uses) * size / kSharedBytesPerCycle / 4;
    return;
  }
  if (matrix_) {
    // Only 16-bit elements can be transposed as they are loaded.
    const bool is_slow = size == 1 && !is_contiguous_along(read, matrix_->axes.back());
    slice.loads += elements * size / (is_slow ? 16 : 512);
    slice.wavefronts += elements * size / (is_slow ? 32 : kSharedBytesPerCycle);
    slice.registers += across / 3;
    return;
  }
  const double width =
      std::clamp(real(power_of_two_above(adjacent + 1) / 2) * size, size, real(kGpuVectorBytes));
  slice.loads += elements * (size / width + read.decoding);
  // Threads that share addresses get a 16-byte load in two cycles.
  slice.wavefronts += elements * size / width * std::max(width / 8, 1.0);
  const bool loads_terms = any_of(axes_between(p_.rank, block.size()),
                                  [&](size_t axis) { return is_contiguous_along(read, axis); });
  slice.registers += across * std::max(size / 4, 1.0) * (loads_terms ? 3 : 2);
}

bool TileModel::is_padded(const Tile& tile, const Operand& read, size_t dimension) const {
  if (matrix_ || dimension + 1 == read.dimensions.size()) return false;
  for (size_t axis = 0; axis < p_.rank; ++axis) {
    if (tile.workers[axis] > 1 && read.dimensions[dimension].steps[axis] != 0) return true;
  }
  return false;
}

void TileModel::add_fetch(const Tile& tile, const PerAxis& block, size_t index,
                          Slice& slice) const {
  const Operand& read = p_.reads[index];
  const double size = read.bytes;
  double bytes = size;
  double stored = size;
  double run = size;  // Contiguous bytes.
  bool is_whole = true;
  bool is_aligned = false;
  for (size_t d = read.dimensions.size(); d-- > 0;) {
    const Operand::Dimension& dimension = read.dimensions[d];
    const double width = std::ceil(dimension.width(block));
    if (is_padded(tile, read, d))
      stored += std::fmod(3 * kGpuVectorBytes - std::fmod(stored, 2 * kGpuVectorBytes),
                          2 * kGpuVectorBytes);
    if (bytes == size && is_whole) {
      const bool is_shifted = std::ranges::count(dimension.steps, 1) > 1;
      is_aligned = !is_shifted && std::fmod(width * size, kGpuVectorBytes) == 0 &&
                   dimension.extent * read.bytes % kGpuVectorBytes == 0;
    }
    bytes *= width;
    stored *= width;
    if (is_whole) run *= width;
    is_whole = is_whole && width == real(dimension.extent) && dimension.bare_axis >= 0;
  }
  slice.fetched_bytes +=
      bytes * (is_aligned ? std::max(kSectorBytes / run, 1.0) + 8 / run : 1 + kSectorBytes / run);
  if (!staged_[index]) return;
  const double steps = bytes / (is_aligned ? kGpuVectorBytes : size) / real(threads(tile));
  const double fetches = std::ceil(steps);
  // The last step of a fetch takes its whole room, though some threads sit it out.
  slice.shared_bytes += stored * fetches / steps + kSharedBytesPerCycle;
  slice.fetches += fetches;
  const bool is_direct = gpu_.has_tensor_cores() && (is_aligned || size >= 4);
  const double held = is_aligned ? 4 : 1;
  slice.registers += fetches * (1.5 + (is_direct || tile.stages == 1 ? 0 : held));
}

TileModel::Slice TileModel::slice(const Tile& tile, const PerAxis& block) const {
  Slice slice;
  for (size_t i = 0; i < p_.reads.size(); ++i) {
    add_reads(tile, block, p_.reads[i], slice);
    add_fetch(tile, block, i, slice);
  }
  return slice;
}

double TileModel::cycles(const Tile& tile) const {
  const double count = real(threads(tile));
  const double words = std::max(size_of(p_.write.buffer->dtype) / 4, 1);
  const double results = volume(tile.items) / real(matrix_ ? matrix_->lanes() : 1);
  if (count > real(std::min(most_threads(gpu_), kMostThreads)) ||
      results > (matrix_ ? kMostMatrixResults : kMostResults))
    return kUnfit;
  const PerAxis block = extents(tile);
  const Slice each = slice(tile, block);
  const double shared_bytes = each.shared_bytes * real(tile.stages);
  const double registers = results * words + each.registers + kAddressRegisters;
  if (shared_bytes > usable_shared_bytes(gpu_)) return kUnfit;
  const bool may_spill = registers > kMostRegisters ||
                         1.25 * registers * count > real(gpu_.multiprocessor_registers) ||
                         each.fetches > kMostFetches;

  double blocks = real(tile.parts);
  double slices = 1 / real(tile.parts);
  for (size_t axis = 0; axis < block.size(); ++axis)
    (axis < p_.rank ? blocks : slices) *= real(ceil_div(p_.extents[axis], block[axis]));
  const double warps = std::ceil(count / gpu_.warp_size);
  const double work = volume(tile.items) * volume(std::span(block).subspan(p_.rank));
  const double matrices =
      matrix_ ? work / volume(mapped(matrix_->axes,
                                     [&](size_t axis) { return matrix_->extent_along(axis); }))
              : 0;
  const double arithmetic = has_warpgroups() ? 0
                            : matrix_        ? matrices
                                             : work * std::max(p_.combining(), 1.0) * words;
  const double issued = arithmetic + each.loads + 3 * each.fetches + 16;
  const double busy = std::max(
      issued, matrices * (has_warpgroups() ? kWarpgroupMatrixCycles : kMatrixCycles) * kSchedulers);

  const double each_has = std::ceil(blocks / gpu_.multiprocessors);
  const double resident = std::clamp(
      std::floor(
          std::min({real(gpu_.multiprocessor_registers) / (registers * warps * gpu_.warp_size),
                    real(gpu_.multiprocessor_shared_bytes) / (shared_bytes + 1024),
                    real(gpu_.multiprocessor_threads) / count})),
      1.0, std::min(each_has, 32.0));
  const double throughput =
      overlapped({warps * busy / kSchedulers,
                  warps * each.wavefronts + each.shared_bytes / kSharedBytesPerCycle,
                  each.fetched_bytes / kCacheBytesPerCycle});
  // One block alone, whose warps wait for their own results, for one another and for memory.
  const bool runs_on = has_warpgroups() && tile.stages >= kLeastDepthToRunOn;
  const double working = runs_on
                             ? throughput
                             : std::max(throughput, 1.3 * busy) +
                                   kBarrierCycles * (tile.stages == 1 || has_warpgroups() ? 2 : 1);
  const double alone = tile.stages == 1
                           ? working + kMemoryLatency
                           : std::max(working, (kMemoryLatency + working / 4) /
                                                   real(tile.stages - (runs_on ? 2 : 1)));

  const size_t column = column_axis();
  const double stored = volume(std::span(block).first(p_.rank)) * size_of(p_.write.buffer->dtype);
  const double row_bytes =
      real(matrix_ ? tile.items[column] : tile.workers[column] * run(tile, column)) *
      size_of(p_.write.buffer->dtype);
  const double storing = stored * std::max(kSectorBytes / row_bytes, 1.0) / kCacheBytesPerCycle;
  const double running =
      overlapped({each_has * (slices * throughput + storing),
                  std::ceil(each_has / resident) * (slices * alone + kMemoryLatency + storing)});
  double touched = p_.write.footprint(p_.extents) * real(2 * tile.parts - 1);
  for (const Operand& read : p_.reads) touched += read.footprint(p_.extents);
  const double total = overlapped({running, touched / kMemoryBytesPerCycle / gpu_.multiprocessors});
  return (total + kLaunchCycles * (tile.parts > 1 ? 2 : 1)) * (may_spill ? 8 : 1);
}

std::vector<std::array<int64_t, 2>> TileModel::shapes(size_t axis) const {
  const int64_t extent = p_.extents[axis];
  std::vector<std::array<int64_t, 2>> all;
  if (matrix_) {
    const int64_t least = matrix_->extent_along(axis);
    if (least == 1) return {{1, 1}};
    // A warpgroup's tiles must be whole, in rows of at least 32 bytes.
    const int64_t most =
        has_warpgroups() ? extent : std::max(power_of_two_above(real(extent)), least);
    for (const int64_t items :
         has_warpgroups()
             ? powers_of_two(std::max<int64_t>(least, 16), std::min<int64_t>(most, 256))
             : powers_of_two(least, std::min<int64_t>(most, 64))) {
      for (const int64_t workers : powers_of_two(1, std::min<int64_t>(most / items, 8)))
        all.push_back({workers, items});
    }
    return all;
  }
  const bool is_reused = any_of(p_.reads, [&](const Operand& read) { return !read.uses(axis); });
  std::vector<int64_t> counts = powers_of_two(1, is_reused ? std::min<int64_t>(extent, 8) : 1);
  for (const int64_t odd : {3, 5, 6, 7}) {
    if (is_reused && extent % odd == 0 && extent <= 32 * odd) counts.push_back(odd);
  }
  for (const int64_t items : counts) {
    const int64_t needed = ceil_div(extent, items);
    std::vector<int64_t> sizes = powers_of_two(1, std::min<int64_t>(needed, 64));
    for (const int64_t pieces : {1, 2, 4}) {
      if (needed <= 32 * pieces) add_once(sizes, ceil_div(needed, pieces));
    }
    for (const int64_t workers : sizes) all.push_back({workers, items});
  }
  return all;
}

std::vector<PricedTile> TileModel::with_other_slices(Tile tile) const {
  std::vector<PricedTile> all;
  PerAxis last;
  for (const int64_t depth : {4, 8, 16, 32, 64, 128}) {
    // Rows of a cache line are all that fragments gain from.
    if (matrix_ && real(depth * p_.reads[0].bytes) > kSharedBytesPerCycle) break;
    tile.depth = depth;
    if (std::exchange(last, extents(tile)) == extents(tile)) continue;
    for (tile.stages = 1; tile.stages <= (has_warpgroups()          ? 6
                                          : gpu_.has_tensor_cores() ? 4
                                                                    : 2);
         ++tile.stages) {
      if (const double price = cycles(tile); price < kUnfit) all.push_back({tile, price});
    }
  }
  std::ranges::stable_sort(all, {}, &PricedTile::cycles);
  return all;
}

void TileModel::descend(Tile best, std::vector<PricedTile>& met) const {
  double least = kUnfit;
  const auto consider = [&](const Tile& tile) {
    const double price = cycles(tile);
    if (price < 2.5 * least) met.push_back({tile, price});
    if (price < least) std::tie(best, least) = std::pair(tile, price);
  };
  // Two axes move together, as what one gives up in threads or registers the other takes.
  const auto try_pair = [&](size_t a, size_t b) {
    Tile tile = best;
    const auto others = shapes(b);
    for (const auto& [workers, items] : shapes(a)) {
      for (const auto& other : others) {
        std::tie(tile.workers[a], tile.items[a], tile.workers[b], tile.items[b]) =
            std::tuple(workers, items, other[0], other[1]);
        consider(tile);
      }
    }
  };
  const auto axes = matrix_ ? std::vector(matrix_->axes.begin(), matrix_->axes.end() - 1)
                            : p_.long_axes(axes_between(0, p_.rank));
  for (int round = 0; round < 2; ++round) {
    for (size_t b = axes.size(); b-- > 0;) {
      for (size_t a = 0; a < b; ++a) try_pair(axes[a], axes[b]);
    }
    for (const PricedTile& priced : with_other_slices(best)) consider(priced.tile);
  }
}

std::vector<PricedTile> TileModel::candidates(bool may_part) const {
  Tile start = {PerAxis(p_.rank, 1), PerAxis(p_.rank, 1), 32, gpu_.has_tensor_cores() ? 3 : 2};
  for (size_t axis = 0; matrix_ && axis < p_.rank; ++axis)
    start.items[axis] = shapes(axis).at(0)[1];
  if (has_warpgroups()) std::tie(start.depth, start.stages) = std::pair(64, 4);
  if (!matrix_) start.depth = 16;
  std::vector<PricedTile> met;
  descend(start, met);
  const int64_t longest = p_.extents[longest_axis()];
  const double terms = p_.points() / p_.elements();
  // Parts are for results too few to give each multiprocessor a large tile.
  for (start.parts = 2;
       may_part && real(start.parts) * p_.elements() <= 128.0 * 128 * 2 * gpu_.multiprocessors &&
       terms >= real(start.parts * kShortestPart) &&
       longest % (start.parts * (matrix_ ? 32 : 4)) == 0;
       start.parts *= start.parts < 8 ? 2 : 4) {
    descend(start, met);
  }
  std::ranges::stable_sort(met, {}, &PricedTile::cycles);
  return met;
}

}  // namespace tw::gpu
