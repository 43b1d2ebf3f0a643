#include <array>
#include <ranges>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/linear.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kPrefetchedBytes = 64;

bool allocates(const Stmt& s, const Buffer& buffer) {
  return any_node<Allocate>(s, [&](const Allocate& memory) { return memory.buffer == buffer; });
}

/// A subscript that can be computed for any values of its loops: its data comes from inside the
/// parameters, and is clamped instead of checked. Empty if it reads anything else.
Expr safe_ahead(const Expr& index, const Func& func) {
  if (any_node<Load>(index,
                     [&](const Load& read) { return find_param(func, read.buffer) == nullptr; }))
    return {};
  return rewrite_exprs(index, [](Expr e) {
    if (const auto* read = e.as<Load>()) {
      const Expr& at = read->indices[0];
      return select(conjunction(std::array{le(0, at), lt(at, read->buffer->shape[0])}), e,
                    number(e.type(), 0));
    }
    const auto* check = e.as<CheckedIndex>();
    if (check == nullptr) return e;
    const Expr least =
        binary(BinaryOp::min, cast(DType::u64, check->value), cast(DType::u64, check->extent));
    return cast(DType::index, least);
  });
}

/// Puts a prefetch before each store or vectorized loop in `s`, for each access that it has to the
/// hint's buffer.
Stmt with_prefetches(Stmt s, const Var& var, const PrefetchHint& hint, const Func& func) {
  const auto* loop = s.as<For>();
  if (s.as<Store>() == nullptr && (loop == nullptr || loop->kind != LoopKind::vectorized)) {
    return map_children(std::move(s), [&](Stmt child) {
      return with_prefetches(std::move(child), var, hint, func);
    });
  }
  Substitution ahead;
  visit<For>(s, [&](const For& inner) { ahead.emplace_back(inner.var, 0); });
  ahead.emplace_back(var, var + hint.distance);
  std::vector<Stmt> stmts;
  const auto fetch = [&](const auto& access) {
    const auto* steps = access.indices[0].template as<Ramp>();
    const Expr& index = steps != nullptr ? steps->base : access.indices[0];
    if (access.buffer != hint.buffer || index.lanes() > 1) return;
    const Expr first = safe_ahead(substitute(index, ahead), func);
    if (!first.defined()) return;
    // A wide vector covers several lines.
    const bool is_dense = loop != nullptr && Linear(index).factor_of(loop->var) == 1;
    const int64_t lanes = is_dense ? *as_int(loop->extent) : 1;
    for (int64_t lane = 0; lane < lanes; lane += kPrefetchedBytes / size_of(hint.buffer->dtype))
      stmts.emplace_back(Prefetch{hint.buffer, {first + lane}});
  };
  if (allocates(s, hint.buffer)) return s;
  visit<Load>(s, fetch);
  visit<Store>(s, fetch);
  stmts.push_back(std::move(s));
  return seq(std::move(stmts));
}

/// Counts the steps of the innermost serial loops that read a buffer, and at each fetches the next
/// share of the memory that follows what they read.
///
///   for r < 4: for k < 100: w[base + 16 * k]    =>    prefetch w[base + 1600 + 400 * r + 4 * k]
class Follower {
 public:
  Follower(Buffer buffer, Facts& facts) : buffer_(std::move(buffer)), facts_(facts) {}

  Stmt insert(Stmt s) {
    const auto* loop = s.as<For>();
    if (loop == nullptr)
      return map_children(std::move(s), [&](Stmt child) { return insert(std::move(child)); });
    if (loop->kind != LoopKind::serial || !loads_from(s, buffer_)) return s;
    around_.push_back(
        {loop->var, std::clamp<int64_t>(facts_.bounds(loop->extent).hi, 1, kLongest)});
    const Facts::Scope scope(facts_, s);
    const bool is_innermost = !any_node<For>(loop->body, [&](const For& inner) {
      return inner.kind == LoopKind::serial && loads_from(inner.body, buffer_);
    });
    For parts = Ref<For>(std::move(s)).take();
    parts.body =
        is_innermost ? seq({fetches(parts.body), parts.body}) : insert(std::move(parts.body));
    around_.pop_back();
    return parts;
  }

 private:
  /// No product of counts passes it, so none overflows.
  static constexpr int64_t kLongest = int64_t{1} << 24;
  static constexpr int64_t kMostLines = 8;

  struct Counter {
    Var var;
    int64_t extent;
  };

  const Load* first_read(const Stmt& s) const {
    const Load* found = nullptr;
    visit<Load>(s, [&](const Load& read) {
      if (found == nullptr && read.buffer == buffer_) found = &read;
    });
    return found;
  }

  Stmt fetches(const Stmt& body) const {
    const Expr& index = first_read(body)->indices[0];
    if (index.lanes() > 1 || holds_data(index) || allocates(body, buffer_) ||
        any_node<Let>(body, [&](const Let& let) { return uses(index, let.var); }))
      return {};
    Substitution first;
    visit<For>(body, [&](const For& inner) { first.emplace_back(inner.var, 0); });
    Linear address(simplify(substitute(index, first), facts_));

    // The stretch is what the loops that continue one another cover. The others that move the
    // address go on to other stretches.
    Linear step;
    int64_t steps = 1;
    int64_t stretch = address.factor_of(around_.back().var);
    if (stretch <= 0 || stretch > kLongest) return {};
    for (const Counter& counter : std::views::reverse(around_)) {
      const int64_t stride = address.factor_of(counter.var);
      if (stride != 0 && stride != stretch) continue;
      address.add(counter.var, -stride);
      if (stride != 0) stretch *= counter.extent;
      step.add(counter.var, steps);
      steps *= counter.extent;
      if (steps > kLongest || stretch > kLongest) return {};
    }
    const int64_t share = ceil_div(stretch, steps);
    const int64_t line = kPrefetchedBytes / size_of(buffer_->dtype);
    std::vector<Stmt> stmts;
    for (int64_t offset = 0; offset < std::min(share, kMostLines * line); offset += line)
      stmts.emplace_back(
          Prefetch{buffer_, {(address + step * share + (stretch + offset)).to_expr()}});
    return seq(std::move(stmts));
  }

  Buffer buffer_;
  Facts& facts_;
  std::vector<Counter> around_;
};

Stmt insert_outside_vectors(Stmt s, const Func& func, Facts& facts) {
  const auto* loop = s.as<For>();
  if (loop != nullptr && loop->kind == LoopKind::vectorized) return s;
  const Facts::Scope scope(facts, s);
  s = map_children(std::move(s), [&](Stmt child) {
    return insert_outside_vectors(std::move(child), func, facts);
  });
  if (s.as<For>() == nullptr || s.as<For>()->prefetches.empty()) return s;
  For parts = Ref<For>(std::move(s)).take();
  const std::vector<PrefetchHint> hints = std::exchange(parts.prefetches, {});
  for (const PrefetchHint& hint : hints) {
    if (hint.distance != PrefetchHint::kFollowing)
      parts.body = with_prefetches(std::move(parts.body), parts.var, hint, func);
  }
  Stmt result = std::move(parts);
  for (const PrefetchHint& hint : hints) {
    if (hint.distance == PrefetchHint::kFollowing)
      result = Follower(hint.buffer, facts).insert(std::move(result));
  }
  return result;
}

}  // namespace

Func insert_prefetches(Func func) {
  Facts facts(func);
  func.body = insert_outside_vectors(std::move(func.body), func, facts);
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
