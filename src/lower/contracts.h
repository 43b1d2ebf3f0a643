// What each pass of lowering needs and gives. A `Pipeline` holds every order of passes to this.
#pragma once

#include <cstdint>

namespace tw::contract {

/// A set of the properties below. A scheduled function has none.
using Form = uint32_t;

constexpr Form kLaunches = 1 << 0;       ///< Each nest can be a launch on a GPU.
constexpr Form kScopes = 1 << 1;         ///< Each intermediate has its kind of GPU memory.
constexpr Form kShortVectors = 1 << 2;   ///< No vectorized loop is longer than `kMostLanes`.
constexpr Form kLimits = 1 << 3;         ///< The conditions that confine loops read no data.
constexpr Form kNoSorts = 1 << 4;        ///< No reducer is a sort.
constexpr Form kAccumulators = 1 << 5;   ///< Reductions are initialised, and have accumulators.
constexpr Form kNoBlocks = 1 << 6;       ///< There are only loops, conditions and stores.
constexpr Form kNoOldValues = 1 << 7;    ///< An `inout` is one tensor.
constexpr Form kLaidOut = 1 << 8;        ///< Indices are those of memory, and not logical ones.
constexpr Form kFlat = 1 << 9;           ///< Every buffer has one dimension.
constexpr Form kOneThread = 1 << 10;     ///< It is the code of one thread of a launch.
constexpr Form kBarriers = 1 << 11;      ///< Its threads wait for one another where they must.
constexpr Form kSimplified = 1 << 12;    ///< No indices were substituted since the simplifier ran.
constexpr Form kHoisted = 1 << 13;       ///< Conditions are as far out as they can be.
constexpr Form kInstructions = 1 << 14;  ///< Tensorized nests have become their instructions.
constexpr Form kPrefetches = 1 << 15;    ///< Prefetches are statements, and not hints.
constexpr Form kBlockedSums = 1 << 16;   ///< No chain of additions is too long.
constexpr Form kVectorized = 1 << 17;    ///< There is no vectorized loop, and no reducing store.
constexpr Form kUnrolled = 1 << 18;      ///< The loops that lowering unrolls are gone.
constexpr Form kDispatched = 1 << 19;    ///< Concurrent work is in a `Team` or a `Launch`.
constexpr Form kPlaced = 1 << 20;        ///< Every buffer is on the stack or in an arena.

struct Contract {
  Form needs = 0;
  Form precedes = 0;  ///< It works on what is gone once any of these holds.
  Form gives = 0;
  Form spoils = 0;
};

// On loops and blocks.
constexpr Contract drop_idle_blocks = {.precedes = kAccumulators};
constexpr Contract check_launches = {.precedes = kAccumulators, .gives = kLaunches};
constexpr Contract unclamp_divisors = {.needs = kLaunches, .precedes = kScopes};
constexpr Contract carry_in_place = {.needs = kLaunches, .precedes = kScopes};
constexpr Contract keep_unbounded_whole = {.needs = kLaunches, .precedes = kScopes};
constexpr Contract choose_scopes = {.needs = kLaunches, .gives = kScopes};
constexpr Contract slide_windows = {.precedes = kAccumulators};
constexpr Contract roll_scans = {.precedes = kAccumulators};
constexpr Contract split_long_vectors = {.gives = kShortVectors};
constexpr Contract separate_steps = {.needs = kScopes, .precedes = kAccumulators};
constexpr Contract bind_limits = {.precedes = kNoSorts, .gives = kLimits};
constexpr Contract split_edges = {.needs = kShortVectors | kLimits, .precedes = kAccumulators};
constexpr Contract lower_sorts = {.gives = kNoSorts};
constexpr Contract lower_reductions = {.needs = kShortVectors | kNoSorts, .gives = kAccumulators};
constexpr Contract accumulate_in_registers = {.needs = kScopes | kShortVectors | kNoSorts,
                                              .gives = kAccumulators};
constexpr Contract open_blocks = {.needs = kLimits | kAccumulators, .gives = kNoBlocks};

// On loops and stores.
constexpr Contract merge_old_values = {.needs = kNoBlocks, .gives = kNoOldValues};
constexpr Contract pad_open_rows = {.needs = kNoBlocks, .precedes = kLaidOut};
constexpr Contract apply_register_layouts = {.needs = kScopes | kNoBlocks, .precedes = kLaidOut};
constexpr Contract separate_inner_tiles = {.needs = kScopes | kNoBlocks, .precedes = kLaidOut};
constexpr Contract spread_fragments = {.needs = kScopes | kNoBlocks, .precedes = kLaidOut};
constexpr Contract guard_empty_reads = {.needs = kNoBlocks, .precedes = kLaidOut};
constexpr Contract apply_layouts = {.needs = kNoBlocks, .gives = kLaidOut};
constexpr Contract flatten_buffers = {
    .needs = kNoOldValues | kLaidOut, .gives = kFlat, .spoils = kSimplified};

// On flat buffers.
constexpr Contract simplify_body = {.gives = kSimplified};
constexpr Contract drop_guards = {.needs = kFlat, .precedes = kOneThread};
constexpr Contract pipeline_fetches = {
    .needs = kOneThread, .precedes = kBarriers | kHoisted, .spoils = kSimplified};
constexpr Contract place_barriers = {
    .needs = kOneThread | kSimplified, .precedes = kHoisted, .gives = kBarriers};
constexpr Contract peel_tails = {.needs = kOneThread, .precedes = kHoisted};
constexpr Contract unroll_register_loops = {.needs = kOneThread, .precedes = kUnrolled};
constexpr Contract clear_quotients = {.needs = kFlat | kSimplified, .precedes = kHoisted};
constexpr Contract narrow_loops = {.needs = kFlat | kSimplified, .precedes = kHoisted};
constexpr Contract hoist_guards = {.needs = kFlat | kSimplified,
                                   .precedes = kVectorized,
                                   .gives = kHoisted,
                                   .spoils = kSimplified};
constexpr Contract name_task_indices = {.needs = kSimplified, .precedes = kUnrolled};
constexpr Contract specialize_tiles = {
    .needs = kHoisted | kSimplified, .precedes = kInstructions, .spoils = kHoisted | kSimplified};
constexpr Contract roll_edges = {.needs = kHoisted | kSimplified, .precedes = kVectorized};
constexpr Contract lower_intrinsics = {.needs = kHoisted | kSimplified, .gives = kInstructions};
constexpr Contract insert_prefetches = {
    .needs = kFlat, .precedes = kVectorized, .gives = kPrefetches};
constexpr Contract block_long_sums = {.needs = kHoisted, .gives = kBlockedSums};
constexpr Contract transpose_tiles = {.needs = kHoisted, .precedes = kVectorized};
constexpr Contract use_matrix_instructions = {.needs = kOneThread | kBlockedSums,
                                              .gives = kInstructions};
constexpr Contract fence_products = {.needs = kInstructions, .precedes = kUnrolled};
constexpr Contract vectorize_loops = {.needs = kInstructions | kBlockedSums, .gives = kVectorized};
constexpr Contract widen_accesses = vectorize_loops;
constexpr Contract skip_idle_vectors = {.needs = kVectorized, .precedes = kUnrolled};
constexpr Contract unroll_loops = {.needs = kVectorized, .gives = kUnrolled, .spoils = kSimplified};
constexpr Contract unroll_small_loops = unroll_loops;
constexpr Contract apply_swizzles = {.needs = kOneThread | kUnrolled, .spoils = kSimplified};
constexpr Contract shuffle_loads = {.needs = kUnrolled | kSimplified};
constexpr Contract interleave_stores = {.needs = kUnrolled | kSimplified};
constexpr Contract narrow_indices = {.needs = kUnrolled | kSimplified, .precedes = kDispatched};
constexpr Contract merge_prefetches = {.needs = kPrefetches | kUnrolled | kSimplified};
constexpr Contract hoist_lookups = {.needs = kUnrolled | kSimplified, .precedes = kDispatched};
constexpr Contract merge_choices = {.needs = kUnrolled | kSimplified, .precedes = kDispatched};
constexpr Contract speculate_reads = {.needs = kUnrolled | kSimplified, .precedes = kDispatched};
constexpr Contract deinterleave_loads = {.needs = kUnrolled | kSimplified};
constexpr Contract hold_tiles = {.needs = kUnrolled | kSimplified | kBlockedSums,
                                 .precedes = kDispatched};
constexpr Contract form_teams = {.needs = kUnrolled, .gives = kDispatched};
constexpr Contract split_off_kernels = {.needs = kLaunches | kFlat, .gives = kDispatched};
constexpr Contract plan_memory = {.needs = kDispatched, .gives = kPlaced};
constexpr Contract combine_context_calls = {.needs = kPlaced};

}  // namespace tw::contract
