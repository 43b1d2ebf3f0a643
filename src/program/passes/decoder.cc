#include "program/passes/decoder.h"

#include "ir/build.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Fewer scales are not worth a kernel for each type that layers have them in.
constexpr int64_t kFewScales = 1024;

int64_t volume_of(const Buffer& constant) { return *as_int(product(constant->shape)); }

/// The same numbers in `type`, if it holds them all.
std::optional<Tensor> exactly_in(DType type, const Tensor& wide) {
  const std::span<const float> numbers = wide.elements<const float>();
  if (!all_of(numbers, [&](float number) { return round_to(type, number) == number; }))
    return std::nullopt;
  Tensor narrow(type, wide.shape(), Placement::own_pages);
  for (int64_t i = 0; i < narrow.size(); ++i) narrow.set(i, numbers[i]);
  return narrow;
}

Expr in_shape_of(const Buffer& source, const Load& read) {
  Expr position = 0;
  for (size_t axis = 0; axis < read.indices.size(); ++axis)
    position = position * read.buffer->shape[axis] + read.indices[axis];
  Dims at(source->shape.size());
  for (size_t axis = at.size(); axis-- > 0;) {
    at[axis] = floor_mod(position, source->shape[axis]);
    position = floor_div(position, source->shape[axis]);
  }
  return element(source, at);
}

/// With the formulas of the maps that have as many elements as the weights.
Expr spelled_out(const Program& made, const Expr& e, int64_t volume) {
  return rewrite_reads(e, [&](const Load& read) -> std::optional<Expr> {
    const Op& op = made[read.buffer];
    const auto is_data = [](const Expr& at) { return at.dtype() != DType::index; };
    if (volume_of(read.buffer) < volume || !is_map(made[storage_of(made, read.buffer)]) ||
        is_ordered(op) || any_of(read.indices, is_data)) {
      return std::nullopt;
    }
    const auto* view = op.as<View>();
    const Expr value =
        view != nullptr ? in_shape_of(view->source, read)
                        : as_stored(read.buffer->dtype, value_at(*op.as<Define>(), read.indices));
    return spelled_out(made, value, volume);
  });
}

std::optional<Decoding> decode(const Program& made, const Buffer& weights) {
  const int64_t volume = volume_of(weights);
  Define formula = {new_axes(weights->shape)};
  formula.value = spelled_out(made, element(weights, indices_of(formula.axes)), volume);
  tidy(made, formula);
  int64_t integer_bytes = 0;
  int64_t bytes = 0;
  for (const Buffer& source : operands_of({weights, "", formula})) {
    const int64_t own = volume_of(source) * size_of(source->dtype);
    bytes += own;
    if (is_integer(source->dtype)) integer_bytes = std::max(integer_bytes, own);
  }
  if (8 * integer_bytes < volume || volume == 0 || integer_bytes > volume || bytes > 2 * volume)
    return std::nullopt;
  return Decoding{formula, integer_bytes == volume};
}

Buffer narrowed(Program& made, const Buffer& scales) {
  const Op op = made[storage_of(made, scales)];
  const auto* constant = op.as<Constant>();
  if (constant == nullptr || is_ordered(made[scales]) || scales->dtype != DType::f32 ||
      volume_of(scales) < kFewScales) {
    return {};
  }
  for (const DType type : {DType::f16, DType::bf16}) {
    if (const std::optional<Tensor> narrow = exactly_in(type, constant->elements))
      return made.add({made.new_tensor(type, scales->shape), op.label, Constant{*narrow}});
  }
  return {};
}

}  // namespace

std::optional<Decoding> Decoder::decoding_of(const Program& made, const Buffer& weights) {
  const auto [entry, is_new] = decodings_.try_emplace(weights);
  if (is_new && is_float(weights->dtype)) entry->second = decode(made, weights);
  return entry->second;
}

Expr Decoder::with_narrow_scales(Program& made, const Expr& e) {
  return rewrite_reads(e, [&](const Load& read) -> std::optional<Expr> {
    const auto [entry, is_new] = narrowed_.try_emplace(read.buffer);
    if (is_new) entry->second = narrowed(made, read.buffer);
    if (!entry->second.defined()) return std::nullopt;
    return element(entry->second, read.indices);
  });
}

}  // namespace tw::program
