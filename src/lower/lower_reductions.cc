#include <functional>
#include <ranges>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/iteration.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "lower/long_sums.h"
#include "lower/open_edges.h"
#include "lower/passes.h"
#include "lower/surround.h"
#include "lower/tile_hull.h"
#include "support/lists.h"

namespace tw {
namespace {

// Past this, accumulators are far from fitting in registers and would only be one more copy.
constexpr int64_t kMostAccumulators = 2048;

/// The accumulators of one stage: a tile that stays in registers across the loops from `top_` in.
class Accumulators {
 public:
  explicit Accumulators(const Site* stage) : stage_(stage), reducing_(reduction_loops(stage)) {
    const Sites loops = loops_around(stage);
    int64_t count = 1;
    for (const Site* site : std::views::reverse(loops)) {
      const auto extent = as_int(site->loop->extent);
      const bool in_tile = extent && (*extent == 1 || is_tile_loop(*site->loop));
      if (contains(reducing_, site)) {
        top_ = site;
        continue;
      }
      if (!in_tile || *extent == 0 || count * *extent > kMostAccumulators) break;
      count *= *extent;
    }
    if (top_ == nullptr) return;
    bool spreading = false;
    for (auto site = loops.rbegin(); site != loops.rend() && top_->holds(*site); ++site) {
      const int64_t extent = as_int((*site)->loop->extent).value_or(0);
      if (!contains(reducing_, *site)) {
        spatial_.insert(spatial_.begin(), *site);
        continue;
      }
      spreading = extent > 0 && (count *= extent) <= kMostAccumulators &&
                  ((is_vectorized(*site) && (extent > 1 || partial_.empty())) ||
                   (spreading && (*site)->loop->kind == LoopKind::unrolled));
      if (spreading) partial_.insert(partial_.begin(), *site);
    }
    acc_ = Buffer(stage->name() + ".acc", term().dtype(), {size(spatial_) * size(partial_)});
  }

  /// Whether there are any, and no vectorized loop outside them shares their element.
  bool usable() const {
    return top_ != nullptr && all_of(reducing_, [&](const Site* site) {
             return !is_vectorized(site) || contains(partial_, site);
           });
  }

  /// The reduction loops in each iteration of which they are added to the stage's tensor.
  Sites outer_loops() const {
    return filtered(reducing_, [&](const Site* site) { return site < top_; });
  }

  /// Whether the first pass over the accumulators is sure to come, and so can initialise.
  bool can_initialise(const Facts& facts) const {
    return all_of(outer_loops(),
                  [&](const Site* site) { return facts.proves(lt(0, site->loop->extent)); });
  }

  void plan(Surroundings& edits, bool initialises, const Func& func) const {
    const OpenEdges edges(func, stage_, spatial_);
    Surrounding& around = edits[top_->id()];
    around.buffers.push_back(acc_);
    Sites all = spatial_;
    append(all, partial_);
    const Expr identity = identity_of(store().reducer, acc_->dtype);
    around.before.push_back(over(
        all, edges.relaxed(spatial_conditions_of(stage_)),
        Store{.buffer = acc_, .indices = {position(all)}, .value = identity, .speculative = true}));
    edits[stage_->id()].replacement = update(position(all), edges);

    const auto is_first =
        mapped(outer_loops(), [](const Site* site) { return lt(site->loop->var, 1); });
    if (!initialises) {
      around.after.push_back(write_back(store().reducer));
    } else if (is_first.empty()) {
      around.after.push_back(write_back(Reducer::none));
    } else {
      around.after.emplace_back(
          If{conjunction(is_first), write_back(Reducer::none), write_back(store().reducer)});
    }
  }

 private:
  const Store& store() const { return store_of(*stage_->block); }

  /// What is accumulated. Integers wrap, so their sum may be narrowed once in place of each term.
  Expr term() const {
    const Expr& value = store().value;
    const auto* node = value.as<Cast>();
    const bool narrows = node != nullptr && is_integer(value.dtype()) &&
                         is_integer(node->value.dtype()) && node->value.dtype() != DType::index &&
                         size_of(node->value.dtype()) > size_of(value.dtype());
    return narrows && store().reducer == Reducer::sum &&
                   !any_of(loops_around(stage_), is_tensorized)
               ? node->value
               : value;
  }

  static int64_t size(const Sites& loops) {
    return *as_int(product(mapped(loops, [](const Site* site) { return site->loop->extent; })));
  }

  /// Row-major, with a vectorized loop last so that its lanes are adjacent.
  static Expr position(Sites loops) {
    std::ranges::stable_partition(loops, std::not_fn(is_vectorized));
    Expr index = 0;
    for (const Site* site : loops) index = index * site->loop->extent + site->loop->var;
    return index;
  }

  /// `body` in copies of `loops`, where the conditions hold.
  static Stmt over(const Sites& loops, const std::vector<Expr>& conditions, Stmt body) {
    return in_copies_of(loops, guarded(conditions, std::move(body)));
  }

  /// Whether one of `loops` that is vectorized changes the condition.
  static bool varies_by_lane(const Expr& condition, const Sites& loops) {
    return uses_any(condition, iterators_of(filtered(loops, is_vectorized)));
  }

  Stmt update(const Expr& index, const OpenEdges& edges) const {
    Expr value = edges.made_safe(substitute(term(), bindings_of(*stage_->block)));
    const Expr identity = identity_of(store().reducer, acc_->dtype);
    // A lane of a reduction that is off must keep its accumulator, so it takes the identity.
    std::vector<Expr> of_lanes;
    std::vector<Expr> others;
    for (const Expr& condition : edges.relaxed(conditions_of(*stage_->block))) {
      (varies_by_lane(condition, partial_) ? of_lanes : others).push_back(condition);
    }
    // A term that a condition on indices turns into the identity need not be taken at all.
    if (const auto* choice = value.as<Select>();
        choice != nullptr && equal(choice->if_false, identity) && !holds_data(choice->condition) &&
        !varies_by_lane(choice->condition, loops_around(stage_))) {
      append(others, conjuncts(choice->condition));
      value = Expr(choice->if_true);
    }
    if (!of_lanes.empty()) value = select(conjunction(of_lanes), value, identity);
    return guarded(others, Store{.buffer = acc_,
                                 .indices = {index},
                                 .value = value,
                                 .reducer = store().reducer,
                                 .speculative = true});
  }

  /// The accumulators of one element, combined pairwise.
  Expr total() const {
    const auto vector = std::ranges::find_if(partial_, is_vectorized);
    const int64_t lanes = vector == partial_.end() ? 1 : size({*vector});
    const Expr first = position(spatial_) * size(partial_);
    std::vector<Expr> parts;
    for (int64_t offset = 0; offset < size(partial_); offset += lanes) {
      parts.push_back(load(acc_, {lanes == 1 ? first + offset : ramp(first + offset, 1, lanes)}));
    }
    for (size_t i = 0; i + 1 < parts.size(); i += 2) {
      parts.push_back(binary(operator_of(store().reducer), parts[i], parts[i + 1]));
    }
    return cast(store().buffer->dtype,
                lanes == 1 ? parts.back() : reduce_lanes(store().reducer, parts.back()));
  }

  Stmt write_back(Reducer reducer) const {
    return over(spatial_, spatial_conditions_of(stage_),
                Store{store().buffer, spatial_bindings(*stage_->block), total(), reducer});
  }

  const Site* stage_;
  Sites reducing_;
  const Site* top_ = nullptr;
  Sites spatial_;  // The loops of the tile.
  Sites partial_;  // The reduction loops whose iterations have accumulators of their own.
  Buffer acc_;
};

}  // namespace

Func lower_reductions(Func func) {
  Surroundings edits;
  std::vector<Temp> companions;
  {
    const Outline outline(func);
    LongSums long_sums(outline, false, edits, companions);
    const Facts facts(func);
    for (const Site* stage : outline.stages()) {
      if (!reduces(*stage->block)) continue;
      const Accumulators accumulators(stage);
      const bool owes_init = stage->block->role == BlockRole::compute;
      const bool initialises =
          owes_init && accumulators.usable() && accumulators.can_initialise(facts);
      if (owes_init && !initialises) {
        const Site* start = reduction_start(stage);
        edits[start->id()].before.push_back(with_vector_rows(
            initialiser_of(stage, start, new_block_id(), stage->name() + "_init"), stage));
      }
      if (accumulators.usable()) {
        accumulators.plan(edits, initialises, func);
        long_sums.plan(stage, accumulators.outer_loops());
      } else {
        long_sums.plan(stage);
      }
    }
  }
  append(func.temps, companions);
  func.body = surround(std::move(func.body), std::move(edits));
  return func;
}

}  // namespace tw
