// A stage as the hardware model sees it: extents, strides and arithmetic, and no names.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "ir/func.h"
#include "support/lists.h"
#include "target/target.h"

namespace tw {

/// A number for each axis of a stage.
using PerAxis = std::vector<int64_t>;

inline double real(int64_t n) { return static_cast<double>(n); }
double volume(std::span<const int64_t> extents);

/// How one access moves with the axes.
struct Operand {
  /// The stride of an axis that moves the access unevenly, as under `//` or in a gather.
  static constexpr int64_t kIrregular = std::numeric_limits<int32_t>::max();

  struct Dimension {
    int64_t extent;
    std::vector<double> steps;  ///< How far each axis moves the index, on average.
    int bare_axis;              ///< The axis that is the whole index, or -1.
    bool is_gathered = false;  ///< The index is data, so its steps count indices that lie anywhere.
    /// How much longer than `width` the range is that a stage must compute to serve a tile. It is
    /// the extent where the analysis of regions can find no range that moves with the tile.
    double margin = 0;
    /// The index holds this axis only in a quotient by `group`, as a grouped convolution's does.
    size_t grouped_axis = 0;
    int64_t group = 1;
    bool is_checked = false;  ///< No region is known for an index that has a check.

    /// From the first index that a tile of these extents takes to the last.
    double width(const PerAxis& tile) const;
  };

  Buffer buffer;
  std::vector<Dimension> dimensions;
  PerAxis strides;  ///< In elements.
  int bytes = 0;    ///< Of an element.
  /// Those of a reduction's operations that depend on this read alone, and so serve a whole tile.
  double decoding = 0;
  /// A subscript is clamped, mirrored or the like, and the strides hold only between its folds.
  bool is_folded = false;

  bool uses(size_t axis) const { return strides[axis] != 0; }
  /// Of the whole tensor.
  double elements() const {
    return volume(mapped(dimensions, [](const Dimension& d) { return d.extent; }));
  }
  /// The only dimension that `axis` moves, if that has nothing else in it; or -1.
  int dimension_of(size_t axis) const;
  /// The bytes that a tile of these extents touches.
  double footprint(const PerAxis& tile) const;
  /// The bytes of the box around them, which is what a copy or a producer at that tile computes.
  double region(const PerAxis& tile) const;
  /// Whether what a tile touches is a box that moves with the tile.
  bool has_boxes() const {
    return !contains(strides, kIrregular) && !any_of(dimensions, [&](const Dimension& d) {
      return d.is_checked || (is_folded && d.margin >= real(d.extent));
    });
  }
  bool is_gathered() const {
    return any_of(dimensions, [](const Dimension& d) { return d.is_gathered; });
  }
};

struct Profile {
  PerAxis extents;   ///< The spatial axes come first.
  PerAxis shortest;  ///< The least that each extent can be, which is less where a size is open.
  size_t rank = 0;   ///< The number of spatial axes.
  std::vector<Operand> reads;
  Operand write;
  double operations = 0;  ///< Vector instructions for one term or element, loads aside.
  int lanes = 1;          ///< Of a native vector of the stage's type.
  /// The short axes whose value picks one of several formulas. They must be unrolled.
  std::vector<size_t> selectors;
  /// The last spatial axes, if they are too short for vectors and follow one that is not.
  std::vector<size_t> components;
  /// For each short spatial axis, the operations that its values share if it is unrolled.
  std::vector<double> invariant;
  /// If not 0, the terms go to an intrinsic, which takes that many rows of whole vectors at once.
  int64_t instruction_rows = 0;
  int64_t tile_registers = 0;  ///< How many there are, if the intrinsic works on those.
  size_t grouped_axis = 0;     ///< The one whose terms it takes.

  bool reduces() const { return rank < extents.size(); }
  double points() const;
  /// Along some of the axes.
  double points(const std::vector<size_t>& axes) const;
  double elements() const;
  /// For one term or element: its operations, its loads and a store.
  double instructions() const;
  /// Those of `axes` that have more than one value.
  std::vector<size_t> long_axes(std::vector<size_t> axes) const;
  /// The operations that each accumulator needs for itself.
  double combining() const;
  bool is_reduced(const Operand& read) const;
  /// Whether it is a reduction in which each of two operands is reused along an axis of the other.
  bool is_contraction() const;
  void swap_axes(size_t a, size_t b);
};

/// No axis of components is longer, and no point has more of them.
constexpr int64_t kLongestComponents = 8;
constexpr double kMostComponents = 16;

/// Whether an axis of that fixed extent would leave many lanes idle, or is that of a small tuple.
inline bool is_component_count(int64_t extent, int lanes) {
  return extent <= std::clamp<int64_t>(3 * lanes / 4, 4, kLongestComponents);
}

/// After how many steps of `var` the small quotients and remainders in `e` repeat.
int64_t period_of(const Expr& e, const Var& var);

/// The value of an extent, with a typical number for each open size.
int64_t estimate(const Func& func, const Expr& extent);
/// The same with the least number for each.
int64_t shortest(const Func& func, const Expr& extent);

/// The vector instructions of the operation at the root of `e`, without those of its operands.
double cost_of_root(const Expr& e);

/// Over the block's whole domain.
Profile profile_of(const Func& func, const Block& block, const Target& target);

}  // namespace tw
