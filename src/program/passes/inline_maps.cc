#include <ranges>

#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "program/subscripts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A longer formula is left in stages, for the schedule to inline as it sees fit.
constexpr size_t kMostParts = 200;

bool is_in_subscript(const Term& formula, Value value) {
  return any_of(reads_of(formula), [&](const Term* read) {
    return any_of(reads_of(*read),
                  [&](const Term* inner) { return inner != read && value_read(*inner) == value; });
  });
}

}  // namespace

Program inline_maps(const Program& kernel) {
  const std::vector<Value> values = kernel.values();
  std::vector<Node> nodes = mapped(values, [&](Value value) { return kernel[value]; });
  std::vector<Node*> stages;  // Those that are later than the node in hand, and stay.
  for (const Value value : std::views::reverse(values)) {
    Node& node = nodes[static_cast<size_t>(value)];
    const auto readers =
        filtered(stages, [&](const Node* stage) { return contains(operands_of(*stage), value); });
    stages.push_back(&node);
    if (!is_map(node) || readers.size() != 1 || !is_map(*readers[0]) ||
        !same_shape(readers[0]->shape, node.shape)) {
      continue;
    }
    Term& formula = readers[0]->definition.value;
    const auto reads =
        filtered(reads_of(formula), [&](const Term* read) { return value_read(*read) == value; });
    const size_t rank = node.shape.size();
    // In a subscript its integers would be widened, and so no longer wrap.
    if (!all_of(reads, [&](const Term* read) { return reads_in_place(*read, rank); }) ||
        is_in_subscript(formula, value) ||
        count_parts(formula) + reads.size() * count_parts(node.definition.value) > kMostParts) {
      continue;
    }
    edit_parts(formula, [&](Term& part) {
      if (value_read(part) == value) part = inlined(node, part.operands);
    });
    stages.pop_back();
  }
  return pruned(with_nodes(kernel, std::move(nodes)));
}

}  // namespace tw::program
