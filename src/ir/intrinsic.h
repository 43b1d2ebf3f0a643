// A machine instruction that takes a small tile of a reduction in one step.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/func.h"

namespace tw {

/// The threads of a GPU's warp, and of the four warps that are a warpgroup.
constexpr int64_t kWarpLanes = 32;
constexpr int64_t kWarpgroupLanes = 128;

/// How a matrix is spread over the lanes of a warp or a warpgroup. A lane holds groups of `run`
/// elements.
struct Fragment {
  std::string name;  ///< Equal layouts have the same.
  std::array<int64_t, 2> shape;
  int64_t run;
  /// From a lane, one of its groups and a member of that, to the element's two indices.
  IndexMap places;
  int64_t lanes = kWarpLanes;
  size_t run_axis = 1;  ///< Along which the members of a group lie.

  /// In each lane.
  int64_t elements() const { return shape[0] * shape[1] / lanes; }
};

/// A processor's registers that each hold a matrix, and that no other instruction can read. One
/// is loaded from an address and a stride, and stored likewise.
struct TileRegisters {
  int64_t count;
  int64_t rows;
  /// The terms for one column of the last operand lie side by side in groups of this many bytes,
  /// and each row has one group for every column.
  int64_t group_bytes;
  /// The bytes that `configure` reads. A thread calls it before its first step, and `release` last.
  std::vector<uint8_t> configuration;
  /// LLVM's intrinsics. The last three take the number of a register first.
  std::string configure, release, zero, load, store;
};

/// What an instruction computes, and how it is emitted. It lives as long as the process, so the IR
/// holds plain pointers to it.
struct Intrinsic {
  std::string name;
  /// The one stage of its description: `result[spatial axes] += term`. Every extent is a constant
  /// above 1. The term loads each of `operands` once, at distinct bare axes.
  Ref<Block> stage;
  std::vector<Buffer> operands;
  /// A function in LLVM's IR from the accumulators and the operands, each as a row-major vector, to
  /// the new accumulators.
  std::string llvm;
  std::vector<std::string> features;  ///< What the target must have, by LLVM's names.
  double cost = 1;                    ///< In vector multiply-adds.
  bool flushes_subnormals = false;
  /// For an instruction of a GPU's warp, in place of `llvm`: its name in PTX, with all modifiers.
  std::string ptx;
  /// With `ptx`: of the result, and then of each operand that can be in registers. An operand may
  /// be several fragments side by side.
  std::vector<Fragment> fragments;
  /// If not 0, it is right only where the last operand has no greater magnitude than this.
  int64_t limit = 0;
  /// If it is over 1, each operand has the first reduction axis, of this extent, as its first. The
  /// function then takes one vector of each operand for each of these steps, operand by operand.
  int64_t steps = 1;
  /// If set, it is `c[i, j] += a[i, k] * b[k, j]` on three of these, and `llvm` is the name of an
  /// intrinsic that takes their numbers.
  const TileRegisters* tiles = nullptr;

  /// The positions of the axes in the order of their loops: the reduction's, then the spatial ones.
  std::vector<size_t> loop_order() const;
  /// The positions of the axes that index an operand, in order.
  std::vector<size_t> axes_of(size_t operand) const;
  int64_t extent(size_t axis) const { return *as_int(stage->axes[axis].extent); }
  /// Such an instruction runs beside its threads, and reads operands in shared memory.
  bool is_for_warpgroups() const { return !fragments.empty() && fragments[0].lanes > kWarpLanes; }
  /// With `tiles`: the terms in one group of the last operand.
  int64_t group_size() const { return tiles->group_bytes / size_of(operands.back()->dtype); }
  size_t rank() const { return store_of(*stage).indices.size(); }
};

/// The names of those that `body` is tensorized with, each once.
std::vector<std::string> intrinsics_in(const Stmt& body);

}  // namespace tw
