#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/passes/passes.h"
#include "program/passes/regions.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether `e` is the same in all lanes of a vector along `index`, as a filter's group may be.
bool is_uniform(const Expr& e, const Var& index, int64_t lanes) {
  if (const Binary* group = as_binary(e, BinaryOp::floor_div);
      group != nullptr && group->a.same_as(index))
    return as_int(group->b).value_or(1) % lanes == 0;
  return !e.same_as(index) &&
         all_children(e, [&](const Expr& part) { return is_uniform(part, index, lanes); });
}

class LayoutChooser {
 public:
  LayoutChooser(const Program& program, const Target& target, GraphDecisions& decisions)
      : lanes_(target.gpu ? 8 : target.lanes(DType::f32)), is_constant_(program) {
    for (const Op& op : program.ops()) {
      if (op.as<Define>() == nullptr || is_ordered(op) || is_constant_(op.tensor)) continue;
      const std::optional<size_t> axis = filter_axis(op);
      innermost_[op.tensor] = axis ? axis : inherited_axis(op);
    }
    const std::map<Buffer, Uses> uses = uses_of(program);
    const auto is_turned = [&](const Op& op) { return !std::ranges::is_sorted(order(op.tensor)); };
    for (const Region& region :
         regions_of(program, is_turned, [](const Op&, const Load&) { return true; })) {
      if (decisions.decide(GraphChoice::layout, describe(program, region), {1, 0},
                           labels_around(program, uses, region)) == 0) {
        for (const Buffer& tensor : region) innermost_.erase(tensor);
      }
    }
  }

  /// The axes of a tensor, from the outermost in memory.
  std::vector<size_t> order(const Buffer& tensor) {
    std::vector<size_t> axes(tensor->shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (const std::optional<size_t> axis = innermost_[tensor]) {
      std::erase(axes, *axis);
      axes.push_back(*axis);
    }
    return axes;
  }

 private:
  /// The axis that constant weights alone move along. Vectors along it read them as they were
  /// packed, need no edge cases for the window, and are what the next convolution reduces over.
  std::optional<size_t> filter_axis(const Op& op) {
    if (!is_contraction(op)) return std::nullopt;
    const IndexRanges& own = op.as<Define>()->axes;
    const Reduce& sum = *reduction_of(op);
    std::set<size_t> axes;
    std::vector<Expr> others;
    for (const Load* read : reads_of(sum.term)) {
      const Expr operand = element(read->buffer, read->indices);
      if (!is_reduced(operand, sum)) continue;
      if (!is_constant_(read->buffer)) {
        others.push_back(operand);
        continue;
      }
      for (const size_t axis : axes_in(own, operand)) axes.insert(axis);
    }
    if (axes.size() != 1) return std::nullopt;
    const IndexRange& filters = own[*axes.begin()];
    const auto is_shared = [&](const Expr& other) {
      return is_uniform(other, filters.var, lanes_);
    };
    const bool suits = as_int(filters.end).value_or(0) >= lanes_ && all_of(others, is_shared);
    return suits ? std::optional(*axes.begin()) : std::nullopt;
  }

  /// The axis that moves along the innermost one of the largest operand that has a layout.
  std::optional<size_t> inherited_axis(const Op& op) {
    const Define& define = *op.as<Define>();
    std::optional<size_t> best;
    size_t largest = 0;
    for (const Load* read : reads_of(define.value)) {
      const std::optional<size_t> innermost = innermost_[read->buffer];
      if (!innermost || read->indices.size() <= largest) continue;
      const Expr& subscript = read->indices[*innermost];
      const std::vector<size_t> axes = axes_in(define.axes, subscript);
      if (axes.empty() || (is_contraction(op) && is_reduced(subscript, *reduction_of(op))))
        continue;
      // One that is cut into blocks stays as it lies.
      best = axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
      largest = read->indices.size();
    }
    return best;
  }

  int64_t lanes_;
  Constancy is_constant_;
  std::map<Buffer, std::optional<size_t>> innermost_;
};

}  // namespace

Program choose_layouts(const Program& program, const Target& target, GraphDecisions& decisions) {
  LayoutChooser chooser(program, target, decisions);
  // An op gives way to a transposed one and a map that transposes it back, which readers absorb.
  return rebuild(program, [&](Program& made, Op op) {
    const std::vector<size_t> order = chooser.order(op.tensor);
    if (std::ranges::is_sorted(order)) return made.add(std::move(op));
    const auto permuted = [&](const Dims& list) {
      return mapped(order, [&](size_t axis) { return list[axis]; });
    };
    Define& define = *op.as<Define>();
    const Buffer stored = made.new_tensor(op.tensor->dtype, permuted(op.tensor->shape));
    made.add(defining(stored, op.label, [&](const Dims& own) {
      return at_indices(define.value, mapped(order, [&](size_t axis) { return define.axes[axis]; }),
                        own);
    }));
    define.value = element(stored, permuted(indices_of(define.axes)));
    return made.add(std::move(op));
  });
}

}  // namespace tw::program
