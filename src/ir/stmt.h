// Statements. A schedule sees only `For`, `Block`, `Store` and `Seq`; lowering brings the rest.
#pragma once

#include <string>
#include <vector>

#include "ir/expr.h"

namespace tw {

/// An empty handle is the statement that does nothing.
class Stmt : public Handle {
 public:
  Stmt() = default;
  /// Makes a node: `Stmt loop = For{...};`
  template <class T>
    requires std::is_same_v<typename T::Family, Stmt>
  Stmt(T fields) : Stmt(Ref<T>(std::move(fields))) {}
};

/// A note on a loop or block for whoever schedules it next. It never changes the result.
struct Annotation {
  std::string key;
  std::string value;
  TW_FIELDS(key, value)
};

enum class LoopKind : uint8_t {
  serial,
  parallel,
  vectorized,
  unrolled,
  // Bound to an axis of a GPU launch, in the order of `ThreadAxis`. Such a loop still means what a
  // serial one would: "analysis/threads.h" says which thread does what.
  block_x,
  block_y,
  block_z,
  thread_x,
  thread_y,
  thread_z,
};

constexpr bool is_bound(LoopKind kind) { return kind >= LoopKind::block_x; }
constexpr bool is_bound_to_threads(LoopKind kind) { return kind >= LoopKind::thread_x; }
constexpr bool is_bound_to_blocks(LoopKind kind) {
  return is_bound(kind) && !is_bound_to_threads(kind);
}
/// Whether iterations may overlap in time.
constexpr bool is_concurrent(LoopKind kind) {
  return kind != LoopKind::serial && kind != LoopKind::unrolled;
}
constexpr LoopKind bound_to(ThreadAxis axis) {
  return static_cast<LoopKind>(static_cast<int>(LoopKind::block_x) + static_cast<int>(axis));
}
/// Of a loop that is bound.
constexpr ThreadAxis axis_of(LoopKind kind) {
  return static_cast<ThreadAxis>(static_cast<int>(kind) - static_cast<int>(LoopKind::block_x));
}

/// Asks that what an iteration reads of `buffer` be fetched `distance` iterations earlier.
struct PrefetchHint {
  /// As a distance: fetch the memory after what the whole loop reads, a little at each step.
  static constexpr int64_t kFollowing = 0;

  Buffer buffer;
  int64_t distance;
  TW_FIELDS(buffer, distance)
};

/// Runs `body` once for each value of `var` in [0, extent).
struct For {
  TW_NODE(For, Stmt);
  Var var;      ///< Also the loop's identity in a schedule.
  Expr extent;  ///< Nothing runs if it is not positive.
  LoopKind kind = LoopKind::serial;
  Stmt body;
  std::vector<PrefetchHint> prefetches;
  std::vector<Annotation> annotations;
  /// If set, this loop and those in it do what one such instruction does, and lowering uses it.
  const Intrinsic* intrinsic = nullptr;
  TW_FIELDS(var, extent, kind, body, prefetches, annotations, intrinsic)
};

enum class AxisKind : uint8_t { spatial, reduction };

/// One dimension of a block's domain, and its value in terms of the loops around the block.
struct Axis {
  Var var;
  Expr extent;  ///< An expression of the function's sizes.
  AxisKind kind = AxisKind::spatial;
  Expr binding;
  TW_FIELDS(var, extent, kind, binding)
};

enum class BlockRole : uint8_t {
  /// Defines its tensor. If it reduces, then just before its outermost reduction loop, the elements
  /// that it will update inside that loop are set to the reducer's identity.
  compute,
  init,  ///< Stores what an `update` block starts from: the identity, or an old value.
  /// Reduces onto what is already there. With no reducer it reads that element itself, and must
  /// take its terms in order.
  update,
  tile,  ///< Has no axes, and holds loops and blocks that are scheduled as one unit.
};

/// The identity of a block in a schedule. Structural equality ignores it.
enum class BlockId : uint64_t {};

/// One stage of a kernel. Unless it is a tile, its body is one `Store` whose indices are its
/// spatial axes, in order, and whose value uses no variables but its axes and the sizes.
///
/// An iteration runs the body only if every axis is in [0, extent) and the guard holds. As the
/// domain is part of the block, no step can lose the test for a tile that hangs over the edge.
struct Block {
  TW_NODE(Block, Stmt);
  BlockId id;
  std::string name;
  BlockRole role = BlockRole::compute;
  std::vector<Axis> axes;   ///< The spatial ones first.
  std::vector<Expr> guard;  ///< Conditions on the loops around the block; all must hold.
  Stmt body;
  std::vector<Annotation> annotations;
  TW_FIELDS(id, name, role, axes, guard, body, annotations)
};

/// Writes an element, or with a vector index one for each lane, in the order of the lanes.
struct Store {
  TW_NODE(Store, Stmt);
  Buffer buffer;
  std::vector<Expr> indices;
  Expr value;
  Reducer reducer = Reducer::none;  ///< If set, `value` is combined with what is there.
  Expr mask;                        ///< Optional, for vectors: a lane that is off is not written.
  bool streaming = false;           ///< Bypass the caches, where the address allows it.
  /// Nothing reads the elements of lanes that are off, so a vectorized loop need not mask it.
  bool speculative = false;
  TW_FIELDS(buffer, indices, value, reducer, mask, streaming, speculative)
};

struct Seq {
  TW_NODE(Seq, Stmt);
  std::vector<Stmt> stmts;
  TW_FIELDS(stmts)
};

struct If {
  TW_NODE(If, Stmt);
  Expr condition;  ///< A scalar.
  Stmt then_body;
  Stmt else_body;
  TW_FIELDS(condition, then_body, else_body)
};

struct Let {
  TW_NODE(Let, Stmt);
  Var var;
  Expr value;
  Stmt body;
  TW_FIELDS(var, value, body)
};

enum class Scope : uint8_t {
  /// In a scratch arena, unless it is tiny. Inside a GPU launch: as `local` if it can be, else as
  /// `shared`.
  global,
  /// On the stack or in registers, unless it is too large. On a GPU, a thread reads only what it
  /// wrote itself.
  local,
  shared,  ///< In the memory that the threads of a GPU block have in common.
  /// In the registers of a warp or a warpgroup, spread over its lanes as a matrix instruction
  /// wants.
  warp,
};

enum class Swizzle : uint8_t {
  none,
  /// Permutes the 16-byte chunks of each row, so that a column of them meets no bank twice.
  chunks,
};

/// How a buffer in shared memory is stored. Lowering applies it once the buffer has its size.
struct Staging {
  Swizzle swizzle = Swizzle::none;
  /// The copies of it. With more than one, its loop fills those of later iterations ahead.
  int pipeline_depth = 1;
  TW_FIELDS(swizzle, pipeline_depth)
};

/// Gives `buffer` uninitialised memory while `body` runs.
struct Allocate {
  TW_NODE(Allocate, Stmt);
  Buffer buffer;
  Expr arena;   ///< A `pointer`; without one the memory is on the stack, or in registers.
  Expr offset;  ///< In bytes from `arena`, and a multiple of the cache line.
  Stmt body;
  // The rest last only until GPU lowering has laid out the shared memory of a launch.
  bool shared = false;
  Staging staging;
  int64_t row_length = 0;  ///< In elements, before the buffer was made flat.
  TW_FIELDS(buffer, arena, offset, body, shared, staging, row_length)
};

/// Runs `body` once on each worker. The body is a parallel loop of `iterations`, which the workers
/// share out, under any number of `Let`s.
struct Team {
  TW_NODE(Team, Stmt);
  Expr iterations;
  Stmt body;
  TW_FIELDS(iterations, body)
};

/// Starts to fetch the cache line of an element. It may be outside the buffer.
struct Prefetch {
  TW_NODE(Prefetch, Stmt);
  Buffer buffer;
  std::vector<Expr> indices;
  TW_FIELDS(buffer, indices)
};

/// One instruction on a processor's tile registers. They belong to the thread.
struct TileStep {
  enum Kind : uint8_t { zero, load, store, multiply };

  TW_NODE(TileStep, Stmt);
  Kind kind;
  const Intrinsic* intrinsic;
  /// The number of a register, and to `multiply` those of the operands. They end up as constants.
  std::vector<Expr> tiles;
  /// To `load` or `store`: a `Load` of the first element, of which only the address is taken.
  Expr first;
  Expr stride;  ///< Elements from one row to the next.
  TW_FIELDS(kind, intrinsic, tiles, first, stride)
};

/// Queues a device function. It starts when all that was queued before it has ended.
struct Launch {
  TW_NODE(Launch, Stmt);
  size_t kernel;                  ///< Its position in the module's `kernels`.
  std::vector<Buffer> arguments;  ///< One for each of its parameters.
  Expr stream;                    ///< A `pointer`.
  TW_FIELDS(kernel, arguments, stream)
};

// The rest are found only in device functions.

/// Waits for all threads of the block, and makes their accesses to shared memory so far visible to
/// one another. Either all of them reach it, or none.
struct Barrier {
  TW_NODE(Barrier, Stmt);
  bool orders_global = false;  ///< Their accesses to parameters too.
  int pending_products = 0;    ///< The groups of asynchronous products that may run on past it.
  TW_FIELDS(orders_global, pending_products)
};

/// The place of an element in a flat buffer.
struct Address {
  Buffer buffer;
  Expr index;
  TW_FIELDS(buffer, index)
};

/// Moves `count` adjacent elements in one access. They take 2, 4, 8 or 16 bytes, and both addresses
/// are multiples of that, given that every buffer starts at a multiple of 16.
struct Copy {
  TW_NODE(Copy, Stmt);
  Address to;
  Address from;
  int count;
  Expr condition;  ///< Optional. Where it fails, `from` is not evaluated, and `to` gets zeros.
  /// From a parameter to shared memory, of at least 4 bytes, and ended only by a `Fence`.
  bool asynchronous = false;
  TW_FIELDS(to, from, count, condition, asynchronous)
};

/// Copies and products that run beside their thread are waited for in groups.
enum class FenceKind : uint8_t {
  commit_copies,  ///< Makes a group of the thread's copies that are in none, even if empty.
  await_copies,   ///< Waits until all of those groups have ended, but for the last `pending`.
  commit_products,
  await_products,
  begin_products,  ///< Lets products see what the thread has written to its registers.
  publish_shared,  ///< Lets products see what it has written to shared memory, after a barrier.
};

struct Fence {
  TW_NODE(Fence, Stmt);
  FenceKind kind;
  int pending = 0;
  TW_FIELDS(kind, pending)
};

/// The device's compiler moves no access to an array of registers past it. It stands before the
/// products that use the array, and after the wait for those that write it.
struct Settle {
  TW_NODE(Settle, Stmt);
  Address registers;
  TW_FIELDS(registers)
};

/// PTX's `ldmatrix`, by a whole warp: reads `count` (1, 2 or 4) matrices of 8 rows of 16 bytes from
/// shared memory. Lane `8 * m + r` gives in `from` the row `r` of the matrix `m`. Each lane gets 4
/// bytes of each matrix, one after another from `to`, which is in its registers.
struct MatrixLoad {
  TW_NODE(MatrixLoad, Stmt);
  Address to;
  Address from;
  int count;
  bool transposed;  ///< As matrices of 16-bit elements.
  TW_FIELDS(to, from, count, transposed)
};

/// How an operand lies in shared memory.
struct SharedMatrix {
  int64_t row = 0;  ///< Elements from one row to the next; 0 for an operand in registers.
  bool is_transposed = false;  ///< Each term has a row, as opposed to lying along the rows.
  /// Once it is swizzled, longer rows are cut into panels that lie this many elements apart.
  int64_t panel = 0;
  TW_FIELDS(row, is_transposed, panel)
};

/// `c += a * b`, by all lanes of a warp or a warpgroup. An address in registers is the start of a
/// lane's part of a fragment, and one in shared memory that of the whole operand. A warpgroup's
/// product is asynchronous, and may stand for several that lie side by side in `c` and `b`.
struct MatrixMultiply {
  TW_NODE(MatrixMultiply, Stmt);
  const Intrinsic* intrinsic;
  Address c;
  Address a;
  Address b;
  SharedMatrix a_layout;
  SharedMatrix b_layout;
  int count = 1;
  bool overwrites = false;  ///< It takes `c` to be 0.
  TW_FIELDS(intrinsic, c, a, b, a_layout, b_layout, count, overwrites)
};

/// "serial", "unrolled", "threadIdx.x".
std::string_view name_of(LoopKind kind);
/// "global", "shared".
std::string_view name_of(Scope scope);

/// The store of a block that is not a tile.
inline const Store& store_of(const Block& block) {
  const auto* store = block.body.as<Store>();
  TW_CHECK(store != nullptr);
  return *store;
}

}  // namespace tw
