// A costly part of a formula that is the same for many results, as a tensor of its own.
#include <functional>
#include <vector>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr double kLeastReuse = 4;
constexpr double kLeastPoints = 1 << 14;
// The most elements of one that is larger than all that it reads: whole, and for one row.
constexpr double kMostTableElements = 1 << 24;
constexpr double kMostRowElements = 1 << 16;

/// Whether it divides or calls a function, outside the reductions that have stages anyway.
bool is_costly(const Expr& e) {
  if (e.as<Reduce>() != nullptr || e.dtype() == DType::index) return false;
  bool found = false;
  if (const auto* node = e.as<Unary>()) {
    found = is_math_function(node->op);
  } else if (const auto* pair = e.as<Binary>()) {
    const auto* exponent = pair->b.as<FloatImm>();
    const bool multiplies = exponent != nullptr && exponent->value == 2;
    found = is_float(e.dtype()) && (pair->op == BinaryOp::div || pair->op == BinaryOp::floor_mod ||
                                    (pair->op == BinaryOp::pow && !multiplies));
  }
  return found ? has_node<Load>(e) || has_node<Variable>(e) : any_child(e, &is_costly);
}

double most_points(const Scope& scope, const IndexRanges& ranges) {
  double points = 1;
  for (const IndexRange& range : ranges) points *= static_cast<double>(scope.bounds(range.end).hi);
  return points;
}

bool has_room(const Scope& scope, const Extraction& table) {
  const auto is_as_large = [&](const Load* read) {
    return all_of(table.axes, [&](auto& axis) { return contains_equal(read->indices, axis.var); });
  };
  // One that has the definition's first axis can be computed a few rows at a time.
  const IndexRanges row = filtered(
      table.axes, [&](const IndexRange& axis) { return axis.var != scope.ranges()[0].var; });
  return table.axes.size() == 1 || any_of(reads_of(table.value), is_as_large) ||
         most_points(scope, table.axes) <= kMostTableElements ||
         (row.size() < table.axes.size() && most_points(scope, row) <= kMostRowElements);
}

/// With a `guard`, the part is only computed where that holds.
std::optional<Expr> as_table(Program& made, const Op& op, const Scope& scope, const Expr& part,
                             const Expr& guard = {}) {
  const IndexRanges& all = scope.ranges();
  const size_t rank = op.tensor->shape.size();
  if (all.size() < 2 || part.as<Load>() != nullptr || is_narrow_float(part.dtype()) ||
      !is_costly(part))
    return std::nullopt;
  // What only outer loops move leaves the inner ones anyway.
  const std::vector<size_t> moved = axes_in(all, part);
  if (moved.empty() || moved.back() + 1 < rank) return std::nullopt;
  const std::optional<Extraction> table =
      extraction_of(scope, guard.defined() ? select(guard, part, number(part.type(), 0)) : part);
  const double points = typical_points(made, all);
  if (!table || points < kLeastPoints || typical_points(made, table->axes) * kLeastReuse > points ||
      loads_from(part, op.tensor) || !has_room(scope, *table) ||
      !(guard.defined() ? scope.is_safe(part, guard)
                        : Scope(made, table->axes).is_safe(table->value)))
    return std::nullopt;
  return extracted(made, op.tensor->name + ".table", *table);
}

/// Replaces the factors whose reads need the guard to stay inside their tensors.
Expr with_guarded_tables(Program& made, const Op& op, const Scope& scope, const Expr& product,
                         const Expr& guard) {
  if (!is_costly(product) || scope.is_safe(product)) return product;
  // One with no guard may have fewer axes.
  for (const Expr& where : {Expr(), guard}) {
    if (std::optional<Expr> read = as_table(made, op, scope, product, where))
      return *std::move(read);
  }
  if (as_binary(product, BinaryOp::mul) == nullptr) return product;
  return map_children(product, [&](const Expr& factor) {
    return with_guarded_tables(made, op, scope, factor, guard);
  });
}

std::optional<Expr> hoisted_part(Program& made, const Op& op, const Scope& scope,
                                 const Expr& part) {
  if (std::optional<Expr> read = as_table(made, op, scope, part)) return read;
  const auto* choice = part.as<Select>();
  if (choice == nullptr || has_node<Load>(choice->condition)) return std::nullopt;
  const Expr chosen = with_guarded_tables(made, op, scope, choice->if_true, choice->condition);
  if (chosen.same_as(choice->if_true)) return std::nullopt;
  return select(choice->condition, chosen, choice->if_false);
}

}  // namespace

std::optional<Program> hoist_invariants(const Program& program, int64_t) {
  return change_parts(program, std::ref(hoisted_part));
}

}  // namespace tw::program
