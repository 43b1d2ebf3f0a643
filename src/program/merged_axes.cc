#include "program/merged_axes.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "program/dataflow.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Where a tensor has the first of the two axes, if it has them.
using Place = std::optional<size_t>;

template <class T>
std::vector<T> without_second(std::vector<T> list, size_t first) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(first) + 1);
  return list;
}

/// Follows two adjacent axes of a result back through the stages.
class AxisMerger {
 public:
  AxisMerger(const Program& kernel, Expr extent) : kernel_(kernel), extent_(std::move(extent)) {}

  std::optional<MergedAxes> merge(const Buffer& result, size_t first) && {
    for (const Output& output : kernel_.outputs) {
      const Dims& shape = output.tensor->shape;
      const bool has_both = first + 1 < shape.size() && equal(shape[first], result->shape[first]) &&
                            equal(shape[first + 1], result->shape[first + 1]);
      const Place place = places_[output.tensor] = has_both ? Place(first) : std::nullopt;
      if (output.overwrites.defined()) places_[output.overwrites] = place;
    }
    for (const Op& op : std::views::reverse(kernel_.ops())) {
      const auto* define = op.as<Define>();
      if (is_ordered(op) ||
          (define != nullptr && !follow(*define, places_[op.tensor], define->value)))
        return std::nullopt;
    }
    const std::vector<Op>& ops = kernel_.ops();
    return MergedAxes{with_ops(kernel_, mapped(ops, [&](const Op& op) { return merged(op); })),
                      any_of(ops, [&](const Op& op) { return shares_an_operand(op); })};
  }

 private:
  /// Whether `e` uses the two axes only side by side, as whole subscripts.
  bool follow(const Define& define, Place own, const Expr& e) {
    if (const std::optional<size_t> axis = axis_of(define.axes, e); own && axis)
      return *axis != *own && *axis != *own + 1;
    const auto* read = e.as<Load>();
    if (read == nullptr)
      return all_children(e, [&](const Expr& part) { return follow(define, own, part); });
    Place place;
    for (size_t d = 0; d < read->indices.size(); ++d) {
      const auto is_axis = [&](size_t step) {
        const IndexRange& axis = define.axes[*own + step];
        return read->indices[d + step].same_as(axis.var) &&
               equal(read->buffer->shape[d + step], axis.end);
      };
      if (own && !place && d + 1 < read->indices.size() && is_axis(0) && is_axis(1)) {
        place = d++;
      } else if (!follow(define, own, read->indices[d])) {
        return false;
      }
    }
    return places_.emplace(read->buffer, place).first->second == place;
  }

  bool shares_an_operand(const Op& op) {
    const auto* define = op.as<Define>();
    return define != nullptr && any_node<Reduce>(define->value, [&](const Reduce& reduction) {
             const auto operands = filtered(reads_of(reduction.term), [&](const Load* read) {
               return any_of(read->indices,
                             [&](const Expr& e) { return is_reduced(e, reduction); });
             });
             const auto has_axes = [&](const Load* read) {
               return places_[read->buffer].has_value();
             };
             return any_of(operands, has_axes) && !all_of(operands, has_axes);
           });
  }

  Op merged(Op op) {
    auto* define = op.as<Define>();
    if (define != nullptr) {
      define->value =
          rewrite_reads(std::move(define->value), [&](const Load& read) -> std::optional<Expr> {
            const Place place = places_[read.buffer];
            if (!place) return std::nullopt;
            return element(now_.at(read.buffer), without_second(read.indices, *place));
          });
    }
    const Place own = places_[op.tensor];
    if (!own) return op;
    Dims shape = op.tensor->shape;
    shape[*own] = extent_;
    const Buffer tensor = now_[op.tensor] =
        Buffer(op.tensor->name, op.tensor->dtype, without_second(std::move(shape), *own));
    if (define == nullptr) return {tensor, op.label, op.how};
    return defining(tensor, op.label, [&](const Dims& indices) {
      return at_indices(define->value, without_second(define->axes, *own), indices);
    });
  }

  const Program& kernel_;
  Expr extent_;
  std::map<Buffer, Place> places_;
  std::map<Buffer, Buffer> now_;
};

}  // namespace

std::optional<MergedAxes> merged_axes(const Program& kernel, const Buffer& result, size_t first,
                                      const Expr& extent) {
  return AxisMerger(kernel, extent).merge(result, first);
}

std::optional<Interval> range_of_product(const Program& kernel, const Expr& a, const Expr& b) {
  const Facts facts = kernel.facts();
  const Interval outer = facts.bounds(a);
  const Interval inner = facts.bounds(b);
  if (outer.lo < 0 || inner.lo < 0 || outer.hi > kMaxExtent / std::max<int64_t>(inner.hi, 1))
    return std::nullopt;
  return Interval{outer.lo * inner.lo, outer.hi * inner.hi};
}

}  // namespace tw::program
