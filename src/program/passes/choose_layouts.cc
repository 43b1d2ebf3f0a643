#include <numeric>

#include "program/passes/passes.h"
#include "program/passes/patterns.h"
#include "program/rebuild.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The result's axes that a term uses.
std::vector<size_t> axes_of(const Term& term) {
  std::vector<size_t> axes;
  each_part(term, [&](const Term& part) {
    if (const auto axis = axis_of(part)) add_once(axes, *axis);
  });
  return axes;
}

/// Whether the term is the same in all lanes of a vector along `axis`, as a filter's group may be.
bool is_uniform(const Term& term, size_t axis, int64_t lanes) {
  if (is_infix(term, "//") && axis_of(term.operands[0]) == axis) {
    const Term& divisor = term.operands[1];
    return divisor.kind == Term::Kind::integer && divisor.integer % lanes == 0;
  }
  return axis_of(term) != axis &&
         all_of(term.operands, [&](const Term& part) { return is_uniform(part, axis, lanes); });
}

class Chooser {
 public:
  Chooser(const Program& graph, const Target& target)
      : graph_(graph), lanes_(target.gpu ? 8 : target.lanes(DType::f32)), is_constant_(graph) {
    for (const Value value : graph.values()) {
      const Node& node = graph[value];
      if (node.kind != Node::Kind::formula || is_ordered(node) || is_constant_(value)) continue;
      std::optional<size_t> axis = filter_axis(node);
      if (!axis) axis = inherited_axis(node);
      innermost_[value] = axis;
    }
  }

  /// The axes of a value, from the outermost in memory.
  std::vector<size_t> order(Value value) {
    std::vector<size_t> axes(graph_[value].shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (const std::optional<size_t> axis = innermost_[value]) {
      std::erase(axes, *axis);
      axes.push_back(*axis);
    }
    return axes;
  }

 private:
  /// The axis that constant weights alone move along. Vectors along it read them as they were
  /// packed, need no edge cases for the window, and are what the next convolution reduces over.
  std::optional<size_t> filter_axis(const Node& node) {
    if (!is_contraction(node)) return std::nullopt;
    const Term& sum = node.definition.value;
    std::vector<size_t> axes;
    std::vector<const Term*> others;
    for (const Term* read : reads_of(sum)) {
      if (!is_reduced(*read, sum)) continue;
      if (!is_constant_(*value_read(*read))) {
        others.push_back(read);
        continue;
      }
      for (const size_t axis : axes_of(*read)) add_once(axes, axis);
    }
    if (axes.size() != 1 || as_int(node.shape[axes[0]]).value_or(0) < lanes_) return std::nullopt;
    const auto is_shared = [&](const Term* read) { return is_uniform(*read, axes[0], lanes_); };
    return all_of(others, is_shared) ? std::optional(axes[0]) : std::nullopt;
  }

  /// The axis that moves along the innermost one of the largest operand that has a layout.
  std::optional<size_t> inherited_axis(const Node& node) {
    std::optional<size_t> best;
    size_t largest = 0;
    for (const Term* read : reads_of(node.definition.value)) {
      const std::optional<size_t> innermost = innermost_[*value_read(*read)];
      if (!innermost || read->operands.size() <= largest) continue;
      const Term& subscript = read->operands[*innermost];
      const std::vector<size_t> axes = axes_of(subscript);
      const bool is_grouped = any_of(node.definition.value.ranges,
                                     [&](const lang::Range& range) {
                                       return names_in(subscript).contains(range.index.text);
                                     }) &&
                              is_contraction(node);
      if (axes.size() != 1 || is_grouped) continue;
      best = axes[0];
      largest = read->operands.size();
    }
    return best;
  }

  const Program& graph_;
  int64_t lanes_;
  Constancy is_constant_;
  PerValue<std::optional<size_t>> innermost_;
};

}  // namespace

Program choose_layouts(const Program& graph, const Target& target) {
  Chooser chooser(graph, target);
  // A node gives way to a turned one and a view that turns it back, which its readers then absorb.
  return rebuild(graph, [&](Program& made, Value old, Node node) {
    const std::vector<size_t> order = chooser.order(old);
    if (std::ranges::is_sorted(order)) return made.add(std::move(node));
    Terms renamed(order.size());
    for (size_t place = 0; place < order.size(); ++place)
      renamed[order[place]] = name_term(index_name(place));
    const Dims shape = mapped(order, [&](size_t axis) { return node.shape[axis]; });
    const Value turned = made.add(formula_node(node, node.dtype, shape, formula_at(node, renamed)));
    node.definition.value =
        read_term(turned, mapped(order, [](size_t axis) { return name_term(index_name(axis)); }));
    return made.add(std::move(node));
  });
}

}  // namespace tw::program
