// A thread of a GPU has no vector arithmetic, only wide loads and stores:
//
//   vectorized v < 4: y[i + v] = f(x[i + v])
//   =>  copy xs[0:4] = x[i:i+4];  unrolled v < 4: ys[v] = f(xs[v]);  copy y[i:i+4] = ys[0:4]
#include <algorithm>

#include "analysis/conditions.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "lower/reducing_store.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// Rewrites one store for all iterations of a vectorized loop.
class Widener {
 public:
  Widener(Iterator lanes, const Spaces& spaces, Facts& facts)
      : lanes_(std::move(lanes)), count_(*as_int(lanes_.extent)), spaces_(spaces), facts_(facts) {}

  Stmt run(const GuardedStore& body) {
    std::vector<Expr> common;
    std::vector<Expr> varying;
    std::vector<Expr> all_on;
    for (const Expr& condition : body.conditions) {
      if (Expr same = in_any_lane(condition); same.defined()) {
        common.push_back(std::move(same));
      } else {
        varying.push_back(condition);
        append(all_on, for_all(condition, lanes_));
      }
    }
    const Store store = without_reducer(body.store);
    Stmt narrow = lane_by_lane(guarded(varying, store));
    Stmt wide = widened(store);
    if (!wide.defined()) return guarded(common, std::move(narrow));
    if (!varying.empty()) wide = If{conjunction(all_on), std::move(wide), std::move(narrow)};
    return guarded(common, std::move(wide));
  }

 private:
  Stmt lane_by_lane(Stmt body) const {
    return For{lanes_.var, lanes_.extent, LoopKind::unrolled, std::move(body)};
  }

  /// A condition without the lane, if all lanes agree on it; else empty.
  Expr in_any_lane(const Expr& condition) const {
    std::vector<Expr> parts;
    for (const Expr& part : conjuncts(condition)) {
      if (holds_data(part)) {
        if (uses(parts.emplace_back(simplify(part, facts_)), lanes_.var)) return {};
        continue;
      }
      const auto at = [&](int64_t lane) {
        return simplify(substitute(part, {{lanes_.var, lane}}), facts_);
      };
      if (!slope_of(part, lanes_.var)) return {};
      if (!equal(parts.emplace_back(at(0)), at(count_ - 1))) return {};
    }
    return conjunction(parts);
  }

  /// The first lane's index, and how many elements one access may take: 1 if they are not adjacent.
  std::pair<Expr, int64_t> run_at(const Buffer& buffer, const Expr& index) const {
    const Expr first = simplify(index - lanes_.var, facts_);
    if (uses(first, lanes_.var)) return {first, 1};
    return {first, alignment_of(first + count_,
                                alignment_of(first, kGpuVectorBytes / size_of(buffer->dtype)))};
  }

  Stmt copies(const Address& to, const Address& from, int64_t width, const Expr& condition) const {
    std::vector<Stmt> stmts;
    for (int64_t at = 0; at < count_; at += width) {
      stmts.emplace_back(Copy{{to.buffer, to.index + at},
                              {from.buffer, from.index + at},
                              static_cast<int>(width),
                              condition});
    }
    return seq(std::move(stmts));
  }

  /// Empty unless the store is a copy whose sides are both adjacent and aligned.
  Stmt direct(const Store& store) const {
    const std::optional<Copy> copy = as_copy(store);
    if (!copy) return {};
    const auto& [to, from, count, condition, asynchronous] = *copy;
    const Expr same = condition.defined() ? in_any_lane(condition) : Expr();
    const auto [first_to, width_to] = run_at(to.buffer, to.index);
    const auto [first_from, width_from] = run_at(from.buffer, from.index);
    const int64_t width = std::min(width_to, width_from);
    if (width == 1 || same.defined() != condition.defined() ||
        (spaces_.in_registers(to.buffer) && spaces_.in_registers(from.buffer))) {
      return {};
    }
    return copies({to.buffer, first_to}, {from.buffer, first_from}, width, same);
  }

  /// Empty if no access can be wide.
  Stmt widened(Store store) {
    if (Stmt moved = direct(store); moved.defined()) return moved;
    store.value = with_fetched_loads(std::move(store.value), {});
    store.indices[0] = with_fetched_loads(std::move(store.indices[0]), {});
    Stmt write_back;
    if (const auto [first, width] = run_at(store.buffer, store.indices[0]);
        width > 1 && !spaces_.in_registers(store.buffer)) {
      const Buffer results = registers_for(store.buffer);
      write_back = copies({store.buffer, first}, {results, 0}, width, {});
      store = {results, {lanes_.var}, std::move(store.value)};
    }
    if (arrays_.empty()) return {};
    return allocated(arrays_, seq({seq(std::move(fetches_)), lane_by_lane(std::move(store)),
                                   std::move(write_back)}));
  }

  Buffer registers_for(const Buffer& buffer) {
    return arrays_.emplace_back(buffer->name + ".lanes", buffer->dtype, std::vector<Expr>{count_});
  }

  /// `e` is evaluated where `condition` holds, on which all lanes agree, or always if it is empty.
  Expr with_fetched_loads(Expr e, const Expr& condition) {
    if (const auto* choice = e.as<Select>()) {
      const Expr same = in_any_lane(choice->condition);
      const auto side = [&](const Expr& value, bool holds) {
        if (!same.defined()) return value;
        const Expr own = holds ? same : negation(same);
        if (!condition.defined()) return with_fetched_loads(value, own);
        // What it loads may only exist under the outer condition.
        return with_fetched_loads(value, holds_data(own)
                                             ? select(condition, own, bool_imm(false))
                                             : binary(BinaryOp::bit_and, condition, own));
      };
      return select(with_fetched_loads(choice->condition, condition), side(choice->if_true, true),
                    side(choice->if_false, false));
    }
    if (const auto* read = e.as<Load>(); read != nullptr && !spaces_.in_registers(read->buffer)) {
      for (const auto& [original, fetched] : known_) {
        if (equal(original, e)) return fetched;
      }
      const auto [first, width] = run_at(read->buffer, read->indices[0]);
      if (width > 1) {
        const Buffer array = registers_for(read->buffer);
        fetches_.push_back(copies({array, 0}, {read->buffer, first}, width, condition));
        Expr fetched = load(array, {lanes_.var});
        if (!condition.defined()) known_.emplace_back(e, fetched);
        return fetched;
      }
    }
    return map_children(
        std::move(e), [&](Expr child) { return with_fetched_loads(std::move(child), condition); });
  }

  Iterator lanes_;
  int64_t count_;
  const Spaces& spaces_;
  Facts& facts_;
  std::vector<Buffer> arrays_;
  std::vector<Stmt> fetches_;
  std::vector<std::pair<Expr, Expr>> known_;  // Loads that always happen, and their stand-ins.
};

}  // namespace

Stmt with_wide_accesses(Stmt s, const Spaces& spaces, Facts& facts) {
  if (s.as<Store>() != nullptr) return without_reducer(Ref<Store>(std::move(s)).take());
  const Facts::Scope scope(facts, s);
  if (const auto* loop = s.as<For>(); loop != nullptr && loop->kind == LoopKind::vectorized) {
    if (const auto body = as_guarded_store(loop->body))
      return Widener({loop->var, loop->extent}, spaces, facts).run(*body);
    s = For{loop->var, loop->extent, LoopKind::unrolled, loop->body};
  }
  return map_children(std::move(s), [&](Stmt child) {
    return with_wide_accesses(std::move(child), spaces, facts);
  });
}

Func widen_accesses(Func func) {
  const Spaces spaces(func);
  Facts facts(func);
  func.body = with_wide_accesses(std::move(func.body), spaces, facts);
  return func;
}

}  // namespace tw::gpu
