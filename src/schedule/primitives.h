// The primitives. Recording, JSON, replay, the typed calls of the rules, the Python methods and the
// manual's page all derive from these structs, which "catalog.cc" lists.
//
// A primitive has the name that it is `called`, a `doc`, its arguments as fields, and
// `apply(Editor&)`. The last `optional_count` fields may be left out; with `variadic`, Python
// passes the first field's items one by one. A field named `decision` is recorded as `apply` leaves
// it. One that rewrites the arithmetic says how far in a static function, `arithmetic`.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/func.h"
#include "schedule/operands.h"
#include "schedule/value.h"
#include "support/arithmetic.h"
#include "support/fields.h"

namespace tw::prim {

using Numbers = std::vector<int64_t>;
using Factors = std::vector<std::optional<int64_t>>;

// In primitives/queries.cc.

struct GetBlock {
  static constexpr std::string_view called = "block";
  static constexpr std::string_view doc =
      "The block called `name`. A stage's block is named after its tensor. `func`, if given, "
      "must name the kernel.";
  static constexpr size_t optional_count = 1;
  std::string name;
  std::optional<std::string> func;
  TW_FIELDS(name, func)
  BlockRef apply(Editor& editor) const;
};

struct GetLoops {
  static constexpr std::string_view called = "loops";
  static constexpr std::string_view doc = "The loops around `block`, outermost first.";
  BlockRef block;
  TW_FIELDS(block)
  std::vector<LoopRef> apply(Editor& editor) const;
};

struct GetChildren {
  static constexpr std::string_view called = "children";
  static constexpr std::string_view doc =
      "The outermost blocks inside a loop or a tile, in the order that they run.";
  LoopOrBlock parent;
  TW_FIELDS(parent)
  std::vector<BlockRef> apply(Editor& editor) const;
};

struct GetProducers {
  static constexpr std::string_view called = "producers";
  static constexpr std::string_view doc = "The blocks that compute what `block` reads.";
  BlockRef block;
  TW_FIELDS(block)
  std::vector<BlockRef> apply(Editor& editor) const;
};

struct GetConsumers {
  static constexpr std::string_view called = "consumers";
  static constexpr std::string_view doc = "The blocks that read what `block` computes.";
  BlockRef block;
  TW_FIELDS(block)
  std::vector<BlockRef> apply(Editor& editor) const;
};

// In primitives/rewriting.cc.

struct Rewrite {
  static constexpr std::string_view called = "rewrite";
  static constexpr std::string_view doc =
      "Spell the kernel another way, by the [rewrite](scheduling.md#rewrites) called `name`, and "
      "start again from its plain loops. It comes before any step that changes a loop or a block. "
      "Some rewrites take a `size`.";
  static constexpr size_t optional_count = 1;
  std::string name;
  int64_t size = 0;
  TW_FIELDS(name, size)
  static Arithmetic arithmetic(std::span<const TraceValue> operands);
  void apply(Editor& editor) const;
};

// In primitives/sampling.cc.

struct SampleCategorical {
  static constexpr std::string_view called = "sample_categorical";
  static constexpr std::string_view doc =
      "One of `candidates`, drawn by the weights `probs`, or evenly. `decision` is its position. "
      "A `label` names the decision across runs of a search space.";
  static constexpr size_t optional_count = 3;
  Numbers candidates;
  std::optional<std::vector<double>> probs;
  std::optional<int64_t> decision;
  std::string label;
  TW_FIELDS(candidates, probs, decision, label)
  SampleRef apply(Editor& editor);
};

struct SamplePerfectTile {
  static constexpr std::string_view called = "sample_perfect_tile";
  static constexpr std::string_view doc =
      "`n` factors whose product is the extent of `loop`, ready for `split`.";
  static constexpr size_t optional_count = 3;
  LoopRef loop;
  int64_t n;
  int64_t max_innermost_factor = 16;
  std::optional<Numbers> decision;
  std::string label;
  TW_FIELDS(loop, n, max_innermost_factor, decision, label)
  std::vector<SampleRef> apply(Editor& editor);
};

struct SampleTile {
  static constexpr std::string_view called = "sample_tile";
  static constexpr std::string_view doc =
      "`n` sizes of nested tiles, outermost first, which need not divide the extent of `loop`. "
      "Use them as `split(loop, [None, *sizes])`.";
  static constexpr size_t optional_count = 4;
  LoopRef loop;
  int64_t n = 1;
  int64_t max_innermost_factor = 64;
  std::optional<Numbers> decision;
  std::string label;
  TW_FIELDS(loop, n, max_innermost_factor, decision, label)
  std::vector<SampleRef> apply(Editor& editor);
};

struct SampleComputeLocation {
  static constexpr std::string_view called = "sample_compute_location";
  static constexpr std::string_view doc =
      "A place where `block` can be computed, ready for `compute_at`. `decision` is the position "
      "of a loop around its readers, -1 to leave it where it is, or -2 to inline it.";
  static constexpr size_t optional_count = 2;
  BlockRef block;
  std::optional<int64_t> decision;
  std::string label;
  TW_FIELDS(block, decision, label)
  LoopRef apply(Editor& editor);
};

// In primitives/loops.cc.

/// for i < 10: b(i)    =>    for i_0 < 3: for i_1 < 4: b(i_0 * 4 + i_1)
struct Split {
  static constexpr std::string_view called = "split";
  static constexpr std::string_view doc =
      "Split `loop` into nested loops with the extents `factors`, outermost first. One factor may "
      "be None, and is then as large as needed. The factors need not divide the extent.";
  LoopRef loop;
  Factors factors;
  TW_FIELDS(loop, factors)
  std::vector<LoopRef> apply(Editor& editor) const;
};

/// for i < 3: for j < 4: b(i, j)    =>    for i_j < 12: b(i_j // 4, i_j % 4)
struct Fuse {
  static constexpr std::string_view called = "fuse";
  static constexpr std::string_view doc =
      "Make one loop of adjacent `loops`, given outermost first.";
  static constexpr bool variadic = true;
  std::vector<LoopRef> loops;
  TW_FIELDS(loops)
  LoopRef apply(Editor& editor) const;
};

struct Reorder {
  static constexpr std::string_view called = "reorder";
  static constexpr std::string_view doc =
      "Put `loops` in this order, outermost first. Loops between them keep their places.";
  static constexpr bool variadic = true;
  std::vector<LoopRef> loops;
  TW_FIELDS(loops)
  void apply(Editor& editor) const;
};

/// for i < 8: a(i); for j < 8: b(j)    =>    for i < 8: a(i); b(i)
struct Merge {
  static constexpr std::string_view called = "merge";
  static constexpr std::string_view doc =
      "Run the bodies of `loops` in one loop. They, and the loops around them that they do not "
      "share, must have equal extents. What stands between them and reads the results of an "
      "earlier one moves after the last.";
  static constexpr bool variadic = true;
  std::vector<LoopRef> loops;
  TW_FIELDS(loops)
  LoopRef apply(Editor& editor) const;
};

/// for i < 10: b(i)    =>    for i_0 < 8: b(i_0); for i_1 < 2: b_1(i_1 + 8)
struct LoopPartition {
  static constexpr std::string_view called = "loop_partition";
  static constexpr std::string_view doc =
      "Cut `loop` into consecutive loops with the extents `factors`, each with its own copy of the "
      "body. One factor may be None, for the rest; otherwise any rest becomes a last loop.";
  LoopRef loop;
  Factors factors;
  TW_FIELDS(loop, factors)
  std::vector<LoopRef> apply(Editor& editor) const;
};

struct AddUnitLoop {
  static constexpr std::string_view called = "add_unit_loop";
  static constexpr std::string_view doc = "Put a loop that runs once around a block or a loop.";
  LoopOrBlock block_or_loop;
  TW_FIELDS(block_or_loop)
  LoopRef apply(Editor& editor) const;
};

/// for i < 8: for j < 4: b(i, j)    =>    for ax0 < 32: b(ax0 % 8, ax0 // 8), by (j * 8 + i)
struct TransformBlockLayout {
  static constexpr std::string_view called = "transform_block_layout";
  static constexpr std::string_view doc =
      "Give `block`, which must be in its plain loops, one new loop for each result of "
      "`index_map` on its axes. The map may split, fuse and permute them.";
  BlockRef block;
  IndexMap index_map;
  TW_FIELDS(block, index_map)
  void apply(Editor& editor) const;
};

// In primitives/marking.cc.

struct Parallel {
  static constexpr std::string_view called = "parallel";
  static constexpr std::string_view doc = "Run the iterations of `loop` on the thread pool.";
  LoopRef loop;
  TW_FIELDS(loop)
  void apply(Editor& editor) const;
};

struct Bind {
  static constexpr std::string_view called = "bind";
  static constexpr std::string_view doc =
      "Run the iterations of `loop` on the blocks or threads of a GPU along `thread_axis`: "
      "\"blockIdx.x\", \"threadIdx.y\" and so on. Threads may share a reduction loop. A shared "
      "tensor that is then computed inside a thread loop is one for all those threads, and its own "
      "loops may be bound to them again.";
  LoopRef loop;
  std::string thread_axis;
  TW_FIELDS(loop, thread_axis)
  void apply(Editor& editor) const;
};

struct Vectorize {
  static constexpr std::string_view called = "vectorize";
  static constexpr std::string_view doc =
      "Run the iterations of `loop` in the lanes of vectors. In a reduction loop, each lane gets "
      "its own accumulator, as does each iteration of an unrolled reduction loop just outside. On "
      "a GPU, it makes adjacent and aligned accesses into wide ones.";
  LoopRef loop;
  TW_FIELDS(loop)
  void apply(Editor& editor) const;
};

struct Unroll {
  static constexpr std::string_view called = "unroll";
  static constexpr std::string_view doc =
      "Replace `loop` by one copy of its body for each iteration.";
  LoopRef loop;
  TW_FIELDS(loop)
  void apply(Editor& editor) const;
};

struct PrefetchAhead {
  static constexpr std::string_view called = "prefetch";
  static constexpr std::string_view doc =
      "In each iteration of `loop`, start fetching what the iteration `distance` later will touch "
      "of the tensor named `buffer`.";
  static constexpr size_t optional_count = 1;
  LoopRef loop;
  std::string buffer;
  int64_t distance = 1;
  TW_FIELDS(loop, buffer, distance)
  void apply(Editor& editor) const;
};

struct PrefetchFollowing {
  static constexpr std::string_view called = "prefetch_following";
  static constexpr std::string_view doc =
      "While `loop` reads one stretch of the tensor named `buffer` again and again, fetch the "
      "stretch that follows it in memory, spread evenly over that time. It hides the wait for the "
      "next panel of packed weights.";
  LoopRef loop;
  std::string buffer;
  TW_FIELDS(loop, buffer)
  void apply(Editor& editor) const;
};

struct StreamStores {
  static constexpr std::string_view called = "stream_stores";
  static constexpr std::string_view doc =
      "Let the vector stores of `block` bypass the caches, where their address allows it. It pays "
      "for a tensor that is too large to stay in them.";
  BlockRef block;
  TW_FIELDS(block)
  void apply(Editor& editor) const;
};

struct Blockize {
  static constexpr std::string_view called = "blockize";
  static constexpr std::string_view doc =
      "Wrap `loop` in a tile: a block that stands for the loop and all in it. Loops are not "
      "reordered or fused across a tile's edge.";
  LoopRef loop;
  TW_FIELDS(loop)
  BlockRef apply(Editor& editor) const;
};

struct Annotate {
  static constexpr std::string_view called = "annotate";
  static constexpr std::string_view doc =
      "Attach a note to a block or a loop, in place of any with that key. It never changes the "
      "code.";
  LoopOrBlock block_or_loop;
  std::string ann_key;
  std::variant<int64_t, std::string> ann_val;
  TW_FIELDS(block_or_loop, ann_key, ann_val)
  void apply(Editor& editor) const;
};

struct Unannotate {
  static constexpr std::string_view called = "unannotate";
  static constexpr std::string_view doc = "Remove the note `ann_key` from a block or a loop.";
  LoopOrBlock block_or_loop;
  std::string ann_key;
  TW_FIELDS(block_or_loop, ann_key)
  void apply(Editor& editor) const;
};

struct EnterPostproc {
  static constexpr std::string_view called = "enter_postproc";
  static constexpr std::string_view doc =
      "Mark where a trace's postprocessing begins. It changes nothing; a mutator that redraws a "
      "decision keeps only the steps before it.";
  // A structured binding cannot be empty.
  static constexpr std::string_view field_names{};
  static std::tuple<> fields() { return {}; }

  void apply(Editor&) const {}
};

// In primitives/placement.cc.

/// for i: b(i); for i: for r < 3: c(i, r)    =>    for i: for j < 3: b(i + j); for r < 3: c(i, r)
struct ComputeAt {
  static constexpr std::string_view called = "compute_at";
  static constexpr std::string_view doc =
      "Move `block` into `loop`, a loop of its readers, and compute there just what one iteration "
      "reads. The block gets new loops, one for each axis, less those that would run once.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  LoopRef loop;
  bool preserve_unit_loops = false;
  TW_FIELDS(block, loop, preserve_unit_loops)
  void apply(Editor& editor) const;
};

/// for i: for k: b(i, k); for i: c(i)    =>    for i: for k: b(i, k); c(i)
struct ReverseComputeAt {
  static constexpr std::string_view called = "reverse_compute_at";
  static constexpr std::string_view doc =
      "Move `block` into `loop`, a loop of a producer, and compute there just what one iteration "
      "makes ready. The block gets new loops, as in `compute_at`.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  LoopRef loop;
  bool preserve_unit_loops = false;
  TW_FIELDS(block, loop, preserve_unit_loops)
  void apply(Editor& editor) const;
};

/// b[i] = 2 * a[i]; c[i] = b[i] + 1    =>    c[i] = 2 * a[i] + 1, in the loops of c
struct ComputeInline {
  static constexpr std::string_view called = "compute_inline";
  static constexpr std::string_view doc =
      "Remove `block`, and compute its expression wherever its tensor is read.";
  BlockRef block;
  TW_FIELDS(block)
  void apply(Editor& editor) const;
};

/// b[i] = 2 * a[i]; c[i] = b[i] + 1    =>    c[i] = 2 * a[i] + 1, in the loops of b
struct ReverseComputeInline {
  static constexpr std::string_view called = "reverse_compute_inline";
  static constexpr std::string_view doc =
      "Remove `block`, and compute its expression in its last producer, which it must read one "
      "element to one. That block then writes this one's tensor.";
  BlockRef block;
  TW_FIELDS(block)
  void apply(Editor& editor) const;
};

// In primitives/caching.cc.

/// c[i] = f(a[i])    =>    a_local[i] = a[i]; c[i] = f(a_local[i])
struct CacheRead {
  static constexpr std::string_view called = "cache_read";
  static constexpr std::string_view doc =
      "Make `block`, and any `consumer_blocks`, read a copy of a tensor in `storage_scope` "
      "(as in `set_scope`). The tensor is given by name, or by position in order of first "
      "use. Returns the copying block. One that copies only constants at the top level runs once, "
      "when the kernel is created. Where `block` reads the tensor at several subscripts, `access` "
      "can pick one of them, in order of first use, for the copy to serve alone.";
  static constexpr size_t optional_count = 2;
  BlockRef block;
  BufferIndex read_buffer_index;
  std::string storage_scope;
  std::optional<std::vector<BlockRef>> consumer_blocks;
  std::optional<int64_t> access;
  TW_FIELDS(block, read_buffer_index, storage_scope, consumer_blocks, access)
  BlockRef apply(Editor& editor) const;
};

/// c[i] = f(i)    =>    c_local[i] = f(i); c[i] = c_local[i]
struct CacheWrite {
  static constexpr std::string_view called = "cache_write";
  static constexpr std::string_view doc =
      "Make `block` write a new tensor in `storage_scope` (as in `set_scope`). Returns the "
      "block that copies it to the old one.";
  BlockRef block;
  BufferIndex write_buffer_index;
  std::string storage_scope;
  TW_FIELDS(block, write_buffer_index, storage_scope)
  BlockRef apply(Editor& editor) const;
};

/// y[i] += x[i + r] * w[r]    =>    x_reindex[i, r] = x[i + r]; y[i] += x_reindex[i, r] * w[r]
struct Reindex {
  static constexpr std::string_view called = "reindex";
  static constexpr std::string_view doc =
      "Make `block` use a copy of a tensor that has one dimension for each axis in its subscripts. "
      "Elements may repeat, so at a tile of a convolution it is an implicit im2col. `buffer` is a "
      "name, (\"read\", position) or (\"write\", 0). Returns the copying block.";
  BlockRef block;
  BufferPick buffer;
  TW_FIELDS(block, buffer)
  BlockRef apply(Editor& editor) const;
};

/// y[i] += (x[i + r - 1] if 1 <= i + r <= N else 0) * w[r]
/// =>  x_padded[p] = x[p - 1] if 1 <= p <= N else 0; y[i] += x_padded[i + r] * w[r]
struct CachePadded {
  static constexpr std::string_view called = "cache_padded";
  static constexpr std::string_view doc =
      "Where `block` reads a tensor as `x[a] if lo <= a < hi else constant`, make it read a padded "
      "copy with no condition. The same for a subscript that is clamped, mirrored or wrapped "
      "around, as in `x[(i - k) % N]`. Returns the copying block.";
  BlockRef block;
  BufferIndex read_buffer_index;
  TW_FIELDS(block, read_buffer_index)
  BlockRef apply(Editor& editor) const;
};

/// t += exp(x[k]); y[i] = exp(x[i]) / t    =>    t_terms[k] = exp(x[k]); t += t_terms[k]; y[i] =
/// t_terms[i] / t
struct CacheTerms {
  static constexpr std::string_view called = "cache_terms";
  static constexpr std::string_view doc =
      "Store the terms of the reduction `block`, which must be in its plain loops, in a tensor of "
      "their own. Later blocks that compute the same terms read them from there, as a softmax does "
      "its exponentials. Returns the new block.";
  BlockRef block;
  TW_FIELDS(block)
  BlockRef apply(Editor& editor) const;
};

// In primitives/scans.cc.

/// for t: for b < 4: (g(t, b); h(t, b))    =>    for t: (for b < 4: g(t, b); for b < 4: h(t, b))
struct Distribute {
  static constexpr std::string_view called = "distribute";
  static constexpr std::string_view doc =
      "Give each block inside `loop` new loops of its own, one for each axis, over what it "
      "computes in one iteration. The blocks of one step of a scan can then be scheduled apart.";
  LoopRef loop;
  TW_FIELDS(loop)
  void apply(Editor& editor) const;
};

/// h[t] = f(h[t - 1])    =>    h_steps[t] = f(h_steps[t - 1]); h[t] = h_steps[t]
struct CacheSteps {
  static constexpr std::string_view called = "cache_steps";
  static constexpr std::string_view doc =
      "Make a scan write and read a new tensor in place of that of `block`. The new one may have "
      "any layout, and keeps only the steps that are still needed. Returns the block that copies "
      "it to the old one, after the scan.";
  BlockRef block;
  TW_FIELDS(block)
  BlockRef apply(Editor& editor) const;
};

// In primitives/storage.cc.

struct SetScope {
  static constexpr std::string_view called = "set_scope";
  static constexpr std::string_view doc =
      "Keep the intermediate that `block` writes in scratch memory (\"global\"), or on the stack "
      "or in registers (\"local\") if it is small enough. A GPU also has \"shared\", for all "
      "threads of a block, and \"warp\", for the fragments of a matrix instruction.";
  BlockRef block;
  BufferIndex buffer_index;
  std::string storage_scope;
  TW_FIELDS(block, buffer_index, storage_scope)
  void apply(Editor& editor) const;
};

struct StorageAlign {
  static constexpr std::string_view called = "storage_align";
  static constexpr std::string_view doc =
      "Pad the intermediate that `block` writes, so that the stride of dimension `axis`, in "
      "elements, is `offset` more than a multiple of `factor`.";
  BlockRef block;
  BufferIndex buffer_index;
  int64_t axis;
  int64_t factor;
  int64_t offset;
  TW_FIELDS(block, buffer_index, axis, factor, offset)
  void apply(Editor& editor) const;
};

struct TransformLayout {
  static constexpr std::string_view called = "transform_layout";
  static constexpr std::string_view doc =
      "Store an intermediate that `block` reads or writes at the indices that `index_map` gives. "
      "`buffer` is a name, (\"read\", position) or (\"write\", 0). Places that no element maps to "
      "hold `pad_value` if it is given, and never reach a result either way.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  BufferPick buffer;
  IndexMap index_map;
  std::optional<double> pad_value;
  TW_FIELDS(block, buffer, index_map, pad_value)
  void apply(Editor& editor) const;
};

struct RollingBuffer {
  static constexpr std::string_view called = "rolling_buffer";
  static constexpr std::string_view doc =
      "Where `block` is computed at a serial loop in windows that overlap, compute only the new "
      "rows of each window, and keep the others from the last iteration in a circular buffer.";
  BlockRef block;
  BufferIndex write_buffer_index;
  TW_FIELDS(block, write_buffer_index)
  void apply(Editor& editor) const;
};

struct PipelineFetch {
  static constexpr std::string_view called = "pipeline";
  static constexpr std::string_view doc =
      "Keep `depth` copies of the shared tensor that `block` writes at a serial loop, and fill "
      "those of later iterations while this one is read: 2 is double buffering. Plain copies are "
      "asynchronous where the GPU can do that, and the rest wait in registers.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  int64_t depth = 2;
  TW_FIELDS(block, depth)
  void apply(Editor& editor) const;
};

struct SwizzleRows {
  static constexpr std::string_view called = "swizzle";
  static constexpr std::string_view doc =
      "Permute the 16-byte chunks in each row of the shared tensor that `block` writes, so that "
      "eight rows of a column lie in different banks. Unlike `storage_align`, it takes no room.";
  BlockRef block;
  TW_FIELDS(block)
  void apply(Editor& editor) const;
};

// In primitives/reductions.cc.

/// for k: for j: c(j, k)    =>    for j: c_init(j); for k: for j: c(j, k)
struct DecomposeReduction {
  static constexpr std::string_view called = "decompose_reduction";
  static constexpr std::string_view doc =
      "Move the initialisation of `block` to a block of its own, just before `loop`, which must "
      "not be inside a reduction loop. Returns that block.";
  BlockRef block;
  LoopRef loop;
  TW_FIELDS(block, loop)
  BlockRef apply(Editor& editor) const;
};

/// for a: for b: y += x[a * 4 + b]    =>    for a: for b: y_rf[a] += x[a * 4 + b]; for a: y +=
/// y_rf[a]
struct Rfactor {
  static constexpr std::string_view called = "rfactor";
  static constexpr std::string_view doc =
      "Give each iteration of the reduction loop `loop` a partial result of its own, in a new "
      "tensor with one more dimension at `factor_axis`, so that the loop can be parallel. Returns "
      "the block of the partial results; the old block then combines them.";
  LoopRef loop;
  int64_t factor_axis;
  TW_FIELDS(loop, factor_axis)
  BlockRef apply(Editor& editor) const;
};

/// for k < 2: c[i] += a[i, k] * b[k]
/// =>  c[i] = mul_add(a[i, 1], b[1], mul_add(a[i, 0], b[0], 0))
struct ExpandReduction {
  static constexpr std::string_view called = "expand_reduction";
  static constexpr std::string_view doc =
      "Write out the terms of the reduction `block` in one expression. It must be in its plain "
      "loops and have a fixed number of terms, at most 32. It is then elementwise, so it can be "
      "inlined.";
  /// Lowering leaves a sum of this many terms alone, however it is scheduled.
  static constexpr int64_t kMostTerms = 32;
  BlockRef block;
  TW_FIELDS(block)
  void apply(Editor& editor) const;
};

/// c[i < 7] += a[i, k]    =>    a_pad[i < 8, k] = a[i, k] or 0; c_pad[i < 8] += a_pad[i, k]; c =
/// c_pad
struct PadEinsum {
  static constexpr std::string_view called = "pad_einsum";
  static constexpr std::string_view doc =
      "Round each axis of `block` up to a multiple of its number in `padding`, so that tiles have "
      "no edge. The block must be in its plain loops, and index tensors by bare axes. It then "
      "works on padded copies, named `*_pad`; the padding never reaches a result.";
  BlockRef block;
  std::vector<int64_t> padding;
  TW_FIELDS(block, padding)
  void apply(Editor& editor) const;
};

// In primitives/online_softmax.cc.

/// m = max(x[j]); t = sum(exp(x[j] - m))
/// =>  m_b[b] = max(x[j] in b); t_b[b] = sum(exp(x[j] - m_b[b]) in b)
///     m = max(m_b[b]); t = sum(t_b[b] * exp(m_b[b] - m))
struct OnlineSoftmax {
  static constexpr std::string_view called = "online_softmax";
  static constexpr std::string_view doc =
      "Cut `block`, a maximum or minimum of floats along one axis, into blocks of `size` terms, "
      "and with it each later sum along that axis whose terms depend on it only by a factor, as "
      "`exp(x[j] - top) * v[j]` does. A block's sums, named `*_blocks`, then need only that "
      "block's own extreme, and are rescaled when they are combined. All must be in their plain "
      "loops. It is refused under `strict`.";
  BlockRef block;
  int64_t size;
  TW_FIELDS(block, size)
  static Arithmetic arithmetic(std::span<const TraceValue> operands);
  void apply(Editor& editor) const;
};

// In primitives/running_softmax.cc.

/// m = max(x[j]); t = sum(exp(x[j] - m))
/// =>  m_r[b] = max(m_r[b - 1], x[j] in b)
///     t_r[b] = t_r[b - 1] * exp(m_r[b - 1] - m_r[b]) + sum(exp(x[j] - m_r[b]) in b)
struct RunningSoftmax {
  static constexpr std::string_view called = "running_softmax";
  static constexpr std::string_view doc =
      "As `online_softmax`, but the blocks are the steps of a scan, whose tensors `*_running` hold "
      "the extreme and the sums so far. The blocks are dealt out in turn to `parts` such scans, "
      "which are combined at the end. `weights` says what becomes of the factors that multiply "
      "`f16` or `bf16` values: \"wide\" leaves them; \"split\" makes each the sum of enough "
      "numbers "
      "of that type to keep its precision, so that tensor cores can take them; \"rounded\" makes "
      "it one, and is approximate. Returns the loop of the steps. It is refused under `strict`.";
  BlockRef block;
  int64_t size;
  int64_t parts;
  std::string weights;
  TW_FIELDS(block, size, parts, weights)
  static Arithmetic arithmetic(std::span<const TraceValue> operands);
  LoopRef apply(Editor& editor) const;
};

// In primitives/winograd.cc.

struct Winograd {
  static constexpr std::string_view called = "winograd";
  static constexpr std::string_view doc =
      "Rewrite `block`, a 3 x 3 convolution of stride 1 in its plain loops, as Winograd's "
      "transforms and products over tiles of `tile` x `tile` results (2 or 4). It takes 2.25 or 4 "
      "times fewer multiplications. Tiles of 2 keep the four rules of the default arithmetic. "
      "Tiles of 4 are approximate: the error is about 1e-5 of the largest result in a tile, and a "
      "NaN or an infinity spreads within it. Both are refused under `strict`. A convolution of "
      "bytes takes tiles of 2, in 16-bit integers, and its result is exact; its sum must "
      "not be able to pass 2^29.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  int64_t tile = 2;
  TW_FIELDS(block, tile)
  static Arithmetic arithmetic(std::span<const TraceValue> operands);
  void apply(Editor& editor) const;
};

// In primitives/bit_fields.cc.

/// c[j] += a[k] * i32(w[k, j // 2] >> j % 2 * 4 & 15)
/// =>  w_fields[j, i] = (those of k = 2 i and 2 i + 1);  c[j] += a[k] * i32(w_fields[j, k // 2] >>
/// ...)
struct CacheFields {
  static constexpr std::string_view called = "cache_fields";
  static constexpr std::string_view doc =
      "Make a sum of products, in its plain loops, read the integers of 1, 2 or 4 bits that it "
      "takes from the tensor named `buffer` from a new one, `*_fields`, and return its block. Each "
      "byte of that holds terms that lie `run` apart along the last reduction axis, so that one "
      "shift and one mask give `run` terms in a row.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  std::string buffer;
  int64_t run = 1;
  TW_FIELDS(block, buffer, run)
  BlockRef apply(Editor& editor) const;
};

// In primitives/tensorization.cc.

/// c[i, j] += (i32(a[i, k]) - z) * i32(b[k, j])
/// =>  c_b[j] += i32(b[k, j]); c_raw[i, j] += i32(a[i, k]) * i32(b[k, j]); c = c_raw - z * c_b
struct CastOperands {
  static constexpr std::string_view called = "cast_operands";
  static constexpr std::string_view doc =
      "Make a sum of products, in its plain loops, read its two factors from tensors of the two "
      "`types`, which are named `*_u8` and so on. No value may be lost. An integer factor that "
      "fits "
      "only without its zero point, or when moved by a constant, is stored so, and a last block "
      "corrects the sum exactly.";
  BlockRef block;
  std::vector<std::string> types;
  TW_FIELDS(block, types)
  void apply(Editor& editor) const;
};

/// for i < 8: for k < 2: c[i] += i32(a[k]) * i32(b[i, k])    =>    c[0:8] = vpmaddwd(c, a, b)
struct Tensorize {
  static constexpr std::string_view called = "tensorize";
  static constexpr std::string_view doc =
      "Run a loop and those in it as one [tensor intrinsic](intrinsics.md). They must hold one "
      "reduction and have the extents of the intrinsic's axes, in any order. A block stands for "
      "its "
      "innermost loops, or a tile for all of its own. The loops may hang over the block's edge.";
  LoopOrBlock block_or_loop;
  std::string tensor_intrin;
  TW_FIELDS(block_or_loop, tensor_intrin)
  void apply(Editor& editor) const;
};

}  // namespace tw::prim
