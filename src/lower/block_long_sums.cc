#include <algorithm>
#include <array>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/long_sums.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

/// A chain of over `longest` additions is cut into blocks of `block`.
struct Blocking {
  int64_t longest;
  int64_t block;
};

// A fold takes six instructions. A sum that loads each of its terms has room for them, and one that
// is bound by arithmetic has not: it gets blocks as long as those of a BLAS.
constexpr Blocking kStreaming = {kShortChain, 32};
constexpr Blocking kReusing = {1024, 256};
// Totals would take the registers that a large tile on a GPU needs.
constexpr Blocking kCrowded = {8192, 256};
constexpr int64_t kRoomyTile = 16;
constexpr int64_t kMostTotals = 2048;

bool accumulates(const Store& store) {
  return store.reducer == Reducer::sum || store.value.as<Instruction>() != nullptr;
}

/// Whether all that `s` does with `acc` is to add to it.
bool only_adds_to(const Stmt& s, const Buffer& acc) {
  int64_t accesses = 0;
  int64_t expected = 0;
  each_access(s, [&](const Buffer& buffer, bool) { accesses += buffer == acc ? 1 : 0; });
  visit<Store>(s, [&](const Store& store) {
    if (store.buffer == acc && accumulates(store))
      expected += store.reducer == Reducer::sum ? 1 : 2;
  });
  return expected > 0 && accesses == expected;
}

/// Whether data picks the elements of `acc` that `s` adds to. `LongSums` has seen to such a sum.
bool scatters_into(const Stmt& s, const Buffer& acc) {
  std::vector<Var> subscripts;
  visit<Let>(s, [&](const Let& let) {
    if (holds_data(let.value)) subscripts.push_back(let.var);
  });
  return any_node<Store>(s, [&](const Store& store) {
    return store.buffer == acc &&
           (holds_data(store.indices[0]) || uses_any(store.indices[0], subscripts));
  });
}

/// Rewrites one loop that only adds to a tile of accumulators.
class LongSum {
 public:
  LongSum(Buffer acc, Stmt nest, bool on_gpu, Facts& facts)
      : acc_(std::move(acc)),
        total_(acc_->name + ".total", acc_->dtype, acc_->shape),
        part_(acc_->name + ".part", acc_->dtype, acc_->shape),
        nest_(std::move(nest)),
        on_gpu_(on_gpu),
        facts_(facts) {
    visit<Store>(nest_, [&](const Store& store) {
      if (store.buffer == acc_) updates_.push_back(&store);
    });
    visit<Let>(nest_, [&](const Let& let) { moving_.push_back(let.var); });
    visit<For>(nest_, [&](const For& loop) {
      (picks_element(loop) ? tile_ : moving_).push_back(loop.var);
    });
  }

  Stmt run() {
    const int64_t size = *as_int(acc_->shape[0]);
    const Blocking reusing = on_gpu_ && size > kRoomyTile ? kCrowded : kReusing;
    blocking_ = reuses_operands() ? reusing : kStreaming;
    if (!has_fixed_elements())
      blocking_ = {std::max(kShortChain, size), std::max(kShortChain, size)};
    const Expr chain = simplify(chain_of(nest_), facts_);
    if (facts_.bounds(chain).hi <= blocking_.longest) return nest_;

    const auto zero = [&](const Expr& at) { return number({acc_->dtype, at.lanes()}, 0); };
    // These may come to an element twice.
    const Stmt start = over_elements(nest_, [&](const Expr& at) {
      return seq({Store{total_, {at}, zero(at)}, Store{part_, {at}, zero(at)}});
    });
    const Stmt end = over_elements(nest_, [&](const Expr& at) {
      return seq({Store{acc_, {at}, load(acc_, {at}) + load(total_, {at})},
                  Store{total_, {at}, zero(at)}});
    });
    Stmt blocked = allocated({part_, total_}, seq({start, cut(nest_).first, end}));
    // Threads that chose for themselves might not meet at the same barriers.
    if (on_gpu_ || facts_.bounds(chain).lo > blocking_.longest) return blocked;
    return If{le(chain, blocking_.longest), nest_, std::move(blocked)};
  }

 private:
  Stmt flush(const Expr& at) const {
    return seq({Store{part_, {at}, load(part_, {at}) + load(acc_, {at})},
                Store{acc_, {at}, number({acc_->dtype, at.lanes()}, 0)},
                fold(total_, part_, {at})});
  }

  bool picks_element(const For& loop) const {
    return any_node<Store>(loop.body, [&](const Store& store) {
      return store.buffer == acc_ && uses(store.indices[0], loop.var);
    });
  }

  /// Whether a term combines operands that each serve several accumulators.
  bool reuses_operands() const {
    const Store& update = *updates_[0];
    if (update.value.as<Instruction>() != nullptr) return true;
    const auto axes = filtered(tile_, [&](const Var& var) { return uses(update.indices[0], var); });
    int operands = 0;
    bool reuses = true;
    // What only picks the accumulator, as a scatter's subscript does, is no operand.
    const auto* choice = update.value.as<Select>();
    visit<Load>(choice != nullptr ? choice->if_true : update.value, [&](const Load& read) {
      ++operands;
      reuses = reuses && !all_of(axes, [&](const Var& var) { return uses(read.indices[0], var); });
    });
    return reuses && operands > 1;
  }

  /// Whether every step adds to the same elements.
  bool has_fixed_elements() const {
    const auto moves = [&](const Store* store) {
      return uses_any(store->indices[0], moving_) || has_node<Load>(store->indices[0]);
    };
    return !any_of(updates_, moves) && !any_node<For>(nest_, [&](const For& loop) {
      return contains(tile_, loop.var) && uses_any(loop.extent, moving_);
    });
  }

  /// `f` at each accumulator that `s` adds to. Where it can, it takes them in the nest's own
  /// vectors, or they would not stay in registers.
  Stmt over_elements(const Stmt& s, FunctionRef<Stmt(const Expr&)> f) const {
    const bool is_fragment = on_gpu_ && updates_[0]->reducer == Reducer::none;
    if (!is_fragment && has_fixed_elements()) return tile_of(s, f);
    const Var element = new_var("element");
    return For{element, acc_->shape[0], is_fragment ? LoopKind::unrolled : LoopKind::serial,
               f(element)};
  }

  Stmt tile_of(const Stmt& s, FunctionRef<Stmt(const Expr&)> f) const {
    if (const auto* store = s.as<Store>()) {
      if (store->buffer != acc_) return {};
      // The nest's conditions are left out, and one may have kept a tile that hangs over inside.
      const Expr& at = store->indices[0];
      if (at.lanes() > 1 || facts_.proves_in_range(at, acc_->shape[0])) return f(at);
      return guarded(std::array{le(0, at), lt(at, acc_->shape[0])}, f(at));
    }
    const Facts::Scope scope(facts_, s);
    std::vector<Stmt> parts;
    each_child(s, [&](const Stmt& child) { parts.push_back(tile_of(child, f)); });
    Stmt body = seq(std::move(parts));
    const auto* loop = s.as<For>();
    if (loop == nullptr || !body.defined() || !picks_element(*loop)) return body;
    return in_copy_of(*loop, std::move(body));
  }

  /// The additions that `s` makes to one element, or some number past the longest chain. It can be
  /// evaluated before the nest.
  Expr chain_of(const Stmt& s) {
    if (const auto* store = s.as<Store>()) return store->buffer == acc_ ? 1 : 0;
    const Facts::Scope scope(facts_, s);
    const auto* loop = s.as<For>();
    Expr chain = 0;
    each_child(s, [&](const Stmt& child) {
      chain = s.as<If>() != nullptr ? max(chain, chain_of(child)) : chain + chain_of(child);
    });
    if (loop == nullptr || !steps(*loop) || is_const(chain, 0)) return chain;
    const bool is_known = !holds_data(loop->extent) && !uses_any(loop->extent, moving_) &&
                          !uses_any(loop->extent, tile_);
    const Expr past = blocking_.longest + 1;
    return min(min(is_known ? loop->extent : Expr(facts_.bounds(loop->extent).hi), past) * chain,
               past);
  }

  /// Whether its iterations add to the same elements one after another.
  bool steps(const For& loop) const {
    return loop.kind != LoopKind::vectorized && !picks_element(loop);
  }

  /// `s` with its long loops in blocks, and the additions that it leaves unflushed at most.
  std::pair<Stmt, int64_t> cut(Stmt s) {
    if (const auto* store = s.as<Store>()) return {s, store->buffer == acc_ ? 1 : 0};
    const Facts::Scope scope(facts_, s);
    int64_t pending = 0;
    const bool takes_one = s.as<If>() != nullptr;
    s = map_children(std::move(s), [&](Stmt child) {
      auto [done, count] = cut(std::move(child));
      pending = takes_one ? std::max(pending, count) : pending + count;
      return done;
    });
    const auto* loop = s.as<For>();
    if (loop == nullptr || pending == 0 || !steps(*loop)) return {s, pending};
    const int64_t most =
        std::clamp<int64_t>(facts_.bounds(loop->extent).hi, 0, kShortChain * kShortChain);
    if (most * pending <= blocking_.block || loop->kind != LoopKind::serial)
      return {s, std::min(most * pending, blocking_.longest)};

    const int64_t size = std::max<int64_t>(blocking_.block / pending, 1);
    // The outer loop keeps the variable, by which one that is endless is known.
    const Var& block = loop->var;
    const Var term = new_var(block->name + "_in_block");
    const Stmt inner = For{term, min(loop->extent - block * size, size), LoopKind::serial,
                           substitute(loop->body, {{block, block * size + term}})};
    const Stmt flushed = over_elements(s, [&](const Expr& at) { return flush(at); });
    return {For{block, ceil_div(loop->extent, size), LoopKind::serial, seq({inner, flushed})}, 0};
  }

  Buffer acc_;
  Buffer total_;
  Buffer part_;  // What the total has rounded off.
  Stmt nest_;
  bool on_gpu_;
  Facts& facts_;
  std::vector<const Store*> updates_;
  std::vector<Var> tile_;    // The loops that pick an accumulator.
  std::vector<Var> moving_;  // All else that the nest binds.
  Blocking blocking_ = kStreaming;
};

/// `tiles` are the small buffers of floats that are in scope.
Stmt block_nests(Stmt s, std::vector<Buffer> tiles, bool on_gpu, Facts& facts) {
  if (const auto* memory = s.as<Allocate>()) {
    const auto size = as_int(memory->buffer->shape[0]);
    if (is_float(memory->buffer->dtype) && !memory->shared && size && *size <= kMostTotals)
      tiles.push_back(memory->buffer);
  }
  const auto* loop = s.as<For>();
  if (loop != nullptr && loop->kind == LoopKind::serial) {
    const auto acc =
        std::ranges::find_if(tiles, [&](const Buffer& b) { return only_adds_to(s, b); });
    if (acc != tiles.end()) {
      if (on_gpu || !scatters_into(s, *acc)) s = LongSum(*acc, std::move(s), on_gpu, facts).run();
      tiles.erase(acc);
      return block_nests(std::move(s), std::move(tiles), on_gpu, facts);
    }
  }
  const Facts::Scope scope(facts, s);
  return map_children(std::move(s), [&](Stmt child) {
    return block_nests(std::move(child), tiles, on_gpu, facts);
  });
}

}  // namespace

Func block_long_sums(Func func, const Target& target) {
  Facts facts(func);
  func.body = block_nests(std::move(func.body), {}, target.gpu.has_value(), facts);
  return func;
}

}  // namespace tw
