#include "lower/gpu/device_code.h"

#include <numeric>
#include <ranges>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::gpu {

Spaces::Spaces(const Func& func) {
  for (const Param& param : func.params) in_memory_[param.buffer] = Scope::global;
  for (const Temp& temp : func.temps) in_memory_[temp.buffer] = Scope::global;
  visit<Allocate>(func.body, [&](const Allocate& memory) {
    if (memory.shared) in_memory_[memory.buffer] = Scope::shared;
  });
}

Scope Spaces::of(const Buffer& buffer) const {
  const auto found = in_memory_.find(buffer);
  return found == in_memory_.end() ? Scope::local : found->second;
}

std::optional<GuardedStore> as_guarded_store(const Stmt& s) {
  if (const auto* store = s.as<Store>()) return GuardedStore{{}, *store};
  const If* branch = as_guard(s);
  if (branch == nullptr) return std::nullopt;
  std::optional<GuardedStore> inner = as_guarded_store(branch->then_body);
  if (!inner) return std::nullopt;
  std::vector<Expr> conditions = conjuncts(branch->condition);
  append(conditions, inner->conditions);
  return GuardedStore{std::move(conditions), std::move(inner->store)};
}

std::optional<StoreNest> as_nest(const Stmt& s) {
  std::vector<const For*> loops;
  const Stmt* inner = &s;
  for (; inner->as<For>() != nullptr; inner = &loops.back()->body) {
    if (loops.emplace_back(inner->as<For>())->intrinsic != nullptr && loops.size() > 1) return {};
  }
  std::optional<GuardedStore> body = as_guarded_store(*inner);
  if (!body) return std::nullopt;
  return StoreNest{std::move(loops), std::move(*body)};
}

Stmt in_loops_like(const std::vector<const For*>& loops, Stmt body) {
  for (const For* loop : std::views::reverse(loops))
    body = For{loop->var, loop->extent, loop->kind, std::move(body)};
  return body;
}

Stmt in_copies(const std::vector<const For*>& loops, Stmt body) {
  for (const For* loop : std::views::reverse(loops)) body = in_copy_of(*loop, std::move(body));
  return body;
}

bool has_warpgroup_products(const Stmt& s) {
  return any_node<MatrixMultiply>(
      s, [](const MatrixMultiply& product) { return product.intrinsic->is_for_warpgroups(); });
}

std::optional<int64_t> slope_of(const Expr& condition, const Var& var) {
  if (!uses(condition, var)) return 0;
  const std::optional<Bound> bound = bound_on(condition, var);
  return bound ? std::optional(bound->step) : std::nullopt;
}

std::vector<Expr> for_all(const Expr& condition, const Iterator& iterator) {
  const int64_t count = *as_int(iterator.extent);
  const auto at = [&](int64_t value) { return substitute(condition, {{iterator.var, value}}); };
  if (const auto slope = slope_of(condition, iterator.var)) return {at(*slope < 0 ? count - 1 : 0)};
  std::vector<Expr> each;
  each.reserve(count);
  for (int64_t value = 0; value < count; ++value) each.push_back(at(value));
  return each;
}

Expr everywhere_in(const std::vector<const For*>& loops, const Expr& condition,
                   const Facts& facts) {
  std::vector<Expr> parts;
  for (const Expr& part : conjuncts(condition)) {
    Expr whole = as_index_comparison(part, facts);
    if (!whole.defined()) return {};
    for (const For* loop : std::views::reverse(loops)) {
      const auto slope = is_const(loop->extent, 1) ? 0 : slope_of(whole, loop->var);
      if (!slope) return {};
      whole = substitute(std::move(whole), {{loop->var, *slope < 0 ? loop->extent - 1 : Expr(0)}});
    }
    parts.push_back(std::move(whole));
  }
  return conjunction(parts);
}

int64_t alignment_of(const Expr& index, int64_t most) {
  const Linear form(index);
  return std::gcd(most, std::gcd(form.common_factor(), form.constant));
}

std::optional<Copy> as_copy(const Store& store) {
  const auto* choice = store.value.as<Select>();
  const auto* read = (choice != nullptr ? choice->if_true : store.value).as<Load>();
  if (read == nullptr || store.reducer != Reducer::none) return std::nullopt;
  Copy copy = {{store.buffer, store.indices[0]}, {read->buffer, read->indices[0]}, 1};
  if (choice == nullptr) return copy;
  if (!equal(choice->if_false, number(store.value.type(), 0))) return std::nullopt;
  copy.condition = choice->condition;
  return copy;
}

}  // namespace tw::gpu
