// The hardware model of a tiled reduction. It knows only how operands move with the axes, so matrix
// products, convolutions, distances, pools and plain sums are all one case.
//
// The loops that it prices, from the outside in:
//
//   tasks       the outer part of each spatial axis
//   slices      of the first reduction axis
//   tiles       along the vector axis, and along the other spatial axes, in either order
//   terms       the rest of the reduction
//   registers   `rows` unrolled, by `vectors` unrolled, by lanes
#pragma once

#include <optional>
#include <vector>

#include "rules/cpu/tasks.h"

namespace tw {

/// Where an operand is copied so that the register tile reads it in order.
enum class Packing : uint8_t {
  none,
  slice,  ///< In each task, one slice at a time.
  ahead,  ///< Once, before the loops; for a constant, when the kernel is created.
};

/// How long an operand keeps its values, and so how many uses a copy of it can serve.
enum class Lifetime : uint8_t {
  constant,
  call,
  tile,   ///< Each time that a nested stage runs, it is computed anew or another part is read.
  step,   ///< It is the tensor of the scan that the stage belongs to, and is read where it lies.
  slice,  ///< It is decoded from narrow weights, and is always packed by slice.
};

/// The numbers are `int64_t` so that a rule can decide any of them in the same way.
struct Tiling {
  int64_t vector_axis = 0;  ///< Spatial, or a reduction axis whose lanes are combined at the end.
  int64_t row_axis = -1;    ///< Spatial, or -1 for none.
  int64_t rows = 1;
  int64_t vectors = 1;

  int64_t vector_tiles = 1;     ///< Register tiles along the vector axis in one task.
  int64_t row_tiles = 1;        ///< The same along the row axis.
  int64_t depth = 1;            ///< The extent in one task of `TilingModel::depth_axis`.
  int64_t slice = 1;            ///< The extent in one slice of `TilingModel::sliced_axis`.
  int64_t vectors_outside = 0;  ///< Whether the loop over `vector_tiles` is the outer one.
  int64_t packing = 0;          ///< A `Packing`, for the operands that are read as vectors.
  int64_t pack_rows = 0;   ///< Whether the operands that the rows broadcast are packed by slice.
  int64_t swap_tasks = 0;  ///< Whether the loops over tasks go against the model's order.
  int64_t parallel = 0;
};

class TilingModel {
 public:
  /// `lifetimes` has one for each read.
  TilingModel(const Profile& profile, const Target& target, const Setting& setting,
              std::vector<Lifetime> lifetimes, const std::optional<Panels>& panels);

  bool is_constant(size_t read) const { return lifetimes_[read] == Lifetime::constant; }
  /// The panels that a constant must be packed in, if that is settled already.
  std::optional<Panel> panel_of(size_t read) const;
  bool is_spatial(int64_t axis) const { return axis >= 0 && axis < static_cast<int64_t>(p_.rank); }
  int64_t lanes(const Tiling& t) const;
  /// A third spatial axis that a task covers part of, or -1.
  int64_t depth_axis(const Tiling& t) const;
  /// Whether its loop goes inside that over row tiles, so that they walk the result in order.
  bool is_depth_inside(const Tiling& t) const;
  /// The reduction axis that is cut into slices, or -1.
  int64_t sliced_axis(const Tiling& t) const;
  /// Whether a read is of vectors, and could be copied so that they follow one another.
  bool can_pack(const Tiling& t, size_t read) const;
  /// The same for a read that the rows broadcast.
  bool can_pack_rows(const Tiling& t, size_t read) const;
  Packing packing_of(const Tiling& t, size_t read) const;
  /// Whether one of the profile's reads is of weights that come from memory for one use.
  bool is_streamed(const Tiling& t, const Operand& read) const;
  /// Whether a read is of weights of which each panel is fetched while the one before is used.
  bool is_prefetched(size_t read) const;
  /// Whether the accumulators' lanes lie along another axis than the result is contiguous in.
  bool needs_transpose(const Tiling& t) const;

  /// Whether a row's vectors are one wide vector. It is cut into native ones whose instructions
  /// alternate, which hides the latency of a long term. It also needs just one test of where it
  /// starts.
  bool interleaves(const Tiling& t) const;
  /// Whether a tile has too few spare registers for the loads that the steps of a term axis share.
  bool shares_too_much(const Tiling& t, size_t axis) const;

  /// Every register tile that fits the register file, with its rough cost and no cache tiles.
  std::vector<std::pair<Tiling, double>> register_tiles() const;
  /// The expected cycles of a whole tiling.
  double cycles(const Tiling& t) const;
  /// The extent of each axis in one task.
  PerAxis task_extents(const Tiling& t) const;
  double task_count(const Tiling& t) const;
  /// The spatial axes in the order of the loops over tasks.
  std::vector<int64_t> task_order(const Tiling& t) const;

 private:
  bool suits_intrinsic(const Tiling& t) const;
  bool suits_packing(const Tiling& t) const;
  double registers(const Tiling& t) const;
  double distinct_rows(const Operand& read, int64_t row_axis, int64_t rows) const;
  /// The operations of a term, decoding aside, that one row does for all.
  double shared_by_rows(const Tiling& t) const;
  double step_cycles(const Tiling& t, int64_t rows, int64_t vectors) const;
  double tile_step_cycles(const Tiling& t, int64_t rows, int64_t vectors) const;
  double arithmetic_cycles(const Tiling& t, double slices) const;
  /// How many runs of the stage one copy of a read can serve.
  double repeats(size_t read) const {
    return lifetimes_[read] == Lifetime::tile ? 1 : real(setting_.repeats);
  }
  double packing_cycles(const Tiling& t, size_t read) const;
  double waiting_cycles(const Tiling& t, size_t read) const;
  double traffic(const Tiling& t, double capacity, bool from_far) const;

  const Profile& p_;
  const Target& target_;
  const Setting& setting_;
  std::vector<Lifetime> lifetimes_;
  const std::optional<Panels>& panels_;
  // For each spatial axis, the bytes that are read whatever its value.
  std::vector<double> undivided_;
  bool is_small_window_;
};

}  // namespace tw
