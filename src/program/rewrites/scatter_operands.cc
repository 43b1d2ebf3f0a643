// A scatter takes its points one at a time. What it computes for each is done better in vectors.
//
//   count[hash(x[i]) % B] += 1 for i < N    =>    at[i] = hash(x[i]) % B;  count[at[i]] += 1
#include <functional>
#include <optional>
#include <utility>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr double kLeastScatteredPoints = 4096;
/// Fewer are as fast one at a time as they are stored and read again.
constexpr int kLeastOperations = 5;
constexpr double kMostCopies = 8;

int operations_of(const Expr& e) {
  if (e.dtype() == DType::index || e.as<Load>() != nullptr) return 0;
  const auto* function = e.as<Unary>();
  const auto* pair = e.as<Binary>();
  const bool is_slow = e.as<Reduce>() != nullptr ||
                       (function != nullptr && is_math_function(function->op)) ||
                       (pair != nullptr && pair->op == BinaryOp::div);
  int count = is_slow ? kLeastOperations : function != nullptr || pair != nullptr ? 1 : 0;
  // The cast saturates, which takes several instructions.
  if (const auto* cut = e.as<Cast>();
      cut != nullptr && is_float(cut->value.dtype()) && is_integer(e.dtype()))
    count = kLeastOperations - 1;
  each_child(e, [&](const Expr& child) { count += operations_of(child); });
  return count;
}

/// Whether it has about as many elements as a tensor that it reads, at most. The schedule may have
/// to store it whole.
bool is_no_larger(const Scope& scope, const Extraction& table) {
  return any_of(reads_of(table.value), [&](const Load* read) {
    double copies = 1;
    for (const IndexRange& axis : table.axes) {
      const auto has_it_alone = [&](const Expr& index) {
        return uses(index, axis.var) && axes_in(table.axes, index).size() == 1;
      };
      if (!any_of(read->indices, has_it_alone))
        copies *= static_cast<double>(scope.bounds(axis.end).hi);
    }
    return copies <= kMostCopies;
  });
}

std::optional<Op> with_operands_apart(Program& made, const Op& op) {
  const auto* update = op.as<Update>();
  if (update == nullptr || !looks_up(update->target) || loads_from(update->value, op.tensor) ||
      !are_fixed(made, update->over) || typical_points(made, update->over) < kLeastScatteredPoints)
    return std::nullopt;
  const Scope scope(made, update->over);
  bool changed = false;
  const auto apart = [&](const Expr& e, const char* word) {
    const bool pays = operations_of(e) >= kLeastOperations && uses(e, update->over[0].var) &&
                      scope.is_safe(e) && !loads_from(e, update->old);
    const auto own = pays ? extraction_of(scope, e) : std::nullopt;
    if (!own || !is_no_larger(scope, *own)) return e;
    changed = true;
    return extracted(made, op.tensor->name + word, *own);
  };
  Update result = *update;
  const Dims at = as_element(update->target)->indices;
  result.target = element(op.tensor, mapped(at, [&](const Expr& e) { return apart(e, ".at"); }));
  // A row that one subscript picks has vectors already.
  if (!is_pure(at.back())) {
    // A product joins its sum unrounded.
    const Binary* product = as_binary(update->value, BinaryOp::mul);
    result.value = product != nullptr ? apart(product->a, ".term") * apart(product->b, ".term")
                                      : apart(update->value, ".term");
  }
  return changed ? std::optional(Op{op.tensor, op.label, std::move(result)}) : std::nullopt;
}

}  // namespace

std::optional<Program> separate_scatters(const Program& program, int64_t) {
  return change_ops(program, std::ref(with_operands_apart));
}

}  // namespace tw::program
