#include "analysis/conditions.h"

#include <algorithm>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

using ReadVisitor = FunctionRef<void(const Load&, const std::vector<Expr>&)>;

// Data further from 0 than this compares with every index as this does.
constexpr int64_t kFarthest = int64_t{1} << 60;

void visit_reads(const Expr& e, std::vector<Expr>& path, ReadVisitor f) {
  const auto* choice = e.as<Select>();
  if (choice == nullptr) {
    if (const auto* read = e.as<Load>()) f(*read, path);
    each_child(e, [&](const Expr& child) { visit_reads(child, path, f); });
    return;
  }
  visit_reads(choice->condition, path, f);
  path.push_back(choice->condition);
  visit_reads(choice->if_true, path, f);
  path.back() = negation(choice->condition);
  visit_reads(choice->if_false, path, f);
  path.pop_back();
}

/// The index that an integer was cast from with no loss, or empty.
Expr index_behind(const Expr& e, const Facts& facts) {
  const auto* conversion = e.as<Cast>();
  if (conversion == nullptr || conversion->value.dtype() != DType::index) return {};
  const Interval room = intersection(range_of_type(e.dtype()),
                                     {is_signed(e.dtype()) ? 1 - kFarthest : 0, kFarthest - 1});
  return is_within(facts.bounds(conversion->value), room) ? conversion->value : Expr();
}

Expr data_as_index(Expr e) {
  while (const auto* widened = e.as<Cast>()) {
    const DType narrow = widened->value.dtype();
    if (e.dtype() != DType::i64 || !is_integer(narrow) || size_of(narrow) == 8) break;
    e = Expr(widened->value);
  }
  const DType type = e.dtype();
  if (size_of(type) == 8) e = binary(BinaryOp::min, std::move(e), int_imm(type, kFarthest));
  if (type == DType::i64) e = binary(BinaryOp::max, std::move(e), int_imm(type, -kFarthest));
  return cast(DType::index, std::move(e));
}

std::vector<size_t> axes_in(const Block& block, const std::vector<Expr>& users) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < block.axes.size(); ++axis) {
    if (any_uses(users, block.axes[axis].var)) axes.push_back(axis);
  }
  return axes;
}

/// `users` are the conditions before `comparison`.
std::optional<Limit> as_limit(const Block& block, const Expr& comparison, std::vector<Expr> users) {
  const bool is_exact = as_binary(comparison, BinaryOp::eq) != nullptr;
  if (!is_exact && !holds_data(comparison)) return std::nullopt;
  const Linear form = difference_of(comparison);
  std::vector<size_t> axes = axes_in(block, {comparison});
  std::ranges::reverse(axes);
  // A scatter compares the axis of its element, on the left, with the subscript.
  std::ranges::stable_partition(axes, [&](size_t axis) {
    return is_exact && block.axes[axis].var.same_as(comparison.as<Binary>()->a);
  });
  for (const size_t axis : axes) {
    const Var& var = block.axes[axis].var;
    const int64_t step = form.factor_of(var);
    const Expr rest = (form - Linear(var) * step).to_expr();
    if (step == 0 || uses(rest, var)) continue;
    users.push_back(rest);
    const Limit::Kind side = step > 0 ? Limit::Kind::lower : Limit::Kind::upper;
    const bool is_length = any_node<Binary>(comparison, [](const Binary& node) {
      return node.op == BinaryOp::sub && holds_data(node.a) && holds_data(node.b);
    });
    return Limit{is_exact ? Limit::Kind::exact : side, axis,
                 filtered(axes_in(block, users), [&](size_t other) { return other != axis; }),
                 step > 0 || is_length};
  }
  return std::nullopt;
}

}  // namespace

bool holds_data(const Expr& e) { return has_node<Load>(e) || has_node<CheckedIndex>(e); }

Expr fail_if(Expr condition, std::string place) {
  return checked_index(cast(DType::i64, std::move(condition)), 1, std::move(place));
}

bool is_assertion(const CheckedIndex& check) {
  const auto* flag = check.value.as<Cast>();
  return flag != nullptr && flag->value.dtype() == DType::boolean && as_int(check.extent) == 1;
}

void each_read(const Expr& e, ReadVisitor f) {
  std::vector<Expr> path;
  visit_reads(e, path, f);
}

Expr as_index_comparison(const Expr& condition, const Facts& facts) {
  if (const auto* inverse = condition.as<Unary>()) {
    const Expr opposite = as_index_comparison(inverse->a, facts);
    const auto slack = opposite.defined() ? slack_of(opposite) : std::nullopt;
    return slack ? lt(slack->to_expr(), 0) : Expr();
  }
  const auto* node = condition.as<Binary>();
  if (node == nullptr || !is_comparison(node->op) || node->op == BinaryOp::ne) return {};
  if (node->a.dtype() == DType::index) return condition;
  if (!is_integer(node->a.dtype())) return {};
  const Expr a = index_behind(node->a, facts);
  const Expr b = index_behind(node->b, facts);
  if (a.defined() == b.defined() || !holds_data(a.defined() ? node->b : node->a)) return {};
  return binary(node->op, a.defined() ? a : data_as_index(node->a),
                b.defined() ? b : data_as_index(node->b));
}

std::vector<Expr> index_comparisons(const Expr& condition, const Facts& facts) {
  std::vector<Expr> found;
  each_consequence(condition, true, [&](const Expr& part, bool holds) {
    const Expr comparison = as_index_comparison(holds ? part : negation(part), facts);
    if (comparison.defined()) found.push_back(comparison);
  });
  return found;
}

Linear difference_of(const Expr& comparison) {
  const Binary& node = *comparison.as<Binary>();
  return Linear(node.b) - Linear(node.a) + (node.op == BinaryOp::lt ? -1 : 0);
}

Facts facts_on_axes(const Func& func, const Block& block, const Expr& user) {
  Facts facts(func);
  for (const Axis& axis : block.axes) {
    if (!user.defined() || uses(user, axis.var)) facts.bind(axis.var, axis.extent);
  }
  return facts;
}

bool is_safe_anywhere(const Func& func, const Block& block, const Expr& e) {
  Facts facts = facts_on_axes(func, block, e);
  bool safe = true;
  each_read(e, [&](const Load& read, const std::vector<Expr>& conditions) {
    const Facts::Scope scope(facts);
    for (const Expr& condition : conditions) facts.assume(condition);
    for (size_t d = 0; d < read.indices.size(); ++d) {
      safe = safe && facts.proves_in_range(read.indices[d], read.buffer->shape[d]);
    }
  });
  return safe;
}

bool is_neutral(const Func& func, const Store& store, const Expr& value) {
  if (store.reducer != Reducer::none) {
    return !is_sort(store.reducer) && equal(value, identity_of(store.reducer, store.buffer->dtype));
  }
  const auto* read = value.as<Load>();
  if (read == nullptr || !equal(read->indices, store.indices)) return false;
  const Param* param = find_param(func, read->buffer);
  return (param != nullptr ? param->buffer : read->buffer) == store.buffer;
}

bool is_idle(const Func& func, const Block& block) {
  return !reduces(block) && is_neutral(func, store_of(block), store_of(block).value);
}

std::vector<Limit> limits_of(const Func& func, const Block& block) {
  const Store& store = store_of(block);
  std::vector<Limit> limits;
  std::vector<Expr> earlier;
  for (const auto* choice = store.value.as<Select>(); choice != nullptr;) {
    const bool acts_if_true = is_neutral(func, store, choice->if_false);
    if (!acts_if_true && !is_neutral(func, store, choice->if_true)) break;
    const Expr acts = acts_if_true ? choice->condition : negation(choice->condition);
    const Facts facts = facts_on_axes(func, block);
    for (const Expr& comparison : index_comparisons(acts, facts)) {
      if (auto limit = as_limit(block, comparison, earlier)) limits.push_back(std::move(*limit));
    }
    earlier.push_back(acts);
    choice = (acts_if_true ? choice->if_true : choice->if_false).as<Select>();
  }
  return limits;
}

}  // namespace tw
