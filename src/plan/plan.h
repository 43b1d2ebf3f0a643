// A whole program as routines to call in order. A kernel is a plan of one step, a model one of
// many.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "arith/size_conditions.h"
#include "ir/func.h"
#include "plan/routine.h"
#include "runtime/core/plan.h"
#include "runtime/tensor.h"
#include "target/target.h"

namespace tw {

/// Where one tensor of a step is. Only its address counts, so a step may view it under any shape.
struct PlanOperand {
  enum class Kind : uint8_t { parameter, constant, arena, state, slot };

  Kind kind = Kind::parameter;
  /// Which parameter, constant or slot of the plan, or the offset in its arena. In the state, twice
  /// the number of a tensor, and one more for where its next value goes.
  int64_t place = 0;
  int64_t bytes = 0;  ///< In the arena: the most that the tensor takes, at any sizes.

  bool is_scratch() const { return kind == Kind::arena || kind == Kind::slot; }

  static PlanOperand parameter(int64_t index) { return {Kind::parameter, index}; }
  static PlanOperand constant(int64_t index) { return {Kind::constant, index}; }
  static PlanOperand state(int64_t index, bool is_next) {
    return {Kind::state, 2 * index + is_next};
  }
};

/// What every offset in an arena is a multiple of. OpenCL makes a part of a buffer at no other.
inline int64_t arena_alignment(const Target& target) { return target.gpu ? 4096 : 64; }

using Reword = std::function<std::string(const std::string&)>;

struct PlanStep {
  std::string label;  ///< It comes before the message of a failure, unless it is empty.
  /// Many steps may share one. Those that also have the same constants share their packed copies.
  std::shared_ptr<const Routine> routine;
  /// One for each of the routine's parameters. Those that it takes as constants must be constants,
  /// and one that it takes as an input may be.
  std::vector<PlanOperand> operands;
  std::vector<Expr>
      sizes;  ///< For each of the routine's, an extent over the plan's, or found ones.
  /// Optional: the whole message for a failed check, in place of the label and the routine's words.
  Reword reword;
  /// If set, it undoes a write to the state. It runs only once a step has failed, and so many had
  /// not.
  std::optional<int32_t> undo_after;
};

/// As a `tw_action`, whose kinds say what its fields are for.
struct PlanAction {
  tw_action_kind kind;
  size_t step = 0;
  std::optional<int64_t> slot;
  int64_t other = 0;
  size_t target_step = 0;
  Expr value;  ///< For a requirement, its margin.
  std::string what;
  std::vector<Var> sizes;
  std::vector<Expr> sources;
};

/// One tensor of a state. Its extents are those that it has after a call.
struct PlanState {
  std::string name;
  DType dtype = DType::f32;
  std::vector<Expr> shape;
  std::optional<size_t> growing_axis;
  int64_t room = 0;  ///< If it grows in place, the extent of that axis in memory.
  int64_t most_bytes = 0;
  bool is_in_place = false;
};

/// Fails a call unless `value`, an extent over the plan's sizes, is from `lo` to `hi`.
struct PlanLimit {
  std::string what;  ///< "axis 0 of 'padded'"
  Expr value;
  int64_t lo = 0;
  int64_t hi = kMaxExtent;
};

/// Those that keep the extents of `buffer` valid, where they are more than a number or a size.
std::vector<PlanLimit> limits_of_extents(const Buffer& buffer);

/// Every name may be any text. An extent is what `evaluate_extent` takes.
struct Plan {
  std::string name;
  Target target;  ///< That of every routine. Its `threads` run them.
  /// Each has equal ends, or stands alone as an extent of an input, or is `length`.
  std::vector<Size> sizes;
  /// What a call passes: the inputs and inouts, and then the outputs. No constant is among them.
  std::vector<Param> params;
  std::vector<PlanLimit> limits;  ///< Besides those on the sizes and on the parameters' extents.
  std::vector<Requirement> requirements;
  /// Dense, in host memory, at any alignment. They are never written.
  std::vector<Tensor> constants;
  /// They are read where they lie, as against a guard page, even if a copy would be better aligned.
  bool pins_constants = false;
  /// Scratch memory that each call has to itself. It starts with any contents.
  int64_t arena_bytes = 0;
  std::vector<PlanStep> steps;
  std::vector<PlanAction> actions;
  int32_t slot_count = 0;
  std::vector<PlanState> state;  ///< What a call leaves for the next.
  Var length;                    ///< The size of the state's growing axes, if it has any.
  std::vector<Size> found;  ///< The sizes that actions set. The shapes of outputs may use them.

  /// Of a call in this process. The target may be that of a machine with more cores.
  int most_threads = std::numeric_limits<int>::max();

  int threads() const { return std::min(target.threads, most_threads); }
};

/// Whether only running a call can tell the extent.
bool is_found(const Plan& plan, const Expr& extent);
bool has_found_shape(const Plan& plan, const Buffer& param);
bool uses_tile_registers(const Plan& plan);

}  // namespace tw
