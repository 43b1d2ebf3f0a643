// Functions: a kernel before, during and after scheduling.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <string>
#include <vector>

#include "ir/stmt.h"

namespace tw {

/// No extent is larger, so that index arithmetic has room in 64 bits.
constexpr int64_t kMaxExtent = int64_t{1} << 40;

/// A size that stays open until the call, within [lo, hi].
struct Size {
  Var var;
  int64_t lo = 0;
  int64_t hi = kMaxExtent;
  int64_t typical = 0;  ///< The value that its schedule should suit best, or 0 if none is known.
  TW_FIELDS(var, lo, hi, typical)
};

/// What an extent is taken to be where nothing says.
constexpr int64_t kUsualExtent = 256;

/// The value of an open size that a schedule should suit best.
inline int64_t typical_value(const Size& size) {
  return std::clamp(size.typical > 0 ? size.typical : kUsualExtent, size.lo, size.hi);
}

enum class ParamRole : uint8_t {
  input,
  constant,  ///< An input that is the same in every call. Its shape has no open size.
  output,
  packed,  ///< Made by lowering: written by a module's `prepare` and read by its `run`.
  inout,   ///< An input that the call changes in place. It stands among the inputs.
};

/// Whether the caller supplies its values.
constexpr bool is_given(ParamRole role) {
  return role == ParamRole::input || role == ParamRole::constant || role == ParamRole::inout;
}
/// Whether a call stores to it.
constexpr bool is_written(ParamRole role) {
  return role == ParamRole::output || role == ParamRole::inout;
}

struct Param {
  Buffer buffer;
  ParamRole role = ParamRole::input;
  TW_FIELDS(buffer, role)
};

/// Maps the indices `from` to the indices `to`, one to one.
struct IndexMap {
  std::vector<Var> from;
  std::vector<Expr> to;
  TW_FIELDS(from, to)
};

/// Pads a buffer so that the stride of `dimension` is `offset` more than a multiple of `factor`.
struct StrideAlignment {
  int64_t dimension;
  int64_t factor;
  int64_t offset;
  TW_FIELDS(dimension, factor, offset)
};

/// An intermediate tensor and how it is stored. Blocks always use its logical indices: lowering
/// applies the layout, and gives it memory in the innermost loop that holds all its accesses.
struct Temp {
  Buffer buffer;
  Scope scope = Scope::global;
  IndexMap layout;  ///< Empty for row-major.
  Expr pad_value;   ///< Optional: what the memory holds where the layout puts no element.
  std::vector<StrideAlignment> alignments;
  /// Keeps, from one iteration of its loop to the next, the rows that both would compute.
  bool rolls = false;
  Staging staging;  ///< Only in the scope `shared`.
  /// Has memory for all its elements at once, even if one loop holds all its accesses.
  bool stays_whole = false;
  /// Is computed in every call, even if from constants alone.
  bool per_call = false;
  TW_FIELDS(buffer, scope, layout, pad_value, alignments, rolls, staging, stays_whole, per_call)
};

/// What an `inout` parameter held when the call began. Until lowering it is a tensor of its own,
/// which nothing writes, so that a read says which of the two values it wants.
struct OldValue {
  Buffer buffer;
  Buffer param;
  TW_FIELDS(buffer, param)
};

/// Where the elements of a parameter lie, if it is not dense. A call gives the lowest of their
/// addresses, and nothing between them is written.
struct StridedParam {
  /// The stride of an axis that follows on from the later ones: the magnitude of the next stride
  /// that is not 0, times that axis's extent; or 1 if there is none. It serves any sizes.
  static constexpr int64_t kAdjacent = std::numeric_limits<int64_t>::min();

  std::string name;
  std::vector<int64_t> strides;  ///< For each axis, in elements.
  TW_FIELDS(name, strides)
};

struct Func {
  std::string name;
  std::vector<Size> sizes;
  std::vector<Param>
      params;               ///< In the order of the signature: inputs and constants, then outputs.
  std::vector<Temp> temps;  ///< Those that no `Allocate` has placed yet.
  Stmt body;
  Expr call_arena_bytes = 0;    ///< Set by lowering, as an expression of the sizes.
  Expr worker_arena_bytes = 0;  ///< The same.
  std::vector<OldValue> old_values;
  std::vector<StridedParam> strided;  ///< Until the buffers are flat, and only for a processor.
  TW_FIELDS(name, sizes, params, temps, body, call_arena_bytes, worker_arena_bytes, old_values,
            strided)
};

/// A flat buffer of constant size in the shared memory of a block.
struct SharedBuffer {
  Buffer buffer;
  int64_t offset;  ///< In bytes, and a multiple of 128.
};

/// What each thread of a GPU launch runs, and how many threads there are.
struct DeviceFunc {
  std::string name;         ///< An identifier of C that no other in its module has.
  std::vector<Size> sizes;  ///< All of the module's. They are its arguments after `params`.
  /// Flat buffers that do not overlap: an `output` if it writes one, else an `input`.
  std::vector<Param> params;
  /// Expressions of the sizes. If one is not positive, nothing is to be launched.
  std::array<Expr, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  std::vector<SharedBuffer> shared;
  int64_t shared_bytes = 0;
  /// Scalar code: it has no vector, reducer or `Context`. A loop is serial, or is marked as
  /// unrolled for the device's compiler. An `Allocate` has a constant size, and is a thread's own.
  /// A `ThreadIndex` is only in the value of a `Let`.
  ///
  /// No thread leaves early, since others may wait for it. So a failed `CheckedIndex` notes its
  /// place in the call's status and gives 0, at which it is safe to go on.
  Stmt body;
};

/// What lowering gives and code generation takes. Both functions have the same sizes and
/// parameters: the kernel's own, then the packed ones, whose shapes are constant.
///
/// For a GPU they run on the host, where they touch no tensor: they hold only `Seq`, `Let` of a
/// `Context`, `Allocate` in the call's arena, and `Launch`. All buffers are in device memory.
struct LoweredKernel {
  Func prepare;  ///< Runs once. It touches only constants and packed parameters, and uses no size.
  Func run;
  std::vector<DeviceFunc> kernels;  ///< Those of both functions.
};

/// The parameter or intermediate of that buffer, or null. An old value counts as its parameter.
const Param* find_param(const Func& func, const Buffer& buffer);
const Temp* find_temp(const Func& func, const Buffer& buffer);
/// The stride of each axis, if the buffer is a parameter that is not dense; else none.
std::vector<Expr> own_strides(const Func& func, const Buffer& buffer);

}  // namespace tw
