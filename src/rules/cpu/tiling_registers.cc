// The register tiles that the tiling model allows.
#include <algorithm>
#include <limits>
#include <utility>

#include "rules/cpu/rules.h"
#include "rules/cpu/tiling_model.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Beyond this many terms, the time of a contraction is that of its loop.
constexpr double kLoopedTerms = 16;

}  // namespace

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

}  // namespace tw
