// The passes that only GPU lowering has, in the order that "lower_gpu.cc" runs them. OpenCL and
// CUDA share them all; where the two differ, a pass asks the device's description.
#pragma once

#include <array>
#include <map>

#include "analysis/threads.h"
#include "arith/facts.h"
#include "ir/func.h"
#include "target/target.h"

namespace tw::gpu {

/// What `tw::lower` does for a GPU.
LoweredKernel lower(Func func, const Target& target);

// On loops and blocks.

/// Throws an `Error` unless each nest can be a launch, and gives a nest with no grid one block.
Func check_launches(Func func);

/// A fused loop divides by `max(n, 1)`, but a stage that was moved into it by `n`, which is not 0
/// there. Makes all stages do so, or the tile of one would seem to be anywhere in the other's.
Func unclamp_divisors(Func func);

/// Keeps only the latest step of each scan in registers, and updates it in place. The loop of the
/// steps then passes over those that would change nothing.
Func carry_in_place(Func func);

/// Far more than any device has in a block, and small enough to be multiplied by its threads.
constexpr int64_t kAbsurdElements = int64_t{1} << 32;

/// Moves an intermediate that has no bound inside its launch to the memory of the device, if blocks
/// and threads write different elements of it.
Func keep_unbounded_whole(Func func);

using RegisterLayouts = std::map<Buffer, RegisterLayout>;

/// Settles the scope of each intermediate: `global` is left only to those that outlive a launch.
/// Adds to `layouts` those that are spread over the registers of several threads.
Func choose_scopes(Func func, RegisterLayouts& layouts);

/// Ends each step of a scan with a barrier, if threads share the step's work.
Func separate_steps(Func func);

/// Gives each thread accumulators across all the loops of a reduction. Where threads share the
/// reduction they then combine them: by shuffles within a warp, and else through shared memory.
Func accumulate_in_registers(Func func, const Target& target);

// On loops and stores.

/// Gives a tile of registers a second version with no masks, for where it lies wholly inside them.
Func separate_inner_tiles(Func func);

Func apply_register_layouts(Func func, const RegisterLayouts& layouts);

/// Gives each lane of a warp its part of every fragment, and of the work of each store that touches
/// one. A tensorized nest becomes one store of an `Instruction`, which stands for all of its
/// fragments by their first elements until `use_matrix_instructions`. An operand in shared memory
/// adds its next elements across the terms and along them, those of the second operand first.
Func spread_fragments(Func func);

/// Keeps a thread whose index check has failed from reading a tensor that has no element 0.
Func guard_empty_reads(Func func);

// On flat buffers.

/// Drops the conditions of a store to registers where it can do no harm to run it anyway, so that a
/// tile which hangs over the edge is tested only where it is fetched and where it is stored.
Func drop_guards(Func func);

/// What one thread of a launch runs.
struct ThreadCode {
  /// Its sizes end with the `indices`, so that any pass knows their ranges. All memory of the
  /// device is among its parameters, and an `Allocate` is in registers or shared.
  Func func;
  // For each `ThreadAxis`:
  std::array<Var, 6> indices;
  std::array<Expr, 6> extents;
};

/// Replaces the bound loops of a nest of `host` by the indices of a thread, and keeps the threads
/// that have no part in a store from it. Conditions are then only around single stores.
ThreadCode assign_threads(const Func& host, Stmt nest);

// On the code of one thread.

/// Makes a loop fill the shared buffers that ask for it some iterations ahead, with one barrier in
/// each iteration.
Func pipeline_fetches(Func func, const Target& target);

/// Puts a barrier between any two accesses to a buffer, one of them a store, that different threads
/// may make: in one iteration of a loop, or in two.
Func place_barriers(Func func);

/// Splits the last iteration off a loop if only that one needs a test in the arithmetic.
Func peel_tails(Func func);

/// Marks the short loops that index an array of registers as unrolled, since any other array of a
/// thread is in memory.
Func unroll_register_loops(Func func);

/// Turns each `Instruction` into a `MatrixMultiply`, and loops that read shared memory as
/// `ldmatrix` would into that. `lane` is the thread's index in its warp.
Func use_matrix_instructions(Func func, const Var& lane);

/// Makes groups of the products of warpgroups, and waits for each as late as it can: before what
/// touches its registers, or a barrier.
Func fence_products(Func func);

/// Unrolls vectorized loops, and makes their adjacent and aligned accesses into `Copy`s. Also
/// replaces reducing stores by plain ones.
Func widen_accesses(Func func);

/// Unrolls the marked loops that are small or index registers. The rest keep their mark for the
/// device's compiler, which is many times faster on one copy of a large body than on all of them.
Func unroll_small_loops(Func func);

/// Permutes the rows of the shared buffers that ask for it, or that a warpgroup reads.
Func apply_swizzles(Func func, const Var& lane);

/// Lays out shared memory, lists the parameters and describes the launch. Buffers that a barrier
/// outside all loops separates may overlap.
DeviceFunc make_device_function(ThreadCode code, std::string name);

// On device functions.

/// Renames axes, in the launch's description and in the body at once. An axis that the map leaves
/// out keeps its name. Throws an `Error` if two axes that are in use would become one, if blocks
/// would become threads or threads blocks, or if a thread axis would move under operations of whole
/// warps, whose lanes follow from the axes.
DeviceFunc remap_thread_axes(DeviceFunc kernel, const std::map<ThreadAxis, ThreadAxis>& map);

/// Gives the longest axes of the grid the names that have the most room, unless it fits as it is.
DeviceFunc order_grid_axes(DeviceFunc kernel, const Gpu& gpu);

/// Where the grid may still not fit, numbers its blocks and launches them in a shape that does.
DeviceFunc fold_grid(DeviceFunc kernel, const Gpu& gpu);

/// Throws an `Error` if the device cannot launch it. `stage` names it for the user.
void check_limits(const DeviceFunc& kernel, const Gpu& gpu, const std::string& stage);

}  // namespace tw::gpu
