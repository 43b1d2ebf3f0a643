#include "front/operators/products.h"

#include <algorithm>
#include <map>

#include "front/operators/einsum.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::ops {
namespace {

/// The factor's element, where the factor is stretched to `shape`.
std::string element_of(const Builder& b, const Factor& factor, const Dims& shape,
                       const Pieces& subscripts) {
  const DType type = factor.value->dtype;
  std::string element = b.stretched({factor.value}, shape, subscripts);
  if (sum_type(type) == arithmetic_type(type)) return element;
  if (!factor.zero) return text("i32({})", element);
  b.require_stretches(*factor.zero, shape);
  return text("(i32({}) - i32({}))", element, b.stretched(*factor.zero, shape, subscripts));
}

std::string element_of(const Builder& b, const Factor& factor, const Pieces& subscripts) {
  return element_of(b, factor, b.shape(factor.value), subscripts);
}

/// The channel that a filter takes as its `channel`-th.
Expr channel_in_group(const Expr& groups, const Expr& filters, const Expr& channels,
                      const Expr& channel) {
  if (is_const(groups, 1)) return channel;
  return (is_const(filters, 1) ? index(1) : floor_div(index(1), filters)) * channels + channel;
}

/// An operand of an Einstein sum.
struct Labelled {
  Buffer value;
  Labels labels;
};

/// The sum of the operands' products over every label that `result` lacks.
Buffer contract(Builder& b, DType type, std::span<const Labelled> operands, const Labels& result) {
  std::map<int, Expr> extents;
  Labels order;
  for (const Labelled& operand : operands) {
    for (size_t axis = 0; axis < operand.labels.size(); ++axis) {
      const auto [entry, is_new] = extents.emplace(operand.labels[axis], 1);
      if (is_new) order.push_back(entry->first);
      entry->second = b.broadcast({entry->second}, {b.extent(operand.value, axis)})[0];
    }
  }
  Ranges ranges;
  std::map<int, Expr> subscripts;
  for (const int label : order) {
    const size_t axis = std::ranges::find(result, label) - result.begin();
    subscripts[label] = axis < result.size() ? index(axis) : ranges.add(extents[label]);
  }
  const auto shape_of = [&](const Labels& labels) {
    return mapped(labels, [&](int label) { return extents.at(label); });
  };
  const auto factors = mapped(operands, [&](const Labelled& operand) {
    const Pieces here = mapped(operand.labels, [&](int label) { return Piece(subscripts[label]); });
    return element_of(b, {operand.value}, shape_of(operand.labels), here);
  });
  return b.define(type, shape_of(result), ranges.reduce("sum", joined(factors, " * ")));
}

}  // namespace

DType sum_type(DType type) {
  return !is_float(type) && size_of(type) < 4 ? DType::i32 : arithmetic_type(type);
}

DType product_type(DType type, bool is_final) {
  return is_final && is_float(type) ? type : sum_type(type);
}

Buffer matrix_product(Builder& b, DType type, const Factor& left, const Factor& right,
                      bool left_is_swapped, bool right_is_swapped) {
  b.require_rank(left.value, 1, kMaxRank, "the first factor");
  b.require_rank(right.value, 1, kMaxRank, "the second factor");
  const auto batch_of = [&](const Buffer& x) {
    return part(b.shape(x), 0, std::max<size_t>(rank_of(x), 2) - 2);
  };
  const Dims batch = b.broadcast(batch_of(left.value), batch_of(right.value));
  const auto summed_extent = [&](const Buffer& x, bool is_last) {
    return b.extent(x, rank_of(x) - (is_last || rank_of(x) == 1 ? 1 : 2));
  };
  const Expr terms = summed_extent(left.value, !left_is_swapped);
  b.require(eq(terms, summed_extent(right.value, right_is_swapped)),
            "the shapes {} and {} cannot be multiplied", b.shape(left.value), b.shape(right.value));

  Ranges ranges;
  const Expr k = ranges.add(terms);
  Dims shape = batch;
  const auto operand = [&](const Factor& factor, bool sums_last) {
    const size_t rank = rank_of(factor.value);
    if (rank == 1) return element_of(b, factor, {k});
    const Expr own = index(shape.size());
    shape.push_back(b.extent(factor.value, rank - (sums_last ? 2 : 1)));
    return element_of(b, factor, batch + part(b.shape(factor.value), rank - 2, rank),
                      indices(batch.size()) + (sums_last ? Pieces{own, k} : Pieces{k, own}));
  };
  const std::string row = operand(left, !left_is_swapped);
  const std::string column = operand(right, right_is_swapped);
  return b.define(type, shape, ranges.reduce("sum", text("{} * {}", row, column)));
}

Buffer einstein_sum(Builder& b, std::string_view equation, Buffers tensors) {
  const DType type = tensors[0]->dtype;
  const auto greatest_shape = [&](const Buffer& x) {
    return mapped(b.shape(x), [&](const Expr& extent) { return b.bounds(extent).hi; });
  };
  const EinsumPlan plan = plan_einsum(equation, mapped(tensors, greatest_shape));
  for (const std::vector<size_t>& factors : plan.contractions) {
    const auto operands =
        mapped(factors, [&](size_t i) { return Labelled{tensors[i], plan.labels[i]}; });
    const DType own = product_type(type, &factors == &plan.contractions.back());
    tensors.push_back(contract(b, own, operands, plan.labels[tensors.size()]));
  }
  return b.cast(type, tensors.back());
}

Buffer convolution(Builder& b, DType type, const Factor& x, const Factor& weights,
                   const Windows& windows, const Expr& groups) {
  const Expr channels = b.extent(weights.value, 1);
  const Expr filters = b.divided(b.extent(weights.value, 0), groups, "the number of filters");
  b.require(eq(b.extent(x.value, 1), channels * groups),
            "the input has {} channels, but the weights {} in {} groups take {}",
            b.extent(x.value, 1), b.shape(weights.value), groups, channels * groups);

  Ranges ranges;
  const Expr channel =
      is_const(groups, 1) ? ranges.add(channels) : ranges.add_unless_single(channels);
  Pieces in_x = {index(0), channel_in_group(groups, filters, channels, channel)};
  Pieces in_weights = {index(1), channel};
  for (const Window& window : windows) {
    const Expr tap = ranges.add_unless_single(window.taps);
    in_x.emplace_back(window.position(index(in_x.size()), tap));
    in_weights.emplace_back(tap);
  }
  const Factor padded = {padded_for(b, x.value, windows, x.zero ? b.scalar(x.zero->value) : "0"),
                         x.zero};
  const Dims shape = with(places_of(b, x.value, windows), 1, b.extent(weights.value, 0));
  const std::string term =
      text("{} * {}", element_of(b, padded, in_x), element_of(b, weights, in_weights));
  return b.define(type, shape, ranges.reduce("sum", term));
}

Buffer transposed_convolution(Builder& b, DType type, const Buffer& x, const Buffer& weights,
                              const Windows& windows, const Expr& groups) {
  b.require(eq(b.extent(x, 1), b.extent(weights, 0)),
            "the input has {} channels, but the weights have the shape {}", b.extent(x, 1),
            b.shape(weights));
  const Expr channels = b.divided(b.extent(x, 1), groups, "the number of channels");
  const Expr filters = b.extent(weights, 1);
  Ranges ranges;
  const Expr channel = channel_in_group(groups, filters, channels, ranges.add(channels));
  Pieces in_x = {index(0), channel};
  Pieces in_weights = {channel, is_const(groups, 1) ? index(1) : floor_mod(index(1), filters)};
  std::vector<std::string> reached;
  for (const Window& window : windows) {
    const size_t axis = in_x.size();
    const Expr tap = ranges.add_unless_single(window.taps);
    in_x.emplace_back(window.place_reaching(index(axis), tap, b.extent(x, axis), reached));
    in_weights.emplace_back(tap);
  }
  const Dims shape = with(places_of(b, x, windows), 1, filters * groups);
  const std::string term = text("{} * {}", read(x, in_x), read(weights, in_weights));
  return b.define(type, shape, ranges.reduce("sum", guarded(term, reached, 0)));
}

}  // namespace tw::ops
