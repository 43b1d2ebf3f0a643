// A sort keeps the best terms so far, in order, as many as it has places. A term joins the pending
// ones only if it beats the last of those, which is tested a vector at a time. When enough are
// pending they are sorted and merged in. So the first k of n cost about n + k log k log(n / k) for
// terms in random order and n log k at worst, and all n are one merge sort. Every merge prefers the
// earlier term, which makes the sort stable.
//
// Each value that is read from the sort's own state is named by a `Let` before a condition uses it,
// since later passes take conditions to be on indices that do not change.
#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/outline.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"

namespace tw {
namespace {

constexpr int64_t kChunk = 16;
// Fewer pending terms are not worth a merge.
constexpr int64_t kFewPending = 8;

using Body = FunctionRef<Stmt(const Expr&)>;

Stmt let(std::string name, const Expr& value, Body body) {
  const Var var = new_var(std::move(name), value.type());
  return Let{var, value, body(var)};
}

Stmt loop(std::string name, const Expr& extent, Body body, LoopKind kind = LoopKind::serial) {
  const Var var = new_var(std::move(name));
  return For{var, extent, kind, body(var)};
}

Stmt when(const Expr& condition, Stmt body) { return If{condition, std::move(body), {}}; }
Expr both(Expr a, Expr b) { return binary(BinaryOp::bit_and, std::move(a), std::move(b)); }
Expr either(Expr a, Expr b) { return binary(BinaryOp::bit_or, std::move(a), std::move(b)); }
Expr one_if(Expr condition) { return cast(DType::index, cast(DType::i64, std::move(condition))); }

/// A variable, in a register.
struct Cell {
  explicit Cell(std::string name, DType type = DType::i64) : buffer(std::move(name), type, {1}) {}
  Expr get() const { return load(buffer, {0}); }
  Expr index() const { return cast(DType::index, get()); }
  Stmt set(Expr value) const { return Store{buffer, {0}, cast(buffer->dtype, std::move(value))}; }
  Stmt around(Stmt body) const { return Allocate{.buffer = buffer, .body = std::move(body)}; }
  Buffer buffer;
};

/// Terms that lie in order in the scratch memory.
struct Run {
  Expr start;
  Expr count;
};

class Sort {
 public:
  /// With `temps`, the scratch memory of all rows is added to them, since a thread has little.
  Sort(const Block& block, Facts& facts, std::vector<Temp>* temps)
      : block_(block),
        store_(store_of(block)),
        places_(block.axes.end()[-2].extent),
        terms_(block.axes.back().extent),
        batch_(simplify(max(places_, kFewPending), facts)),
        room_(simplify(min(batch_ + kChunk, terms_), facts)),
        bar_("bar", store_.value.dtype()),
        has_temps_(temps != nullptr) {
    std::vector<Expr> shape;
    for (size_t axis = 0; has_temps_ && axis + 2 < block.axes.size(); ++axis) {
      shape.push_back(block.axes[axis].extent);
      row_.push_back(block.axes[axis].binding);
    }
    // Two copies of the best terms and two of the pending ones, which merges go back and forth
    // between.
    shape.push_back(simplify((places_ + room_) * 2, facts));
    keys_ = Buffer(block.name + ".keys", store_.value.dtype(), shape);
    numbers_ = Buffer(block.name + ".numbers",
                      facts.bounds(terms_).hi <= INT32_MAX ? DType::i32 : DType::i64, shape);
    passes_ = std::bit_width(
        static_cast<uint64_t>(std::clamp<int64_t>(facts.bounds(room_).hi, 1, kMaxExtent)));
    for (const Buffer& scratch : {keys_, numbers_}) {
      if (has_temps_) temps->push_back({.buffer = scratch, .stays_whole = true});
    }
  }

  Stmt build() const {
    const Stmt take_terms = loop("chunk", ceil_div(terms_, kChunk), [&](const Expr& chunk) {
      return seq(
          {filter(chunk * kChunk), let("pending", pending_.index(), [&](const Expr& pending) {
             const Expr is_last = le(terms_, chunk * kChunk + kChunk);
             return when(either(le(batch_, pending), both(is_last, lt(0, pending))),
                         seq({sort_pending(pending), merge_in(pending)}));
           })});
    });
    Stmt body = seq({pending_.set(0), kept_.set(0), best_.set(0),
                     bar_.set(number(store_.value.type(), 0)), take_terms, write_out()});
    body =
        allocated({pending_.buffer, kept_.buffer, best_.buffer, sorted_.buffer, bar_.buffer}, body);
    for (const Buffer& scratch : {keys_, numbers_}) {
      if (!has_temps_)
        body = Allocate{
            .buffer = scratch, .arena = context(ContextKind::call_arena), .body = std::move(body)};
    }
    Block rows = block_;
    rows.axes.resize(rows.axes.size() - 2);
    std::vector<Expr> conditions = conditions_of(rows);
    conditions.push_back(lt(0, places_));
    // No barrier goes inside a `Let`, and none is needed: one thread does all of this.
    return guarded(conditions, let("places", places_, [&](const Expr&) { return body; }));
  }

 private:
  std::vector<Expr> at(const Expr& position) const {
    std::vector<Expr> indices = row_;
    indices.push_back(position);
    return indices;
  }

  Expr key_of(const Expr& term) const {
    Substitution axes = bindings_of(block_);
    axes.back().second = term;
    return substitute(store_.value, axes);
  }

  /// Whether the key `a` sorts strictly before `b`.
  Expr precedes(Expr a, Expr b) const {
    if (store_.reducer == Reducer::descending) std::swap(a, b);
    return is_float(a.dtype()) ? both(negation(le(b, a)), eq(a, a)) : lt(a, b);
  }

  /// Adds those of a chunk of terms that may be among the best to the pending ones.
  Stmt filter(const Expr& first) const {
    const Cell any("any", DType::i32);
    const auto each_term = [&](LoopKind kind, Body body) {
      return loop(
          "term", kChunk,
          [&](const Expr& lane) { return when(lt(first + lane, terms_), body(first + lane)); },
          kind);
    };
    return let("is_open", lt(kept_.index(), places_), [&](const Expr& is_open) {
      return let("bar", bar_.get(), [&](const Expr& bar) {
        const Stmt test =
            each_term(has_temps_ ? LoopKind::serial : LoopKind::vectorized, [&](const Expr& term) {
              return Stmt(Store{
                  any.buffer, {0}, cast(DType::i32, precedes(key_of(term), bar)), Reducer::max});
            });
        const Stmt add = each_term(LoopKind::serial, [&](const Expr& term) {
          return let("key", key_of(term), [&](const Expr& key) {
            return let("end", pending_.index(), [&](const Expr& end) {
              return seq({put(places_ * 2 + end, key, term),
                          pending_.set(end + one_if(either(is_open, precedes(key, bar))))});
            });
          });
        });
        return any.around(seq({any.set(is_open), test,
                               let("any", cast(DType::boolean, any.get()),
                                   [&](const Expr& some) { return when(some, add); })}));
      });
    });
  }

  Stmt put(const Expr& position, const Expr& key, const Expr& number) const {
    return seq({Store{keys_, at(position), key},
                Store{numbers_, at(position), cast(numbers_->dtype, number)}});
  }

  /// The first `to.count` of two runs, with no branch. A run with no term starts after one that was
  /// written.
  Stmt merge(const Run& a, const Run& b, const Run& to) const {
    const Cell taken("taken");
    const Stmt steps = loop("out", to.count, [&](const Expr& out) {
      return let("from_a", taken.index(), [&](const Expr& from_a) {
        const Expr from_b = out - from_a;
        // Past the end of a run, any key that was written will do.
        const auto last_or = [&](const Expr& position, const Run& run) {
          return min(position, run.start + run.count - 1);
        };
        return let("takes_b",
                   one_if(either(le(a.count, from_a),
                                 both(lt(from_b, b.count),
                                      precedes(load(keys_, at(last_or(b.start + from_b, b))),
                                               load(keys_, at(last_or(a.start + from_a, a))))))),
                   [&](const Expr& takes_b) {
                     return let("source",
                                a.start + from_a + takes_b * (b.start + from_b - a.start - from_a),
                                [&](const Expr& source) {
                                  return seq({put(to.start + out, load(keys_, at(source)),
                                                  load(numbers_, at(source))),
                                              taken.set(from_a + 1 - takes_b)});
                                });
                   });
      });
    });
    return taken.around(seq({taken.set(0), steps}));
  }

  /// Leaves the pending terms in order, at `sorted_`.
  Stmt sort_pending(const Expr& count) const {
    const Cell width("width");
    const auto pass = [&](const Expr& run, const Expr& from) {
      return loop("pair", ceil_div(count, run * 2), [&](const Expr& pair) {
        return let("first", pair * run * 2, [&](const Expr& first) {
          return let("left", min(run, count - first), [&](const Expr& left) {
            return let("all", min(run * 2, count - first), [&](const Expr& all) {
              return merge({from + first, left}, {from + first + left, all - left},
                           {other_half(from) + first, all});
            });
          });
        });
      });
    };
    const Stmt passes = loop("pass", passes_, [&](const Expr&) {
      return let("run", width.index(), [&](const Expr& run) {
        return when(
            lt(run, count), let("from", sorted_.index(), [&](const Expr& from) {
              return seq({pass(run, from), width.set(run * 2), sorted_.set(other_half(from))});
            }));
      });
    });
    return width.around(seq({width.set(1), sorted_.set(places_ * 2), passes}));
  }

  Expr other_half(const Expr& pending) const { return places_ * 4 + room_ - pending; }

  Stmt merge_in(const Expr& count) const {
    return let("kept", kept_.index(), [&](const Expr& kept) {
      return let("best", best_.index(), [&](const Expr& best) {
        return let("sorted", sorted_.index(), [&](const Expr& sorted) {
          const Run next = {places_ - best, min(kept + count, places_)};
          return seq({merge({select(lt(0, kept), best, sorted + 1), kept}, {sorted, count}, next),
                      best_.set(next.start), kept_.set(next.count), pending_.set(0),
                      bar_.set(load(keys_, at(next.start + next.count - 1)))});
        });
      });
    });
  }

  Stmt write_out() const {
    return let("best", best_.index(), [&](const Expr& best) {
      return loop("place", places_, [&](const Expr& place) {
        std::vector<Expr> indices = spatial_bindings(block_);
        indices.back() = place;
        return Stmt(
            Store{store_.buffer, indices, cast(DType::i64, load(numbers_, at(best + place)))});
      });
    });
  }

  const Block& block_;
  const Store& store_;
  Expr places_;
  Expr terms_;
  Expr batch_;  // How many terms must be pending for a merge.
  Expr room_;   // The most that can be.
  int64_t passes_ = 0;
  Buffer keys_;
  Buffer numbers_;
  std::vector<Expr> row_;
  Cell pending_{"pending"};  // How many terms are.
  Cell kept_{"kept"};        // How many of the best there are.
  Cell best_{"best"};        // Where they start.
  Cell sorted_{"sorted"};
  Cell bar_;  // The key of the last of the best.
  bool has_temps_;
};

/// In a reader's loops, several threads might sort one row, and its scratch memory is the row's
/// own.
void require_sorts_apart(const Func& func) {
  const Outline outline(func);
  for (const Site* stage : outline.stages()) {
    if (!is_sort(store_of(*stage->block).reducer)) continue;
    for (const Site* reader : outline.readers(target_of(*stage->block))) {
      if (common_loop({stage, reader}) == nullptr) continue;
      fail("on a GPU, the sort '{}' cannot be in the loops of a stage that reads it",
           stage->block->name);
    }
  }
}

}  // namespace

Func lower_sorts(Func func, const Target& target) {
  if (target.gpu) require_sorts_apart(func);
  Facts facts(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> places) -> Stmt {
    const auto* terms = places->body.as<For>();
    const auto* block = terms != nullptr ? terms->body.as<Block>() : nullptr;
    if (block == nullptr || block->role == BlockRole::tile || !is_sort(store_of(*block).reducer))
      return places;
    return Sort(*block, facts, target.gpu ? &func.temps : nullptr).build();
  });
  return func;
}

}  // namespace tw
