// What the tiling model charges for instructions: those of the terms, and those that pack.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "rules/cpu/executed_work.h"
#include "rules/cpu/rules.h"
#include "rules/cpu/tiling_model.h"
#include "support/integers.h"

namespace tw {
namespace {

// Cycles for each element that is copied, in order and transposed.
constexpr double kCopyCycles = 0.16;
constexpr double kTransposeCycles = 0.45;
// Instructions that wait for their operands at one time.
constexpr double kInstructionWindow = 64;
// A contraction of at most this many terms leaves no loop to enter.
constexpr double kUnrolledTerms = 4;
// Cycles until a product on tile registers can be added to again.
constexpr double kTileLatency = 52;

/// Loads and shuffles for one vector at that stride.
double vector_load_cost(int64_t stride, int64_t lanes) {
  if (stride == 1 || lanes == 1) return 1;
  return std::abs(stride) <= kShuffledStride ? 2.0 * real(std::abs(stride)) : 2.0 * real(lanes);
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

}  // namespace tw
