#include "analysis/convolution.h"

#include "analysis/blocks.h"
#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

bool has_fixed_extent(const Axis& axis) { return as_int(axis.extent).value_or(0) > 0; }

/// The one read in a factor that moves with the terms, if no other part of it does. In an integer,
/// there may be a zero point beside it.
const Load* moving_read(const Block& block, const Expr& factor) {
  if (is_float(factor.dtype())) return factor.as<Load>();
  std::vector<const Load*> moving;
  const std::vector<Axis> terms = axes_of(block, AxisKind::reduction);
  visit<Load>(factor, [&](const Load& read) {
    if (uses_any(load(read.buffer, read.indices), terms)) moving.push_back(&read);
  });
  return moving.size() == 1 ? moving[0] : nullptr;
}

int64_t largest_magnitude(const Expr& factor) {
  const Interval range = value_range(factor);
  return range.is_bounded() ? std::max(-range.lo, range.hi) : kMaxExtent;
}

/// Whether the transforms of both factors fit in 16 bits, and the multiple of the sum in 32.
bool suits_integers(const Block& block, const Expr& a, const Expr& b) {
  if (std::max(largest_magnitude(a), largest_magnitude(b)) > UINT8_MAX) return false;
  auto most = static_cast<double>(kWinogradMultiple * largest_magnitude(a) * largest_magnitude(b));
  for (const Axis& axis : axes_of(block, AxisKind::reduction))
    most *= static_cast<double>(*as_int(axis.extent));
  return most <= INT32_MAX;
}

std::optional<Convolution> match_operands(const Block& block, const Expr& input,
                                          const Expr& weights) {
  const Load* pixel = moving_read(block, input);
  if (pixel == nullptr || moving_read(block, weights) == nullptr) return std::nullopt;
  const auto is_in = [&](const Expr& factor, size_t axis) {
    return uses(factor, block.axes[axis].var);
  };
  const Expr around_pixel = rewrite<Load>(input, [&](const Ref<Load>& read) -> Expr {
    return read->buffer == pixel->buffer && equal(Expr(read), load(pixel->buffer, pixel->indices))
               ? number(read->buffer->dtype, 0)
               : Expr(read);
  });
  if (uses_any(around_pixel, block.axes)) return std::nullopt;
  // An axis and a tap form a window if they stand in the input only as their sum.
  const auto form_window = [&](size_t axis, size_t tap) {
    const Var& a = block.axes[axis].var;
    const Var& b = block.axes[tap].var;
    const auto moved =
        filtered(pixel->indices, [&](const Expr& e) { return uses(e, a) || uses(e, b); });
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
  for (const size_t axis : {filters[0], rows.first, columns.first}) {
    if (!has_fixed_extent(block.axes[axis])) return std::nullopt;
  }
  return Convolution{input,      weights,       filters[0],  channels[0],
                     rows.first, columns.first, rows.second, columns.second};
}

}  // namespace

std::optional<Convolution> match_convolution(const Block& block) {
  const Store& store = store_of(block);
  const Binary* both = as_binary(store.value, BinaryOp::mul);
  if (store.reducer != Reducer::sum || both == nullptr || has_node<CheckedIndex>(store.value) ||
      has_empty_axis(block, AxisKind::spatial) ||
      !all_of(axes_of(block, AxisKind::reduction), has_fixed_extent)) {
    return std::nullopt;
  }
  const DType type = store.value.dtype();
  if (type != DType::f32 && (type != DType::i32 || !suits_integers(block, both->a, both->b)))
    return std::nullopt;
  const auto found = match_operands(block, both->a, both->b);
  return found ? found : match_operands(block, both->b, both->a);
}

}  // namespace tw
