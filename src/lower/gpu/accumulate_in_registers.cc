
#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "ir/build.h"
#include "lower/gpu/all_reduce.h"
#include "lower/gpu/passes.h"
#include "lower/long_sums.h"
#include "lower/surround.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Twice what a thread has registers for. Past it, accumulators would only be one more copy.
constexpr int64_t kMostAccumulators = 512;
// No register can be picked by an index, so each term of a scatter is compared with every one.
constexpr int64_t kMostPicked = 8;

/// The accumulators of one stage: one for each iteration that a thread has of the spatial loops
/// inside the outermost reduction loop.
class Accumulators {
 public:
  explicit Accumulators(const Site* stage)
      : stage_(stage), start_(reduction_start(stage)), store_(store_of(*stage->block)) {
    const Sites reducing = reduction_loops(stage);
    const Site* tensorized = nullptr;
    for (const Site* site : loops_between(start_->parent, stage)) {
      const For& loop = *site->loop;
      if (loop.intrinsic != nullptr) tensorized = site;
      if (contains(reducing, site)) {
        if (is_bound(loop.kind)) shared_along_.push_back(axis_of(loop.kind));
        continue;
      }
      spatial_.push_back(site);
      if (tensorized != nullptr) {
        in_fragment_.push_back(site);
      } else if (!is_bound(loop.kind)) {
        const int64_t extent = std::max<int64_t>(as_int(loop.extent).value_or(kMaxExtent), 1);
        count_ = std::min(count_ * std::min(extent, kMostAccumulators + 1), kMostAccumulators + 1);
        if (count_ <= kMostAccumulators) position_ = position_ * extent + loop.var;
      }
    }
  }

  void plan(Surroundings& edits, std::vector<Temp>& temps, const Gpu& gpu, LongSums& long_sums,
            bool is_scatter) {
    Surrounding& around = edits[start_->id()];
    if (count_ > kMostAccumulators || (is_scatter && count_ > kMostPicked && is_one_threads())) {
      require_plain("it would need over 512 accumulators in each thread");
      if (stage_->block->role == BlockRole::compute) {
        around.before.push_back(
            initialiser_of(stage_, start_, new_block_id(), stage_->name() + "_init"));
      }
      long_sums.plan(stage_);
      return;
    }
    std::vector<Expr> shape = {count_};
    std::vector<Expr> indices = {position_};
    for (const Site* site : in_fragment_) {
      shape.push_back(site->loop->extent);
      indices.push_back(site->loop->var);
    }
    const Buffer acc(stage_->name() + ".acc", store_.buffer->dtype, std::move(shape));
    if (in_fragment_.empty()) {
      around.buffers.push_back(acc);
      const AllReduce threads(acc, store_.reducer,
                              block_shape(*child_holding(nullptr, stage_)->stmt), gpu);
      around.before.push_back(threads.reset());
      for (const ThreadAxis axis : shared_along_) around.after.push_back(threads.along(axis));
    } else {
      if (!shared_along_.empty()) require_plain("its warps would have to combine fragments");
      if (store_.value.as<Select>() != nullptr && !has_loops_to_itself())
        fail("'{}' has a mask, so no other block may be inside its loops of terms", stage_->name());
      temps.push_back({acc, Scope::warp});
      around.before.push_back(in_copies_of(spatial_, Store{acc, indices, identity()}));
    }
    edits[stage_->id()].replacement = update(acc, indices);
    const Reducer onto = stage_->block->role == BlockRole::update ? store_.reducer : Reducer::none;
    around.after.push_back(in_copies_of(
        spatial_,
        guarded(spatial_conditions_of(stage_),
                Store{store_.buffer, spatial_bindings(*stage_->block), load(acc, indices), onto})));
  }

 private:
  Expr identity() const { return identity_of(store_.reducer, store_.buffer->dtype); }

  bool has_loops_to_itself() const {
    return start_->descendants == loops_between(start_, stage_).size() + 1;
  }

  bool is_one_threads() const { return shared_along_.empty() && in_fragment_.empty(); }

  /// Only a reduction that one thread does by itself can work in its tensor.
  void require_plain(std::string_view reason) const {
    if (is_one_threads()) return;
    fail(
        "'{}' cannot be shared among threads, as {}; reorder its spatial loops outside '{}', or "
        "rfactor it",
        stage_->name(), reason, start_->name());
  }

  /// The conditions that say which elements there are come innermost, for `drop_guards`.
  Stmt update(const Buffer& acc, const std::vector<Expr>& indices) const {
    const std::vector<Expr> of_elements = spatial_conditions_of(stage_);
    const std::vector<Expr> of_terms =
        filtered(conditions_of(*stage_->block),
                 [&](const Expr& condition) { return !contains_equal(of_elements, condition); });
    return guarded(of_terms,
                   If{conjunction(of_elements),
                      Store{.buffer = acc,
                            .indices = indices,
                            .value = substitute(store_.value, bindings_of(*stage_->block)),
                            .reducer = store_.reducer,
                            .speculative = true}});
  }

  const Site* stage_;
  const Site* start_;
  const Store& store_;
  Sites spatial_;
  Sites in_fragment_;  // Those of them that belong to a matrix instruction.
  std::vector<ThreadAxis> shared_along_;
  int64_t count_ = 1;
  Expr position_ = 0;
};

}  // namespace

Func accumulate_in_registers(Func func, const Target& target) {
  Surroundings edits;
  std::vector<Temp> temps;
  {
    const Outline outline(func);
    LongSums long_sums(outline, true, edits, temps);
    for (const Site* stage : outline.stages()) {
      // `spread_fragments` sees to a reduction along the rows of fragments.
      if (!reduces(*stage->block) ||
          (follows_fragments(outline, stage) && !any_of(loops_around(stage), is_tensorized)))
        continue;
      const bool is_scatter = any_of(limits_of(func, *stage->block), [&](const Limit& limit) {
        return limit.kind == Limit::Kind::exact &&
               stage->block->axes[limit.axis].kind == AxisKind::spatial;
      });
      Accumulators(stage).plan(edits, temps, *target.gpu, long_sums, is_scatter);
    }
  }
  append(func.temps, temps);
  func.body = surround(std::move(func.body), std::move(edits));
  return func;
}

}  // namespace tw::gpu
