#include "analysis/convolution.h"

#include "analysis/blocks.h"
#include "support/lists.h"

namespace tw {
namespace {

std::optional<Convolution> match_operands(const Block& block, const Load* input,
                                          const Load* weights) {
  if (input == nullptr || weights == nullptr) return std::nullopt;
  const auto is_in = [&](const Load* read, size_t axis) {
    return any_uses(read->indices, block.axes[axis].var);
  };
  // An axis and a tap form a window if they stand in the input only as their sum.
  const auto form_window = [&](size_t axis, size_t tap) {
    const Var& a = block.axes[axis].var;
    const Var& b = block.axes[tap].var;
    const auto moved =
        filtered(input->indices, [&](const Expr& e) { return uses(e, a) || uses(e, b); });
    return moved.size() == 1 && (Linear(moved[0]) - Linear(a) - Linear(b)).is_constant();
  };
  const size_t rank = store_of(block).indices.size();
  std::vector<size_t> filters;
  std::vector<size_t> channels;
  std::vector<std::pair<size_t, size_t>> windows;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!is_in(weights, axis)) continue;
    if (is_in(input, axis)) return std::nullopt;
    filters.push_back(axis);
  }
  for (size_t tap = rank; tap < block.axes.size(); ++tap) {
    size_t axis = 0;
    while (axis < rank && !(is_const(block.axes[tap].extent, 3) && form_window(axis, tap))) ++axis;
    if (axis < rank) {
      windows.emplace_back(axis, tap);
    } else {
      channels.push_back(tap);
    }
  }
  if (filters.size() != 1 || channels.size() != 1 || windows.size() != 2) return std::nullopt;
  const auto [rows, columns] = std::minmax(windows[0], windows[1]);
  return Convolution{input,      weights,       filters[0],  channels[0],
                     rows.first, columns.first, rows.second, columns.second};
}

}  // namespace

std::optional<Convolution> match_convolution(const Block& block) {
  const Store& store = store_of(block);
  const Binary* both = as_binary(store.value, BinaryOp::mul);
  if (store.reducer != Reducer::sum || both == nullptr || store.value.dtype() != DType::f32 ||
      has_node<CheckedIndex>(store.value) ||
      !all_of(block.axes, [](const Axis& axis) { return as_int(axis.extent).value_or(0) > 0; })) {
    return std::nullopt;
  }
  const auto found = match_operands(block, both->a.as<Load>(), both->b.as<Load>());
  return found ? found : match_operands(block, both->b.as<Load>(), both->a.as<Load>());
}

}  // namespace tw
