// What passes need to know of a whole graph, and how they make a new one.
#pragma once

#include <vector>

#include "program/terms.h"

namespace tw::program {

/// Something for each value of a graph. It grows with the graph.
template <class T>
class PerValue {
 public:
  T& operator[](Value value) {
    const auto position = static_cast<size_t>(value);
    if (position >= items_.size()) items_.resize(position + 1);
    return items_[position].item;
  }

 private:
  struct Slot {  // Not a bare `T`, which for `bool` would have no address.
    T item{};
  };
  std::vector<Slot> items_;
};

struct Uses {
  std::vector<Value> readers;  ///< In order, each once.
  /// It must lie whole in memory, row-major: it is an output, or is reshaped or updated.
  bool is_pinned = false;

  bool is_private() const { return readers.size() == 1 && !is_pinned; }
};

/// Nodes that no output depends on count as no readers.
PerValue<Uses> uses_of(const Program& graph);

/// Whether a value depends on no input and no size. Answers are kept as the graph grows.
class Constancy {
 public:
  explicit Constancy(const Program& graph) : graph_(graph) {}
  bool operator()(Value value);

 private:
  const Program& graph_;
  std::vector<char> known_;
};

/// Makes a graph from another, node by node, leaving out those that no output depends on. `make`
/// gets each with its reads already turned to the new graph, and says which value stands for it.
/// Inputs stay, in their order.
Program rebuild(const Program& graph, FunctionRef<Value(Program& made, Value old, Node node)> make);
/// Only leaves out.
Program pruned(const Program& graph);
/// The same sizes and outputs, with these nodes in the places of the graph's own.
Program with_nodes(const Program& graph, std::vector<Node> nodes);

/// The value in whose memory `value` lies: reshapes and updates have none of their own.
Value storage_of(const Program& graph, Value value);

/// A formula with no reduction, that does not read itself.
bool is_map(const Node& node);
/// A node whose elements cannot be computed apart or in another order: an update, a scan or a sort.
bool is_ordered(const Node& node);
/// The two factors, if the formula is a sum of a product and nothing else.
const Terms* factors_of(const Node& node);
/// Whether it is a reduction over two operands that move differently with the result, so that at
/// least one is used many times: a product or a convolution, as opposed to a norm or a pool.
bool is_contraction(const Node& node);
/// Whether the term uses an index of the reduction `over`.
bool is_reduced(const Term& term, const Term& over);

/// A formula with `like`'s label.
Node formula_node(const Node& like, DType dtype, Dims shape, Term formula);
/// A node that equals `value`.
Node copy_of(const Program& graph, Value value);

}  // namespace tw::program
