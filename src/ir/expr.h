// Expressions. They have no effects, except that a failed `CheckedIndex` ends the call.
// Make them with the functions of "ir/build.h", which check and derive their types.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/node.h"
#include "support/fields.h"

namespace tw {

class Expr : public Handle {
 public:
  Expr() = default;
  /// An integer is a constant of type `index`.
  template <class Int>
    requires(std::is_integral_v<Int> && !std::is_same_v<Int, bool>)
  Expr(Int value) : Expr(index_constant(static_cast<int64_t>(value))) {}

  Type type() const { return node_->type; }
  DType dtype() const { return node_->type.scalar; }
  int lanes() const { return node_->type.lanes; }

 private:
  static Expr index_constant(int64_t value);
};

/// A tensor's name, element type and logical shape. Copies are the same buffer.
class Buffer {
 public:
  struct Info {
    uint64_t id;
    std::string name;
    DType dtype;
    std::vector<Expr> shape;  ///< Expressions of the function's sizes.
  };

  Buffer() = default;
  Buffer(std::string name, DType dtype, std::vector<Expr> shape);

  const Info* operator->() const { return info_.get(); }
  bool defined() const { return info_ != nullptr; }
  bool operator==(const Buffer&) const = default;
  bool operator<(const Buffer& other) const { return info_->id < other->id; }

 private:
  std::shared_ptr<const Info> info_;
};

/// An integer or boolean scalar, already wrapped to its type. A `u64` keeps its bits.
struct IntImm {
  TW_NODE(IntImm, Expr);
  int64_t value;
  TW_FIELDS(value)
};

/// A float scalar, already rounded to its type.
struct FloatImm {
  TW_NODE(FloatImm, Expr);
  double value;
  TW_FIELDS(value)
};

struct Variable {
  TW_NODE(Variable, Expr);
  uint64_t id;       ///< The identity; for a loop's variable, also the loop's in a schedule.
  std::string name;  ///< For people only.
  TW_FIELDS(id, name)
};

/// A field of this type binds the variable; a use of it is an `Expr`.
using Var = Ref<Variable>;

enum class UnaryOp : uint8_t {
  neg,
  abs,
  invert,     ///< `not` of a boolean, `~` of an integer.
  popcount,   ///< How many bits of an integer are set, in its own type.
  to_bits,    ///< The bits of any float, as the unsigned integer of its width.
  from_bits,  ///< The `f16`, `f32` or `f64` whose bits are a `u16`, a `u32` or a `u64`.
  // The rest take `f32` or `f64`.
  stored,  ///< The operand as a tensor would hold it: a product under this is always rounded.
  sqrt,
  rsqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  erfc,
  sigmoid,
  gelu,
  floor,
  ceil,
  round,  ///< Ties go to even.
};

struct Unary {
  TW_NODE(Unary, Expr);
  UnaryOp op;
  Expr a;
  TW_FIELDS(op, a)
};

/// Both operands have one type, which is never a narrow float, and both are always evaluated.
/// Integers wrap.
enum class BinaryOp : uint8_t {
  add,
  sub,
  mul,
  div,        ///< Of floats.
  floor_div,  ///< As in Python; an integer by zero gives 0, a float by zero what `div` gives.
  floor_mod,  ///< As in Python; an integer by zero gives 0, a float by zero NaN.
  pow,        ///< For integers, `b` is a constant of 0 or more.
  min,        ///< NaN wins.
  max,        ///< NaN wins.
  atan2,      ///< Of floats: the angle of the point whose y is `a` and whose x is `b`.
  bit_and,    ///< Of integers or booleans, as are the next two.
  bit_or,
  bit_xor,
  shl,  ///< A count outside the type's width shifts every bit out.
  shr,  ///< The same; a signed value fills with its sign.
  lt,
  le,
  eq,
  ne,  ///< The only comparison that holds for NaN.
};

struct Binary {
  TW_NODE(Binary, Expr);
  BinaryOp op;
  Expr a;
  Expr b;
  TW_FIELDS(op, a, b)
};

/// `a * b + c` of floats, rounded once where the target has the instruction. Only the term of a sum
/// becomes one: no other multiply is ever fused with an add.
struct MulAdd {
  TW_NODE(MulAdd, Expr);
  Expr a;
  Expr b;
  Expr c;
  TW_FIELDS(a, b, c)
};

/// Converts to the node's type. Integers wrap; floats round once to nearest even; a float becomes
/// an integer by truncating and saturating, NaN giving 0; a boolean is `value != 0`.
struct Cast {
  TW_NODE(Cast, Expr);
  Expr value;
  TW_FIELDS(value)
};

/// Under a scalar condition, what is not chosen is not evaluated. Under a vector condition both
/// sides are, so their loads and checks carry masks.
struct Select {
  TW_NODE(Select, Expr);
  Expr condition;
  Expr if_true;
  Expr if_false;
  TW_FIELDS(condition, if_true, if_false)
};

/// An element, or with a vector index one for each lane.
struct Load {
  TW_NODE(Load, Expr);
  Buffer buffer;
  std::vector<Expr> indices;
  Expr mask;  ///< Optional, for vectors: a lane that is off touches no memory and gives 0.
  TW_FIELDS(buffer, indices, mask)
};

/// An `i64` or `index` value as an `index`. The call fails unless it is in [0, extent).
struct CheckedIndex {
  TW_NODE(CheckedIndex, Expr);
  Expr value;
  Expr extent;        ///< A scalar.
  Expr mask;          ///< Optional, for vectors: a lane that is off is not checked.
  std::string place;  ///< The whole message for the user, with the place in the kernel's text.
  TW_FIELDS(value, extent, mask, place)
};

/// The vector of `base + lane * stride`, of type `index`.
struct Ramp {
  TW_NODE(Ramp, Expr);
  Expr base;
  Expr stride;
  TW_FIELDS(base, stride)
};

/// A scalar in every lane.
struct Broadcast {
  TW_NODE(Broadcast, Expr);
  Expr value;
  TW_FIELDS(value)
};

/// Picks from the lanes of `a` followed by those of `b`, which have one type.
struct Shuffle {
  TW_NODE(Shuffle, Expr);
  Expr a;
  Expr b;
  std::vector<int> picks;
  TW_FIELDS(a, b, picks)
};

/// A way to combine values. All but the sorts are associative and commutative operators.
enum class Reducer : uint8_t {
  none,
  sum,
  prod,
  max,
  min,
  // Only in a block, whose last two axes are then a place and a term. The element at a place is
  // the number of the term that a stable sort puts there. NaN is the largest value.
  ascending,
  descending,
};

constexpr bool is_sort(Reducer reducer) { return reducer >= Reducer::ascending; }

/// Combines the lanes of a vector into a scalar, in an order that is fixed but not specified.
struct ReduceLanes {
  TW_NODE(ReduceLanes, Expr);
  Reducer reducer;
  Expr value;
  TW_FIELDS(reducer, value)
};

struct Intrinsic;

/// The accumulators after one step of an intrinsic. Its arguments are the accumulators and then the
/// operands, each a row-major vector, or the number of the tile register that holds it.
struct Instruction {
  TW_NODE(Instruction, Expr);
  const Intrinsic* intrinsic;
  std::vector<Expr> arguments;
  TW_FIELDS(intrinsic, arguments)
};

enum class ContextKind : uint8_t {
  call_arena,    ///< Scratch memory that lives for the call.
  worker_arena,  ///< Scratch memory of the worker that asks; only inside a `Team`.
  stream,        ///< The queue of a GPU that the call's launches go to.
};

/// Asks the runtime for a `pointer`. Equal requests in one scope give the same answer.
struct Context {
  TW_NODE(Context, Expr);
  ContextKind kind;
  std::vector<Expr> arguments;
  TW_FIELDS(kind, arguments)
};

/// The axes of a GPU launch: a grid of blocks, each of which is a box of threads.
enum class ThreadAxis : uint8_t { block_x, block_y, block_z, thread_x, thread_y, thread_z };

inline constexpr std::array kGridAxes = {ThreadAxis::block_x, ThreadAxis::block_y,
                                         ThreadAxis::block_z};
inline constexpr std::array kBlockAxes = {ThreadAxis::thread_x, ThreadAxis::thread_y,
                                          ThreadAxis::thread_z};

/// Whether the axis counts the blocks of the grid, as opposed to the threads of a block.
constexpr bool is_grid_axis(ThreadAxis axis) { return axis <= ThreadAxis::block_z; }
/// 0 for x, 1 for y and 2 for z.
constexpr size_t dimension_of(ThreadAxis axis) { return static_cast<size_t>(axis) % 3; }

/// In a device function, the running thread's `index` along an axis of the launch.
struct ThreadIndex {
  TW_NODE(ThreadIndex, Expr);
  ThreadAxis axis;
  Expr extent;  ///< The launch's, so that the value has bounds.
  TW_FIELDS(axis, extent)
};

/// The scalar `value` of the thread whose lane in the warp is this one's xor `lane_mask`. All
/// threads of the warp evaluate it together.
struct WarpShuffle {
  TW_NODE(WarpShuffle, Expr);
  Expr value;
  int lane_mask;
  TW_FIELDS(value, lane_mask)
};

// The last two are found only in a program, before it is cut into stages.

/// `start <= var < end`, from 0 if `start` is empty. A bound is an `index` or an `i64`.
struct IndexRange {
  Var var;
  Expr start;
  Expr end;
  TW_FIELDS(var, start, end)
};

/// Combines `term` over the ranges, each of which may use the indices before it.
struct Reduce {
  TW_NODE(Reduce, Expr);
  Reducer reducer;
  /// The result is the first value of its one index at which the term has the extreme.
  bool finds_position = false;
  std::vector<IndexRange> ranges;
  Expr term;
  Expr place;       ///< Of a sort, which gives the index that it puts there. Outside the range.
  int ordinal = 0;  ///< Among the reductions of its definition. Its stage is named by it.
  TW_FIELDS(reducer, finds_position, ranges, term, place, ordinal)
};

/// An `index` as the node's integer type, which must hold it. A `Cast` would wrap.
struct Fit {
  TW_NODE(Fit, Expr);
  Expr value;
  TW_FIELDS(value)
};

/// Whether it is a root or takes a polynomial, and so costs many instructions.
constexpr bool is_math_function(UnaryOp op) { return op >= UnaryOp::sqrt && op <= UnaryOp::gelu; }
constexpr bool is_comparison(BinaryOp op) { return op >= BinaryOp::lt; }
/// Whether it is written as a function, and not between its operands.
constexpr bool is_function(BinaryOp op) { return op >= BinaryOp::min && op <= BinaryOp::atan2; }

/// The type of what `op` makes of an operand.
DType result_of(UnaryOp op, DType operand);

/// The spelling in kernel text: "exp", "+", "min", "sum".
std::string_view name_of(UnaryOp op);
std::string_view name_of(BinaryOp op);
std::string_view name_of(Reducer reducer);
/// "blockIdx.x", "threadIdx.y".
std::string_view name_of(ThreadAxis axis);

/// The value of an integer or boolean constant.
inline std::optional<int64_t> as_int(const Expr& e) {
  if (const auto* constant = e.as<IntImm>()) return constant->value;
  return std::nullopt;
}

inline bool is_const(const Expr& e, int64_t value) { return as_int(e) == value; }

/// The node if it is a `Binary` with that operator, else null.
inline const Binary* as_binary(const Expr& e, BinaryOp op) {
  const auto* node = e.as<Binary>();
  return node != nullptr && node->op == op ? node : nullptr;
}

}  // namespace tw
