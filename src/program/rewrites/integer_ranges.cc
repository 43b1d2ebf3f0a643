#include "program/rewrites/integer_ranges.h"

#include <algorithm>
#include <vector>

#include "analysis/value_range.h"
#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// A scan's values and its steps stay within these, so that no sum of the two wraps in 32 bits.
constexpr Interval kSafeValues = {-(1 << 30), 1 << 30};
constexpr Interval kSafeSteps = {-(1 << 24), 1 << 24};

bool is_tensor_of(std::span<const Op> scan, const Buffer& tensor) {
  return any_of(scan, [&](const Op& op) { return op.tensor == tensor; });
}

/// The most elements that a scan computes one from another, if it reads at fixed distances, in one
/// direction along each axis.
Interval longest_chain(const Scope& sizes, std::span<const Op> scan) {
  const size_t rank = scan[0].tensor->shape.size();
  std::vector<Interval> offsets(rank, Interval::point(0));
  std::vector<int64_t> extents(rank);
  for (const Op& op : scan) {
    const Define& define = *op.as<Define>();
    if (define.axes.size() != rank) return {};
    for (size_t d = 0; d < rank; ++d)
      extents[d] = std::max(extents[d], sizes.bounds(define.axes[d].end).hi);
    for (const Load* read : reads_of(define.value)) {
      if (!is_tensor_of(scan, read->buffer)) continue;
      if (read->indices.size() != rank) return {};
      for (size_t d = 0; d < rank; ++d) {
        const Expr& index = read->indices[d];
        if (!is_of_indices(index)) return {};
        const Linear offset(index - define.axes[d].var);
        offsets[d] = hull(offsets[d], Interval::point(offset.constant));
        if (!offset.is_constant() || (offsets[d].lo < 0 && offsets[d].hi > 0)) return {};
      }
    }
  }
  Interval places = {0, 1};
  for (size_t d = 0; d < rank; ++d) {
    if (!offsets[d].is_point()) places = places + Interval{0, extents[d]};
  }
  return places * Interval::point(std::ssize(scan));
}

}  // namespace

bool is_of_indices(const Expr& e) {
  return e.dtype() == DType::index && !has_node<Load>(e) && !has_node<Reduce>(e);
}

IntegerRanges::IntegerRanges(const Program& program) : sizes_(program, {}) {
  for (const std::span<const Op> ops : components_of(program)) {
    if (const std::optional<Interval> reach = is_scan(ops[0]) ? reach_of(ops) : std::nullopt) {
      for (const Op& op : ops) tensors_[op.tensor] = *reach;
    }
    for (const Op& op : ops) {
      const auto* define = op.as<Define>();
      if (define != nullptr && is_integer(op.tensor->dtype))
        tensors_[op.tensor] = intersection(of(op.tensor), of(scope_of(op), define->value));
    }
  }
}

Scope IntegerRanges::scope_of(const Op& op) const { return sizes_.with(ranges_of(op)); }

Interval IntegerRanges::of(const Buffer& tensor) const {
  const auto known = tensors_.find(tensor);
  return known != tensors_.end() ? known->second : range_of_type(tensor->dtype);
}

Interval IntegerRanges::of(const Scope& scope, const Expr& e) const {
  const DType type = e.dtype();
  if (!is_integer(type)) return range_of_type(type);
  const Interval exact = unwrapped(scope, e);
  return is_within(exact, values_of(type)) ? exact : range_of_type(type);
}

Interval IntegerRanges::unwrapped(const Scope& scope, const Expr& e) const {
  if (!as_int(e) && is_of_indices(e)) return scope.bounds(e);
  if (const auto* read = e.as<Load>()) return of(read->buffer);
  if (const auto* node = e.as<Fit>()) return of(scope, node->value);
  const auto* node = e.as<Reduce>();
  if (node == nullptr) return operation_range(e, [&](const Expr& part) { return of(scope, part); });
  if (gives_position(*node) || node->reducer == Reducer::prod) return {};
  Interval terms = Interval::point(1);
  for (const IndexRange& range : node->ranges) terms = terms * count_of(scope, range);
  const Interval each = of(scope.with(node->ranges), node->term);
  if (node->reducer == Reducer::sum) return terms * each;
  return terms.lo > 0 ? each : Interval();
}

Interval IntegerRanges::count_of(const Scope& scope, const IndexRange& range) const {
  const Expr start = range.start.defined() ? range.start : 0;
  Interval count = of(scope, range.end) - of(scope, start);
  count.lo = 0;
  // The bounds of a window move together.
  if (is_of_indices(start) && is_of_indices(range.end)) count = scope.bounds(range.end - start);
  return {std::max<int64_t>(count.lo, 0), std::max<int64_t>(count.hi, 0)};
}

std::optional<IntegerRanges::Drift> IntegerRanges::drift_of(const Scope& scope,
                                                            std::span<const Op> scan,
                                                            const Expr& e) const {
  const auto is_carried = [&](const Expr& part) {
    return any_of(scan, [&](const Op& op) { return loads_from(part, op.tensor); });
  };
  const auto checked = [](Drift drift) {
    const bool is_safe = is_within(drift.own, kSafeValues) && is_within(drift.step, kSafeSteps);
    return is_safe ? std::optional(drift) : std::nullopt;
  };
  const auto either = [&](const Expr& a, const Expr& b) -> std::optional<Drift> {
    const std::optional<Drift> first = drift_of(scope, scan, a);
    const std::optional<Drift> second = first ? drift_of(scope, scan, b) : std::nullopt;
    if (!first || !second) return std::nullopt;
    return Drift{hull(first->own, second->own), hull(first->step, second->step)};
  };
  const auto moved = [&](const Expr& part, Interval by) {
    const std::optional<Drift> drift = drift_of(scope, scan, part);
    return drift ? checked({drift->own + by, drift->step + by}) : std::nullopt;
  };
  const Interval zero = Interval::point(0);
  if (!is_carried(e)) return checked({of(scope, e), zero});
  if (const auto* read = e.as<Load>())
    return is_tensor_of(scan, read->buffer) ? Drift{zero, zero} : checked({of(scope, e), zero});
  if (const auto* choice = e.as<Select>()) return either(choice->if_true, choice->if_false);
  const auto* node = e.as<Binary>();
  if (node == nullptr) return std::nullopt;
  if (node->op == BinaryOp::min || node->op == BinaryOp::max) return either(node->a, node->b);
  if (node->op == BinaryOp::sub && !is_carried(node->b))
    return moved(node->a, zero - of(scope, node->b));
  if (node->op != BinaryOp::add) return std::nullopt;
  if (!is_carried(node->a)) return moved(node->b, of(scope, node->a));
  return is_carried(node->b) ? std::nullopt : moved(node->a, of(scope, node->b));
}

std::optional<Interval> IntegerRanges::reach_of(std::span<const Op> scan) const {
  Drift all = {Interval::point(0), Interval::point(0)};
  for (const Op& op : scan) {
    const DType type = op.tensor->dtype;
    if (type != DType::i32 && type != DType::i64) return std::nullopt;
    const std::optional<Drift> own = drift_of(scope_of(op), scan, op.as<Define>()->value);
    if (!own) return std::nullopt;
    all = {hull(all.own, own->own), hull(all.step, own->step)};
  }
  const Interval chain = longest_chain(sizes_, scan);
  const Interval reach = all.own + chain * all.step;
  return is_within(reach, kSafeValues) ? std::optional(reach) : std::nullopt;
}

}  // namespace tw::program
