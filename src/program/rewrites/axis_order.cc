// The order of an intermediate's axes: from what it reads, from what reads it, or by their lengths.
#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <vector>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A tensor with this many points, and no more elements for each, may do better in planes.
constexpr double kLeastPlanePoints = 512;
constexpr double kMostFields = 40;

/// The dimensions of a tensor from the outermost.
using Order = std::vector<size_t>;

class Orders {
 public:
  explicit Orders(const Program& program) : program_(program), uses_(uses_of(program)) {}

  bool is_free(const Op& op) const {
    return op.as<Define>() != nullptr && op.tensor->shape.size() > 1 &&
           uses_.at(op.tensor).is_used() && !uses_.at(op.tensor).is_pinned;
  }

  Order of(const Buffer& tensor) const {
    if (const auto known = orders_.find(tensor); known != orders_.end()) return known->second;
    return written(tensor);
  }

  static Order written(const Buffer& tensor) {
    Order order(tensor->shape.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  /// Each axis stands where it does in the largest operand that has it.
  void follow_operands() {
    for (const Op& op : program_.ops()) {
      if (!is_free(op)) continue;
      const Define& define = *op.as<Define>();
      std::vector<const Load*> loads = reads_of(define.value);
      std::erase_if(loads, [&](const Load* read) { return read->buffer == op.tensor; });
      std::ranges::stable_sort(loads, std::greater(), [&](const Load* read) {
        return typical_points(program_, new_axes(read->buffer->shape));
      });
      Order order;
      for (const Load* read : loads) {
        for (const size_t d : of(read->buffer)) {
          for (const size_t axis : axes_in(define.axes, read->indices[d])) add_once(order, axis);
        }
      }
      for (const size_t axis : written(op.tensor)) add_once(order, axis);
      orders_[op.tensor] = order;
    }
  }

  /// Each dimension stands where its subscript's index does in the last reader, whose terms are
  /// inside its axes.
  void follow_readers() {
    for (const Op& op : std::views::reverse(program_.ops())) {
      if (!is_free(op)) continue;
      const Op& reader = program_[uses_.at(op.tensor).readers.back()];
      IndexRanges loops = ranges_of(reader);
      if (reader.as<Define>() != nullptr)
        loops = mapped(of(reader.tensor), [&](size_t axis) { return loops[axis]; });
      const Load* first = nullptr;
      for (const Expr& formula : formulas_of(reader)) {
        visit<Reduce>(formula, [&](const Reduce& node) { append(loops, node.ranges); });
        for (const Load* read : reads_of(formula)) {
          if (first == nullptr && read->buffer == op.tensor) first = read;
        }
      }
      Order order = written(op.tensor);
      std::ranges::stable_sort(order, {}, [&](size_t d) {
        const std::vector<size_t> moving = axes_in(loops, first->indices[d]);
        return moving.empty() ? 0 : moving[0];
      });
      orders_[op.tensor] = order;
    }
  }

 private:
  const Program& program_;
  std::map<Buffer, Uses> uses_;
  std::map<Buffer, Order> orders_;
};

template <class T>
std::vector<T> in_order(const std::vector<T>& items, const Order& order) {
  return mapped(order, [&](size_t position) { return items[position]; });
}

std::optional<Program> with_turned(const Program& program, const std::map<Buffer, Order>& orders) {
  std::map<Buffer, std::pair<Buffer, Order>> turned;
  for (const auto& [tensor, order] : orders)
    turned[tensor] = {{tensor->name, tensor->dtype, in_order(tensor->shape, order)}, order};
  if (turned.empty()) return std::nullopt;

  const auto with_turned_reads = [&](const Expr& formula) {
    return rewrite<Load>(formula, [&](const Ref<Load>& read) -> Expr {
      const auto found = turned.find(read->buffer);
      if (found == turned.end()) return read;
      return load(found->second.first, in_order(read->indices, found->second.second));
    });
  };
  std::vector<Op> ops = program.ops();
  for (Op& op : ops) {
    op = with_formulas(std::move(op), with_turned_reads);
    const auto own = turned.find(op.tensor);
    if (own == turned.end()) continue;
    op.tensor = own->second.first;
    op.as<Define>()->axes = in_order(op.as<Define>()->axes, own->second.second);
  }
  return with_ops(program, std::move(ops));
}

/// Changes only the tensors that are in neither order.
std::optional<Program> with_ordered_axes(const Program& program, bool as_operands) {
  Orders forward(program);
  if (!any_of(program.ops(), [&](const Op& op) { return forward.is_free(op); }))
    return std::nullopt;
  Orders backward = forward;
  forward.follow_operands();
  backward.follow_readers();

  std::map<Buffer, Order> orders;
  for (const Op& op : program.ops()) {
    const Buffer& tensor = op.tensor;
    const auto is_as_written = [&](const Orders& way) {
      const auto is_long = [&](size_t d) { return typical_extent(program, tensor->shape[d]) > 1; };
      return std::ranges::is_sorted(filtered(way.of(tensor), is_long));
    };
    if (is_as_written(forward) || is_as_written(backward)) continue;
    orders[tensor] = (as_operands ? forward : backward).of(tensor);
  }
  return with_turned(program, orders);
}

/// The axis of many points, if a few short ones follow it.
std::optional<size_t> axis_of_points(const Program& program, const IndexRanges& axes) {
  double inner = 1;
  for (size_t axis = axes.size(); axis-- > 0 && inner <= kMostFields;) {
    const double extent = typical_points(program, {axes[axis]});
    if (extent >= kLeastPlanePoints) return inner > 1 ? std::optional(axis) : std::nullopt;
    inner *= extent;
  }
  return std::nullopt;
}

/// Only a tensor has an order, so the reductions inside formulas get their own.
Program with_reductions_of_points(const Program& program) {
  const auto separate = [](Program& made, const Op& op, const Scope& scope,
                           const Expr& part) -> std::optional<Expr> {
    const auto* node = part.as<Reduce>();
    if (node == nullptr || part.same_as(op.as<Define>()->value) || part.dtype() == DType::index ||
        is_sort(node->reducer) || loads_from(part, op.tensor) ||
        !axis_of_points(made, scope.used_by(part))) {
      return std::nullopt;
    }
    std::optional<Extraction> own = extraction_of(scope, part);
    if (!own || !Scope(made, own->axes).is_safe(own->value)) return std::nullopt;
    return extracted(made, op.tensor->name + ".points", *own);
  };
  return change_parts(program, separate).value_or(program);
}

}  // namespace

std::optional<Program> follow_operands(const Program& program, int64_t) {
  return with_ordered_axes(program, true);
}

std::optional<Program> follow_readers(const Program& program, int64_t) {
  return with_ordered_axes(program, false);
}

std::optional<Program> put_points_last(const Program& written, int64_t) {
  const Program program = with_reductions_of_points(written);
  const Orders free(program);
  std::map<Buffer, Order> orders;
  for (const Op& op : program.ops()) {
    if (!free.is_free(op) || loads_from(op.as<Define>()->value, op.tensor)) continue;
    const std::optional<size_t> points = axis_of_points(program, op.as<Define>()->axes);
    if (!points) continue;
    Order& order = orders[op.tensor] = Orders::written(op.tensor);
    const auto first = order.begin() + static_cast<ptrdiff_t>(*points);
    std::rotate(first, first + 1, order.end());
  }
  return with_turned(program, orders);
}

}  // namespace tw::program
