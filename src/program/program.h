// A model as tensors that are each defined by one formula of the kernel language.
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "arith/facts.h"
#include "front/lang/syntax.h"
#include "program/sizes/sizing.h"

namespace tw {
struct BoundKernel;
}

namespace tw::program {

/// Extents: `index` expressions of the graph's sizes.
using Dims = std::vector<Expr>;

/// A tensor of a graph. It is formatted as the name that formulas read it by: "t12".
enum class Value : int32_t {};

struct Node {
  enum class Kind : uint8_t {
    input,
    constant,
    formula,  ///< Each element is `definition.value` at the indices `i0`, `i1`, ...
    reshape,  ///< The elements of `source`, in row-major order, under another shape.
    update,   ///< `source` after the scatter `definition`.
  };

  Kind kind;
  DType dtype;
  Dims shape;
  /// An input's name. For any other, where it came from, for messages and profiles.
  std::string label;
  /// A constant's elements: dense, row-major, and aligned to the size of one.
  std::shared_ptr<const std::byte> data;
  lang::Definition definition;
  Value source{};
};

struct Output {
  std::string name;
  Value value;
};

/// A node reads only earlier ones, and itself if it is a scan.
class Program {
 public:
  /// A size that each call gives, within [lo, hi]. Formulas know it as "S0", "S1", ...
  Var add_size(int64_t lo, int64_t hi);
  void set_sizing(Sizing sizing) { sizing_ = std::make_shared<const Sizing>(std::move(sizing)); }
  /// Nodes get this label until it is set again.
  void set_label(std::string label) { label_ = std::move(label); }
  const std::string& label() const { return label_; }

  Value input(std::string name, DType dtype, Dims shape);
  Value constant(DType dtype, std::span<const int64_t> shape,
                 std::shared_ptr<const std::byte> data);
  /// `formula` is an expression of the kernel language over the indices `i0`, `i1`, ..., earlier
  /// values, and `self` in a scan. Its reductions name their indices `k0`, `k1`, ... It must have
  /// the type `dtype`, or adapt to it, or be an `f32` that is to be stored narrow.
  ///
  ///   define(f32, {m, n}, format("sum({}[i0, k0] * {}[k0, i1] for k0 < {})", a, b, text_of(k)))
  Value define(DType dtype, Dims shape, std::string_view formula);
  /// The caller has checked that the numbers of elements are equal.
  Value reshape(Value source, Dims shape);
  /// `scatter` is a definition without its semicolon, into `self`, over indices `k0`, `k1`, ...
  ///
  ///   update(table, format("self[{}[k0], k1] += {}[k0, k1] for k0 < 8, k1 < 4", rows, values))
  Value update(Value source, std::string_view scatter);
  /// Any value may be an output, also an input or a constant, and under several names.
  void output(std::string name, Value value) { outputs_.push_back({std::move(name), value}); }

  /// Adds a node as it is, for passes.
  Value add(Node node);
  /// A graph with the same sizes and nothing else.
  Program without_nodes() const;

  /// The reference is valid until a node is added.
  const Node& operator[](Value value) const { return nodes_[static_cast<size_t>(value)]; }
  size_t size() const { return nodes_.size(); }
  /// All of them, in order.
  std::vector<Value> values() const;
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Size>& sizes() const { return sizes_; }
  /// How they follow from the sizes that the user names.
  const std::shared_ptr<const Sizing>& sizing() const { return sizing_; }

  /// The ranges of the sizes.
  Facts facts() const;
  /// In the normal form that the shapes of all nodes have, so that equal extents are `equal`.
  Expr simplified(Expr extent) const;

  /// Set in place of any nodes, if it was made from a kernel's text.
  std::shared_ptr<const BoundKernel> kernel;

 private:
  std::vector<Node> nodes_;
  std::vector<Output> outputs_;
  std::vector<Size> sizes_;
  std::shared_ptr<const Sizing> sizing_;
  std::string label_;
};

/// The name that formulas read it by.
std::string name_of(Value value);
/// An `index` expression or a condition on indices, as text that can stand anywhere in a formula.
std::string text_of(const Expr& e);

}  // namespace tw::program

template <>
struct fmt::formatter<tw::program::Value> : fmt::formatter<fmt::string_view> {
  auto format(tw::program::Value value, format_context& context) const {
    return formatter<fmt::string_view>::format(tw::program::name_of(value), context);
  }
};
