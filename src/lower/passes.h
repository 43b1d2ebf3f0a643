// The passes of lowering, in the order that "lower.cc" runs them. Each has a file of its own,
// and a line in "contracts.h".
#pragma once

#include "ir/func.h"
#include "target/target.h"

namespace tw {

/// No vectorized loop is longer than this once `split_long_vectors` has run.
constexpr int64_t kMostLanes = 64;

// On loops and blocks.

/// Drops the blocks that copy an `inout` tensor's old value onto itself.
Func drop_idle_blocks(Func func);

/// Makes the writer of each rolling buffer skip the rows that the last iteration left it.
Func slide_windows(Func func);

/// Keeps of each intermediate of a scan only the steps that can still be read, in a ring.
///
///   for t: h[t] = f(h[t - 2]); y[t] = h[t]    =>    for t: h[t % 2] = f(h[t % 2]); y[t] = h[t % 2]
Func roll_scans(Func func);

/// Cuts a vectorized loop that is too long, or whose extent is open, into native vectors.
Func split_long_vectors(Func func, const Target& target);

/// Reads the data in a stage's conditions outside the loops that they confine, which leaves
/// conditions on indices alone. On a processor, also keeps a stage from the tiles that nothing
/// reads.
///
///   for p: y += x[p] if p < n[i] else 0
///   =>  let limit = n[i];  for p: y += x[p] if p < limit else 0
Func bind_limits(Func func, const Target& target);

/// Where a subscript or a choice differs only at the edges of the axis that lanes take, states the
/// interior's conditions as bounds, which `specialize_tiles` settles for whole tiles.
///
///   x[max(j - 1, 0)]    =>    x[j - 1 if 1 <= j else max(j - 1, 0)]
Func split_edges(Func func);

/// Replaces the two loops of each sort by code that finds its first places without sorting the
/// rest.
Func lower_sorts(Func func, const Target& target);

/// Initialises each reduction, and gives it accumulators across its innermost reduction loops.
///
///   for k: unrolled i: c[i] += f(i, k)
///   =>  unrolled i: acc[i] = 0;  for k: unrolled i: acc[i] += f(i, k);  unrolled i: c[i] = acc[i]
Func lower_reductions(Func func);

/// Replaces each block by its store, under its conditions and in terms of its loops.
Func open_blocks(Func func);

// On loops and stores.

/// Reads each old value from the memory of its `inout` parameter.
Func merge_old_values(Func func);

/// Lets the last vector of an intermediate's row be stored whole where the row's length is open, by
/// padding the rows to whole vectors. A masked store is very slow on some processors.
Func pad_open_rows(Func func);

/// Stores each intermediate in the layout that its schedule gave it.
Func apply_layouts(Func func);

/// Allocates each intermediate in the innermost loop that holds all its accesses, just large enough
/// for one iteration, and makes every buffer one-dimensional. Those that no loop holds stay in
/// `temps`.
Func flatten_buffers(Func func);

/// Computes once in each iteration of a parallel loop its quotients by open sizes, which unrolling
/// would copy into every index.
///
///   parallel f: a[f // n, f % n]    =>    parallel f: let q = f // n, r = f % n: a[q, r]
Func name_task_indices(Func func);

/// Makes a bound on a quotient of the lanes one on the lanes themselves, which later passes can
/// settle for whole tiles.
///
///   f // 3 < n    =>    f < 3 * n
Func clear_quotients(Func func);

/// Puts a store under the conditions on indices outside which it changes nothing, and a tile under
/// the condition that some of it is inside them.
///
///   y += x[j] if j <= i else 0    =>    if j <= i: y += x[j]
Func narrow_loops(Func func);

/// Moves conditions out of the loops that do not change them, and into the bounds of those that
/// do. A loop that an equation leaves one iteration becomes that iteration.
///
///   for i < 8: for j < 4: if n + i < 10: s    =>    for i < min(8, 10 - n): for j < 4: s
Func hoist_guards(Func func);

/// Gives tiles that lie wholly inside their conditions code with no test and no mask, and an edge
/// whose size is known exact code of its own. All edges that open sizes make share one version.
Func specialize_tiles(Func func);

/// Takes back the unrolling of tiles whose subscripts may cross an edge anywhere. They are few, and
/// each of their loads is long.
Func roll_edges(Func func);

/// Replaces each tensorized nest by its instruction, on vectors or tile registers that are 0 past
/// an edge.
Func lower_intrinsics(Func func);

/// Turns the prefetch hints of loops into statements.
Func insert_prefetches(Func func);

/// Cuts a long chain of additions to a tile of accumulators into blocks, whose sums are added with
/// compensation. Where only the call knows the length, a short one keeps its plain loop.
///
///   for k < n: acc += f(k)    =>    for b: (for k < 32: acc += f(32 * b + k);  fold(total, acc))
Func block_long_sums(Func func, const Target& target);

/// Where a tile would read with a stride, reads along its contiguous axis and transposes by
/// shuffles.
Func transpose_tiles(Func func);

/// Replaces vectorized loops by vector statements, and reducing stores by plain ones.
Func vectorize_loops(Func func);

/// Passes over the costly side of a choice in a vector none of whose lanes takes it.
///
///   y = f(r) if r < 2 else 0    =>    if any(r < 2): y = f(r) if r < 2 else 0  else: y = 0
Func skip_idle_vectors(Func func);

/// Replaces unrolled loops by copies of their bodies.
Func unroll_loops(Func func);

/// Reads lanes that lie near one another, in a known pattern, as whole vectors.
///
///   a[(0:8) // 2]    =>    shuffle(a[0:4], [0, 0, 1, 1, 2, 2, 3, 3])
Func shuffle_loads(Func func);

/// Joins strided vector stores that fill one another's gaps. Where lanes lie far apart, each gets
/// short stores of adjacent values.
///
///   a[0:16:2] = x; a[1:16:2] = y    =>    a[0:16] = shuffle(x, y)
Func interleave_stores(Func func);

/// Where strided loads take adjacent elements, loads a run of those for each lane, and transposes
/// the runs.
///
///   a[0:18:9], a[1:19:9]    =>    the columns of the rows a[0:2] and a[9:11]
Func deinterleave_loads(Func func);

/// Computes in 32-bit lanes the indices that become data or conditions, where their bounds allow.
/// Few processors multiply, divide or convert 64-bit lanes.
///
///   f32(ramp(i, 1, 8) % 7)    =>    f32(i32(ramp(i, 1, 8)) % 7)
Func narrow_indices(Func func);

/// Drops a prefetch that follows another of the same cache line.
Func merge_prefetches(Func func, const Target& target);

/// Takes out of each innermost loop the checked subscripts and the choices by data that it does not
/// change. LLVM would leave them, since a check is a branch.
///
///   for k: acc += w[checked(e[b]), k] if on[b] else 0
///   =>  if on[b]: let lookup = checked(e[b]): for k: acc += w[lookup, k]
Func hoist_lookups(Func func);

/// Gives the vectors of a tile one branch, where data chooses alike for them all. With a branch for
/// each, LLVM spills the tile.
///
///   a[0:8] += x[0:8] if on else 0;  a[8:16] += x[8:16] if on else 0
///   =>  if on: (a[0:8] += x[0:8];  a[8:16] += x[8:16])  else: (a[0:8] += 0;  a[8:16] += 0)
Func merge_choices(Func func);

/// Evaluates both sides of a scalar choice by data, where they are short and can do no harm. A side
/// that reads memory would be a branch, which data makes hard to predict. In the same way, a vector
/// that lies inside its buffer is loaded whole, whichever of its lanes data wants.
///
///   y = x[i] if keep[i] else 0    =>    let side = x[i]: y = side if keep[i] else 0
Func speculate_reads(Func func);

/// Keeps the accumulators of products on tile registers in such registers, if there are enough.
/// They go to memory only for statements that read them.
///
///   acc = 0;  for k: acc = product(acc, 6, 7);  y = acc
///   =>  zero_tile(0);  for k: product(0, 6, 7);  store_tile(0, acc);  y = acc
Func hold_tiles(Func func);

/// Moves the statements that depend on constants alone to `prepare`. What they hand to the rest
/// becomes packed parameters.
LoweredKernel extract_constants(Func func);

/// Puts each parallel loop in a `Team`, or on one thread makes it serial.
Func form_teams(Func func, const Target& target);

/// Gives every buffer a place: on the stack, in the call's arena or in a worker's.
Func plan_memory(Func func, const Target& target);

/// Binds each distinct `Context` request once, in order of first use: for the call before any team,
/// and for a worker at the start of its task, outside its loop. A request is never lifted above a
/// variable that it uses.
Func combine_context_calls(Func func);

// A ragged range that no tensor bounds has room for more terms than could ever be run through, so
// its loop must stop at its bound.

/// The long loops along such ranges, in a scheduled function.
std::vector<Var> endless_loops(const Func& func);

/// Throws an `Error` if lowering has left one of `loops` as long as it was.
void require_narrowed(const std::vector<Var>& loops, const Stmt& body);

}  // namespace tw
