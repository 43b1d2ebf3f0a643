// What every front end produces: tensors that are each defined once, by a typed formula.
//
// A program has no loops and no memory, so a pass may change how a result is computed without a
// proof about either. Its formulas are the IR's expressions, with these rules:
//
// - `index` is the type of whatever is made of integer literals, sizes and indices. It has the
//   arithmetic of `i64`, and may wrap: only `IndexFacts` may hand it to the simplifier.
// - A subscript or a bound is an `index` or an `i64`. Nothing is known of its range; `to_func`
//   proves that it is inside its tensor, or has it checked.
// - `f16` and `bf16` are only stored. Reading one widens it to `f32`, and storing rounds.
// - `a and b` is `b if a else false`, unless `b` is safe to evaluate anywhere.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "arith/facts.h"
#include "ir/func.h"
#include "runtime/tensor.h"

namespace tw::program {

class Origins;
struct Flow;
struct HeldState;
struct Sizing;

/// Extents or subscripts.
using Dims = std::vector<Expr>;
using IndexRanges = std::vector<IndexRange>;

/// Each call gives it.
struct Input {
  Buffer memory;  ///< In a part of a larger program, the tensor there that it lies in.
};

struct Constant {
  Tensor elements;  ///< Under any shape. In a kernel they may be yet to come.
};

/// Each element is `value` at its indices. One that reads its own tensor is a scan.
struct Define {
  IndexRanges axes;  ///< They have no start, and end at the tensor's extents.
  Expr value;
  /// It is one of several in a row that read one another, and so make one scan.
  bool is_joint = false;
  /// It is a product with quantized weights, whose model allows rounding its other factor to bytes.
  bool may_quantize = false;
};

/// A scatter: `old`, after each point of the ranges has written `value` to `target`, in order.
struct Update {
  Buffer old;  ///< Without one, elements start as the identity of `combine`, or as 0.
  IndexRanges over;
  Expr target;      ///< A read of the op's own tensor. `value` may hold it too.
  Reducer combine;  ///< With `none`, the value replaces the element.
  Expr value;
  /// It changes a model's state, or a loop's stack, in place. An `undo` runs only after a failure.
  enum class OnState : uint8_t { no, write, undo } on_state = OnState::no;
};

/// The elements of `source`, in row-major order, under another shape.
struct View {
  Buffer source;
};

struct Op {
  Buffer tensor;
  std::string label;  ///< Where in a model it came from, for messages and profiles.
  std::variant<Input, Constant, Define, Update, View> how;

  /// Null unless it is of that kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&how);
  }
  template <class Kind>
  Kind* as() {
    return std::get_if<Kind>(&how);
  }
};

/// Any tensor may be one, also an input or a constant, and under several names.
struct Output {
  /// All but the first are ports of a model's `Flow`.
  enum class Role : uint8_t {
    result,
    size,    ///< It becomes a size.
    shared,  ///< It is read where it lies.
    moved,   ///< It gives up its memory, so nothing else may read that.
  };

  std::string name;
  Buffer tensor;
  Buffer overwrites;  ///< The input that it takes the place of, if that is an `inout`.
  Role role = Role::result;
};

class Program {
 public:
  std::string name;
  std::vector<Size> sizes;                  ///< Those that each call gives.
  std::map<std::string, int64_t> defaults;  ///< Of the sizes that have one.
  std::vector<Output> outputs;
  /// For a model: how the sizes follow from those that the user names.
  std::shared_ptr<const Sizing> sizing;
  /// For a model that keeps some of its inputs from call to call.
  std::shared_ptr<const HeldState> state;
  /// For a model that has sizes from data, branches, loops or random numbers.
  std::shared_ptr<const Flow> flow;
  /// If it is one kernel just as it was written: that text in canonical form, which is its key.
  std::string text;
  /// Where its parts stand in what the user wrote, if it comes from text.
  std::shared_ptr<const Origins> origins;

  /// An op reads only its own tensor, those of earlier ones, and those that it is joint with.
  /// Inputs are in the order of a call.
  const std::vector<Op>& ops() const { return ops_; }
  /// Returns the op's tensor. References to ops do not outlive this.
  Buffer add(Op op);
  bool has(const Buffer& tensor) const { return positions_.contains(tensor->id); }
  size_t position_of(const Buffer& tensor) const { return positions_.at(tensor->id); }
  /// The op that defines it.
  const Op& operator[](const Buffer& tensor) const { return ops_[position_of(tensor)]; }

  /// The same, with no ops, no outputs and no text.
  Program without_ops() const;

  /// The ranges of the sizes.
  Facts facts() const;
  /// In the normal form that a model's shapes have, so that equal extents are `equal`.
  Expr simplified(Expr extent) const;
  /// One that no op defines yet, with its shape in that form.
  Buffer new_tensor(DType dtype, Dims shape) const;

 private:
  std::vector<Op> ops_;
  std::unordered_map<uint64_t, size_t> positions_;
};

}  // namespace tw::program
