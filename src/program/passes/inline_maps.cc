#include <ranges>

#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A longer formula is left in stages, for the schedule to inline as it sees fit.
constexpr int64_t kMostInlinedNodes = 200;

bool is_in_subscript(const Expr& formula, const Buffer& tensor) {
  return any_of(reads_of(formula), [&](const Load* read) {
    return any_of(read->indices,
                  [&](const Expr& subscript) { return loads_from(subscript, tensor); });
  });
}

}  // namespace

Program inline_maps(const Program& kernel) {
  std::vector<Op> ops = kernel.ops();
  std::vector<Op*> stages;  // Those that are later than the op in hand, and stay.
  for (Op& op : std::views::reverse(ops)) {
    const Buffer& tensor = op.tensor;
    const auto readers =
        filtered(stages, [&](const Op* stage) { return contains(operands_of(*stage), tensor); });
    stages.push_back(&op);
    if (!is_map(op) || readers.size() != 1 || !is_map(*readers[0]) ||
        !equal(readers[0]->tensor->shape, tensor->shape)) {
      continue;
    }
    const Define& map = *op.as<Define>();
    Define& reader = *readers[0]->as<Define>();
    const auto own =
        filtered(reads_of(reader.value), [&](const Load* read) { return read->buffer == tensor; });
    // In a subscript, the text of the kernel would widen its integers.
    if (!all_of(own, [&](const Load* read) { return reads_in_place(reader, *read); }) ||
        is_in_subscript(reader.value, tensor) ||
        node_count(reader.value) + std::ssize(own) * node_count(map.value) > kMostInlinedNodes) {
      continue;
    }
    reader.value = rewrite_reads(std::move(reader.value), [&](const Load& read) {
      return read.buffer == tensor
                 ? std::optional(as_stored(tensor->dtype, value_at(map, read.indices)))
                 : std::nullopt;
    });
    stages.pop_back();
  }
  return rebuild(with_ops(kernel, std::move(ops)),
                 [](Program& made, Op op) { return made.add(std::move(op)); });
}

}  // namespace tw::program
