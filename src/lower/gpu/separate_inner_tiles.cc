// Most tiles lie wholly inside a mask, and need not test each element:
//
//   for i: for j: p[i, j] = f(i, j) if j0 + j <= i0 + i else 0
//   =>  if j0 + 63 <= i0: for i: for j: p[i, j] = f(i, j);  else: as it was

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// With fewer iterations in each thread, the test of a whole tile saves little.
constexpr int64_t kSmallestTile = 16;

class TileSeparator {
 public:
  explicit TileSeparator(const Func& func) : facts_(func) {
    for (const Temp& temp : func.temps) {
      if (temp.scope == Scope::local || temp.scope == Scope::warp)
        registers_.push_back(temp.buffer);
      if (temp.scope == Scope::warp) fragments_.push_back(temp.buffer);
    }
  }

  Stmt run(Stmt s) {
    if (const auto* memory = s.as<Allocate>(); memory != nullptr && !memory->shared)
      registers_.push_back(memory->buffer);
    const auto* loop = s.as<For>();
    if (loop != nullptr && loop->intrinsic != nullptr) return s;
    const std::optional<StoreNest> nest = loop != nullptr ? as_nest(s) : std::nullopt;
    if (nest && is_tile(*nest)) {
      const Facts::Scope scope(facts_);
      for (const For* own : nest->loops) facts_.bind(own->var, own->extent);
      return separated(s, *nest);
    }
    const Facts::Scope scope(facts_, s);
    return map_children(std::move(s), [&](Stmt child) { return run(std::move(child)); });
  }

 private:
  /// Whether its threads fill a tile of registers.
  bool is_tile(const StoreNest& nest) const {
    double iterations = 1;
    const bool is_fragments = contains(fragments_, nest.body.store.buffer);
    for (const For* loop : nest.loops) {
      if (is_bound_to_blocks(loop->kind) ||
          as_int(loop->extent).value_or(kEndlessExtent) >= kEndlessExtent)
        return false;
      // A serial loop of terms stops at its bounds instead.
      const bool is_of_terms =
          loop->kind == LoopKind::serial && !any_uses(nest.body.store.indices, loop->var);
      if (!is_bound(loop->kind) && (!is_of_terms || is_fragments))
        iterations *= static_cast<double>(*as_int(loop->extent));
    }
    return iterations >= kSmallestTile && contains(registers_, nest.body.store.buffer);
  }

  Stmt separated(const Stmt& whole, const StoreNest& nest) const {
    std::vector<Expr> inside;
    Store store = nest.body.store;
    const auto is_made_true = [&](const Expr& condition) {
      const Expr everywhere = everywhere_in(nest.loops, condition, facts_);
      if (!everywhere.defined() || facts_.proves(condition) || facts_.proves(negation(everywhere)))
        return false;
      find_or_add(inside, everywhere);
      return true;
    };
    // Only the outermost condition is evaluated wherever the store is.
    Expr on_data;
    if (const auto* choice = store.value.as<Select>();
        choice != nullptr && holds_data(choice->condition)) {
      on_data = everywhere_in(nest.loops, choice->condition, facts_);
      if (on_data.defined()) store.value = Expr(choice->if_true);
    }
    store.value = rewrite<Select>(std::move(store.value), [&](const Ref<Select>& choice) -> Expr {
      if (holds_data(choice->condition) || !is_made_true(choice->condition)) return choice;
      return choice->if_true;
    });
    if (inside.empty() && !on_data.defined()) return whole;
    const auto guards = filtered(nest.body.conditions,
                                 [&](const Expr& e) { return holds_data(e) || !is_made_true(e); });
    const auto is_unproved = [&](const Expr& guard) { return !facts_.proves(guard); };
    if (on_data.defined() && any_of(guards, is_unproved)) return whole;

    Stmt plain = in_copies(nest.loops, guarded(guards, std::move(store)));
    const Expr test = conjunction(inside);
    return If{on_data.defined() ? select(test, on_data, bool_imm(false)) : test, std::move(plain),
              whole};
  }

  Facts facts_;
  std::vector<Buffer> registers_;
  std::vector<Buffer> fragments_;  // Some of those.
};

}  // namespace

Func separate_inner_tiles(Func func) {
  func.body = TileSeparator(func).run(std::move(func.body));
  return func;
}

}  // namespace tw::gpu
