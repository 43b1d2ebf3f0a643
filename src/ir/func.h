// Functions: a kernel before, during and after scheduling.
#pragma once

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
  TW_FIELDS(var, lo, hi)
};

enum class ParamRole : uint8_t {
  input,
  constant,  ///< An input that is the same in every call. Its shape has no open size.
  output,
  packed,  ///< Made by lowering: written by a module's `prepare` and read by its `run`.
};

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

enum class Scope : uint8_t {
  global,  ///< In a scratch arena, unless it is tiny.
  local,   ///< On the stack or in registers, unless it is too large.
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
  TW_FIELDS(buffer, scope, layout, pad_value, alignments, rolls)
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
  TW_FIELDS(name, sizes, params, temps, body, call_arena_bytes, worker_arena_bytes)
};

/// What lowering gives and code generation takes. Both functions have the same sizes and
/// parameters: the kernel's own, then the packed ones, whose shapes are constant.
struct Module {
  Func prepare;  ///< Runs once. It touches only constants and packed parameters, and uses no size.
  Func run;
};

/// The parameter or intermediate of that buffer, or null.
const Param* find_param(const Func& func, const Buffer& buffer);
const Temp* find_temp(const Func& func, const Buffer& buffer);

}  // namespace tw
