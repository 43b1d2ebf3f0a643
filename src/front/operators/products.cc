#include "front/operators/products.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "program/limits.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::ops {
namespace {

/// The factor's element, where the factor is stretched to `shape`.
std::string element_of(const Builder& b, const Factor& factor, const Dims& shape,
                       const Pieces& subscripts) {
  const DType type = b.dtype(factor.value);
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

/// An operand of an Einstein sum, with a character for each axis. The axes of an ellipsis have
/// codes below the letters', counted from its end.
struct Labelled {
  Buffer value;
  std::string labels;
};

std::string labels_of(std::string_view term, size_t hidden) {
  const size_t dots = term.find("...");
  std::string labels(term);
  if (dots != std::string::npos) labels.erase(dots, 3);
  if (!all_of(labels, [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); })) {
    fail("a term of the equation may hold only letters and one '...'");
  }
  for (size_t i = 1; dots != std::string::npos && i <= hidden; ++i) {
    labels.insert(dots, 1, static_cast<char>(i));
  }
  return labels;
}

/// The sum of the operands' products over every label that `result` lacks.
Buffer contract(Builder& b, DType type, std::span<const Labelled> operands,
                const std::string& result) {
  std::map<char, Expr> extents;
  std::string order;
  for (const Labelled& operand : operands) {
    for (size_t axis = 0; axis < operand.labels.size(); ++axis) {
      const auto [entry, is_new] = extents.emplace(operand.labels[axis], 1);
      if (is_new) order += entry->first;
      entry->second = b.broadcast({entry->second}, {b.extent(operand.value, axis)})[0];
    }
  }
  Ranges ranges;
  std::map<char, Expr> subscripts;
  for (const char label : order) {
    const size_t axis = result.find(label);
    subscripts[label] = axis == std::string::npos ? ranges.add(extents[label]) : index(axis);
  }
  const auto shape_of = [&](const std::string& labels) {
    return mapped(labels, [&](char label) { return extents.at(label); });
  };
  const auto factors = mapped(operands, [&](const Labelled& operand) {
    const Pieces here =
        mapped(operand.labels, [&](char label) { return Piece(subscripts[label]); });
    return element_of(b, {operand.value}, shape_of(operand.labels), here);
  });
  return b.define(type, shape_of(result), "{}", ranges.reduce("sum", joined(factors, " * ")));
}

std::string result_labels(std::optional<std::string_view> term, const std::string& all) {
  const auto is_hidden = [](char label) { return static_cast<size_t>(label) <= kMaxRank; };
  size_t hidden = 0;
  std::string single;
  for (const char label : all) {
    if (is_hidden(label)) {
      hidden = std::max<size_t>(hidden, label);
    } else if (std::ranges::count(all, label) == 1) {
      single += label;
    }
  }
  std::ranges::sort(single);
  std::string labels = labels_of(term ? std::string(*term) : "..." + single, hidden);
  for (const char label : labels) {
    if (!contains(all, label) || std::ranges::count(labels, label) > 1) {
      fail("the result's label '{}' is repeated, or is in no operand", label);
    }
  }
  return labels;
}

}  // namespace

DType sum_type(DType type) {
  return !is_float(type) && size_of(type) < 4 ? DType::i32 : arithmetic_type(type);
}

Buffer matrix_product(Builder& b, DType type, const Factor& left, const Factor& right,
                      bool left_is_swapped, bool right_is_swapped) {
  b.require_rank(left.value, 1, kMaxRank, "the first factor");
  b.require_rank(right.value, 1, kMaxRank, "the second factor");
  const auto batch_of = [&](const Buffer& x) {
    return part(b.shape(x), 0, std::max<size_t>(b.rank(x), 2) - 2);
  };
  const Dims batch = b.broadcast(batch_of(left.value), batch_of(right.value));
  const auto summed_extent = [&](const Buffer& x, bool is_last) {
    return b.extent(x, b.rank(x) - (is_last || b.rank(x) == 1 ? 1 : 2));
  };
  const Expr terms = summed_extent(left.value, !left_is_swapped);
  b.require(eq(terms, summed_extent(right.value, right_is_swapped)),
            "the shapes {} and {} cannot be multiplied", b.shape(left.value), b.shape(right.value));

  Ranges ranges;
  const Expr k = ranges.add(terms);
  Dims shape = batch;
  const auto operand = [&](const Factor& factor, bool sums_last) {
    const size_t rank = b.rank(factor.value);
    if (rank == 1) return element_of(b, factor, {k});
    const Expr own = index(shape.size());
    shape.push_back(b.extent(factor.value, rank - (sums_last ? 2 : 1)));
    return element_of(b, factor, batch + part(b.shape(factor.value), rank - 2, rank),
                      indices(batch.size()) + (sums_last ? Pieces{own, k} : Pieces{k, own}));
  };
  const std::string row = operand(left, !left_is_swapped);
  const std::string column = operand(right, right_is_swapped);
  return b.define(type, shape, "{}", ranges.reduce("sum", text("{} * {}", row, column)));
}

Buffer einstein_sum(Builder& b, std::string_view equation, const Buffers& operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  std::string_view terms = std::string_view(compact).substr(0, arrow);
  if (static_cast<size_t>(std::ranges::count(terms, ',')) + 1 != operands.size()) {
    fail("the equation must have one term for each of the {} operands", operands.size());
  }
  std::vector<Labelled> labelled;
  std::string all;
  for (const Buffer& operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const size_t letters = labels_of(term, 0).size();
    labelled.push_back({operand, labels_of(term, std::max(b.rank(operand), letters) - letters)});
    const size_t rank = labelled.back().labels.size();
    b.require_rank(operand, rank, rank, text("the operand '{}'", term));
    all += labelled.back().labels;
  }
  std::optional<std::string_view> stated;
  if (arrow != std::string::npos) stated = std::string_view(compact).substr(arrow + 2);
  const std::string result = result_labels(stated, all);

  // Two at a time, so that the work is a sum of the products' costs and not their product.
  const DType type = b.dtype(operands[0]);
  while (labelled.size() > 2) {
    std::string needed = result;
    for (size_t i = 2; i < labelled.size(); ++i) needed += labelled[i].labels;
    std::string kept;
    for (const char label : labelled[0].labels + labelled[1].labels) {
      if (contains(needed, label) && !contains(kept, label)) kept += label;
    }
    labelled[1] = {contract(b, sum_type(type), std::span(labelled).first(2), kept), kept};
    labelled.erase(labelled.begin());
  }
  return b.cast(type, contract(b, is_float(type) ? type : sum_type(type), labelled, result));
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
  Dims shape = places_of(b, x.value, windows);
  shape[1] = b.extent(weights.value, 0);
  const std::string term =
      text("{} * {}", element_of(b, padded, in_x), element_of(b, weights, in_weights));
  return b.define(type, shape, "{}", ranges.reduce("sum", term));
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
  Dims shape = places_of(b, x, windows);
  shape[1] = filters * groups;
  const std::string term = text("{} * {}", read(x, in_x), read(weights, in_weights));
  return b.define(type, shape, "{}", ranges.reduce("sum", guarded(term, reached, 0)));
}

}  // namespace tw::ops
