#include <ranges>

#include "ir/build.h"
#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Where a tensor has the first of the two axes, if it has them.
using Place = std::optional<size_t>;

/// Follows two adjacent axes of the result back through the stages.
class Merger {
 public:
  explicit Merger(const Program& kernel) : kernel_(kernel) {}

  std::optional<Program> merge(size_t first) && {
    const Value result = kernel_.outputs()[0].value;
    places_[result] = first;
    const std::vector<Value> values = kernel_.values();
    for (const Value value : std::views::reverse(values)) {
      const Node& node = kernel_[value];
      if (is_ordered(node)) return std::nullopt;
      if (node.kind == Node::Kind::formula && !follow(node, places_[value], node.definition.value))
        return std::nullopt;
    }
    return with_nodes(kernel_, mapped(values, [&](Value value) { return merged(value); }));
  }

 private:
  /// Whether the term uses the two axes only side by side, as whole subscripts.
  bool follow(const Node& node, Place own, const Term& term) {
    if (const std::optional<size_t> axis = axis_of(term); own && axis)
      return *axis != *own && *axis != *own + 1;
    const std::optional<Value> source = value_read(term);
    Place place;
    for (size_t d = 0; d < term.operands.size(); ++d) {
      if (source && own && !place && d + 1 < term.operands.size() &&
          axis_of(term.operands[d]) == own && axis_of(term.operands[d + 1]) == *own + 1) {
        const Dims& shape = kernel_[*source].shape;
        if (!same_shape({shape[d], shape[d + 1]}, {node.shape[*own], node.shape[*own + 1]}))
          return false;
        place = d++;
      } else if (!follow(node, own, term.operands[d])) {
        return false;
      }
    }
    const auto has_fixed_bounds = [&](const lang::Range& range) {
      return (!range.start || follow(node, own, *range.start)) &&
             (!range.end || follow(node, own, *range.end));
    };
    return all_of(term.ranges, has_fixed_bounds) &&
           (!source || places_.emplace(*source, place).first->second == place);
  }

  Node merged(Value value) {
    Node node = kernel_[value];
    edit_parts(node.definition.value, [&](Term& part) {
      const std::optional<Value> source = value_read(part);
      if (const Place place = source ? places_[*source] : std::nullopt)
        part.operands.erase(part.operands.begin() + static_cast<ptrdiff_t>(*place) + 1);
    });
    const Place own = places_[value];
    if (!own) return node;
    Terms renamed = own_indices(node.shape.size() - 1);
    renamed.insert(renamed.begin() + static_cast<ptrdiff_t>(*own) + 1, integer_term(0));
    node.definition.value = formula_at(node, renamed);
    node.shape[*own] = node.shape[*own] * node.shape[*own + 1];
    node.shape.erase(node.shape.begin() + static_cast<ptrdiff_t>(*own) + 1);
    return node;
  }

  const Program& kernel_;
  std::map<Value, Place> places_;
};

}  // namespace

Program merge_axes(Program kernel) {
  for (size_t second = kernel[kernel.outputs()[0].value].shape.size(); second-- > 1;) {
    const Dims& shape = kernel[kernel.outputs()[0].value].shape;
    // A range has variants along each size, and none along a product of two.
    if (!as_int(shape[second - 1]) && !as_int(shape[second])) continue;
    if (auto merged = Merger(kernel).merge(second - 1)) kernel = std::move(*merged);
  }
  return kernel;
}

}  // namespace tw::program
