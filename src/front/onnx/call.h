// One node, as its converter sees it. This is the one header that a converter needs.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "front/onnx/operator.h"
#include "front/operators/builder.h"
#include "support/error.h"
#include "support/function_ref.h"

namespace tw::onnx {

using namespace ops;

struct AttributeProto;
struct Body;
struct Node;
struct TensorProto;

/// An initializer, or the value of an attribute.
Value constant_of(Builder& b, const TensorProto& tensor);

template <class T>
void require_length(const std::vector<T>& list, size_t length, std::string_view name) {
  if (list.size() != length)
    fail("'{}' holds {} values, but must hold {}", name, list.size(), length);
}

/// Inputs and attributes go by their names in the signature. Many attributes became inputs in a
/// later opset, so the methods that give numbers take either. All throw an `Error` for a value that
/// is missing and has no default, or is of the wrong kind.
class Call {
 public:
  using RunBody = FunctionRef<Values(const Body&, const Values&)>;

  /// Checks the inputs' types.
  Call(Builder& b, const Node& node, Values inputs, RunBody run_body);

  const Operator& op() const;
  int64_t opset() const;
  size_t output_count() const;
  bool wants(size_t output) const;

  /// Whether the node gives it.
  bool has(std::string_view name) const;
  Buffer operator[](std::string_view name) const;
  std::optional<Buffer> optional(std::string_view name) const;
  // These give an input once they have checked it.
  Buffer of_rank(std::string_view name, size_t least, size_t most) const;
  Buffer of_rank(std::string_view name, size_t rank) const { return of_rank(name, rank, rank); }
  Buffer of_shape(std::string_view name, const Dims& shape) const;
  /// Null unless the input stands for a small type, or the attribute names one.
  const SmallType* small(std::string_view name) const;
  /// For a converter that is built on another: the same call with another value for an input.
  Call with(std::string_view name, std::optional<Buffer> value) const;
  /// All that are given.
  Buffers inputs() const;
  /// One for each input, of any kind.
  const Values& values() const { return inputs_; }
  /// The type of the first input.
  DType dtype() const;

  // Lists are empty if they are not given.
  /// Those beyond any extent are cut down to 2^41, in either direction. One that comes from data
  /// becomes a found size, and so must not be negative.
  Dims extents(std::string_view name) const;
  /// The same, but one that comes from data is a formula for that `i64`, and has no `index`.
  Pieces amounts(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> words(std::string_view name) const;
  /// Distinct, with the negative ones counted from `rank`.
  Axes axes(std::string_view name, size_t rank) const;

  Expr extent(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  /// False in an opset that lacks it.
  bool flag(std::string_view name) const;
  double real(std::string_view name) const;
  /// Empty in an opset that lacks it.
  std::string_view word(std::string_view name) const;
  size_t axis(std::string_view name, size_t rank) const;
  DType type(std::string_view name, std::optional<DType> fallback) const;
  /// An attribute that is a tensor or a list of numbers, as a constant.
  Value constant(std::string_view name) const;
  /// An attribute that is a graph.
  const Body& body(std::string_view name) const;
  /// Translates it.
  Values run(std::string_view name, const Values& inputs) const {
    return run_body_(body(name), inputs);
  }

 private:
  size_t position_of(std::string_view input) const;
  const AttributeProto* attribute(std::string_view name) const;
  std::optional<std::string_view> fallback(std::string_view name) const;
  template <class T>
  T only(const std::vector<T>& list, std::string_view name) const;

  Builder& b_;
  const Node& node_;
  Values inputs_;
  RunBody run_body_;
};

}  // namespace tw::onnx
