#include "arith/linear.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kLine = 64;

/// Puts a prefetch before each store or vectorized loop in `s`, for each access that it has to the
/// hint's buffer.
Stmt with_prefetches(Stmt s, const Var& var, const PrefetchHint& hint) {
  const auto* loop = s.as<For>();
  if (s.as<Store>() == nullptr && (loop == nullptr || loop->kind != LoopKind::vectorized)) {
    return map_children(std::move(s),
                        [&](Stmt child) { return with_prefetches(std::move(child), var, hint); });
  }
  Substitution ahead;
  visit<For>(s, [&](const For& inner) { ahead.emplace_back(inner.var, 0); });
  ahead.emplace_back(var, var + hint.distance);
  std::vector<Stmt> stmts;
  const auto fetch = [&](const auto& access) {
    const auto* steps = access.indices[0].template as<Ramp>();
    const Expr& index = steps != nullptr ? steps->base : access.indices[0];
    if (access.buffer != hint.buffer || index.lanes() > 1 || has_node<Load>(index) ||
        has_node<CheckedIndex>(index))
      return;
    const Expr first = substitute(index, ahead);
    // A wide vector covers several lines.
    const bool is_dense = loop != nullptr && Linear(index).factor_of(loop->var) == 1;
    const int64_t lanes = is_dense ? *as_int(loop->extent) : 1;
    for (int64_t lane = 0; lane < lanes; lane += kLine / size_of(hint.buffer->dtype))
      stmts.emplace_back(Prefetch{hint.buffer, {first + lane}});
  };
  bool is_private = false;
  visit<Allocate>(s, [&](const Allocate& memory) { is_private |= memory.buffer == hint.buffer; });
  if (is_private) return s;
  visit<Load>(s, fetch);
  visit<Store>(s, fetch);
  stmts.push_back(std::move(s));
  return seq(std::move(stmts));
}

Stmt insert_outside_vectors(Stmt s) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && loop->kind == LoopKind::vectorized) return s;
  s = map_children(std::move(s),
                   [](Stmt child) { return insert_outside_vectors(std::move(child)); });
  if (s.as<For>() == nullptr || s.as<For>()->prefetches.empty()) return s;
  For parts = Ref<For>(std::move(s)).take();
  for (const PrefetchHint& hint : std::exchange(parts.prefetches, {})) {
    parts.body = with_prefetches(std::move(parts.body), parts.var, hint);
  }
  return parts;
}

}  // namespace

Func insert_prefetches(Func func) {
  func.body = insert_outside_vectors(std::move(func.body));
  return func;
}

Func merge_prefetches(Func func, const Target& target) {
  func.body = rewrite<Seq>(std::move(func.body), [&](Ref<Seq> node) {
    std::vector<Stmt> stmts = std::move(node).take().stmts;
    std::vector<const Prefetch*> kept;
    for (Stmt& s : stmts) {
      const auto* fetch = s.as<Prefetch>();
      if (fetch == nullptr) continue;
      const bool repeats = any_of(kept, [&](const Prefetch* earlier) {
        const Linear gap = Linear(fetch->indices[0]) - Linear(earlier->indices[0]);
        return earlier->buffer == fetch->buffer && gap.is_constant() &&
               std::abs(gap.constant) < target.cache_line / size_of(fetch->buffer->dtype);
      });
      if (repeats) {
        s = {};
      } else {
        kept.push_back(fetch);
      }
    }
    return seq(std::move(stmts));
  });
  return func;
}

}  // namespace tw
