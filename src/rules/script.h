// The primitives as typed calls, for rules. It adds nothing that a user's own schedule cannot do.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "schedule/primitives.h"
#include "schedule/schedule.h"
#include "support/function_ref.h"
#include "support/lists.h"

namespace tw {

using Loops = std::vector<LoopRef>;

Loops concatenated(std::initializer_list<Loops> parts);
inline Loops picked(const Loops& loops, const std::vector<size_t>& axes) {
  return mapped(axes, [&](size_t axis) { return loops[axis]; });
}

/// A number, and the sampling step that decided it if one did.
struct Decided {
  Decided(int64_t value, std::optional<SampleRef> sample = std::nullopt)
      : value(value), sample(sample) {}

  /// As an operand, it stays linked to its sample.
  Encoded<int64_t> operand() const { return {sample ? TraceValue(*sample) : TraceValue(value)}; }

  int64_t value;
  std::optional<SampleRef> sample;
};

/// One way to decide, and the cycles that the hardware model expects with it.
struct Option {
  int64_t value;
  double cost;
};

/// Schedules that share packed constants must agree on the decisions that affect `packing`.
enum class Affects : uint8_t { loops, packing };

/// Keeps each `size` neighbours along a dimension together, as a new last dimension.
struct Interleaving {
  size_t dimension = 0;
  int64_t size = 1;
};

class Script {
 public:
  explicit Script(Schedule& schedule) : schedule_(schedule) {}

  const Func& func() const { return schedule_.func(); }
  const Target& target() const { return schedule_.target(); }
  Arithmetic arithmetic() const { return schedule_.arithmetic(); }
  const program::Instance* instance() const { return schedule_.instance(); }
  Ref<Block> get(BlockRef block) const { return schedule_.get(block); }
  Ref<For> get(LoopRef loop) const { return schedule_.get(loop); }
  bool is_fixed(LoopRef loop) const { return as_int(get(loop)->extent).has_value(); }

  /// Samples among the options, the cheaper the likelier. Of equals, the first is the
  /// default.
  Decided decide(const std::string& label, std::vector<Option> options,
                 Affects affects = Affects::loops);
  /// The same where all that is known is which value is likeliest to be best.
  Decided decide(const std::string& label, int64_t preferred, const std::vector<int64_t>& values,
                 Affects affects = Affects::loops);
  bool decide_whether(const std::string& label, bool preferred, Affects affects = Affects::loops);

  /// For a choice of structure, whose cost shows only in the whole schedule. The default schedule
  /// is made once with each value, and keeps the first unless another has a clearly lower price.
  Decided decide_by_price(const std::string& label, const std::vector<int64_t>& values,
                          Affects affects = Affects::loops);

  /// Decides one property of several candidates, each with its cost, and keeps those that have it.
  /// A value is priced by the cheapest of them, so the next property can be decided the same way.
  template <class Priced, class Property>
  Decided decide_among(const std::string& label, std::vector<Priced>& candidates,
                       const Property& property) {
    std::vector<Option> options;
    for (const auto& [candidate, cost] : candidates) {
      const int64_t value = std::invoke(property, candidate);
      auto known = std::ranges::find(options, value, &Option::value);
      if (known == options.end()) known = options.insert(known, {value, cost});
      known->cost = std::min(known->cost, cost);
    }
    const Decided decided = decide(label, std::move(options));
    std::erase_if(candidates, [&](const Priced& priced) {
      const auto& [candidate, cost] = priced;
      return std::invoke(property, candidate) != decided.value;
    });
    return decided;
  }

  /// As `Schedule::apply`.
  template <class P, class... Given>
  ResultOf<P> apply(const Given&... given) {
    return schedule_.apply<P>(given...);
  }
  BlockRef block(const std::string& name) { return apply<prim::GetBlock>(name); }
  /// All the loops around a block, outermost first.
  Loops loops(BlockRef block) { return apply<prim::GetLoops>(block); }
  /// The innermost of them, one for each axis.
  Loops own_loops(BlockRef block);

  /// Gives one more loop than there are sizes: the outermost takes the rest.
  Loops split(LoopRef loop, const std::vector<Decided>& inner_sizes);
  // These split `loop` in two, return one part, and leave it the other. The inner is of that size.
  LoopRef take_inner(LoopRef& loop, const Decided& size);
  LoopRef take_outer(LoopRef& loop, const Decided& size) {
    return std::exchange(loop, take_inner(loop, size));
  }
  LoopRef fuse(const Loops& loops);
  void reorder(const Loops& loops);
  void unroll(LoopRef loop) { apply<prim::Unroll>(loop); }
  // These keep a loop for each axis, whatever its extent.
  void compute_at(BlockRef block, LoopRef loop) { apply<prim::ComputeAt>(block, loop, true); }
  void reverse_compute_at(BlockRef block, LoopRef loop) {
    apply<prim::ReverseComputeAt>(block, loop, true);
  }
  /// Stores the block's tensor with its dimensions in `order`. With a `tile`, the last of them is
  /// cut into pieces of that size, which are numbered by a new dimension at `tile_position`.
  void permute(BlockRef block, const std::vector<size_t>& order, int64_t tile = 0,
               size_t tile_position = 0, Interleaving interleaving = {});

  /// Takes all the steps or, if one is refused, none. Returns why it was.
  std::optional<std::string> refusal_of(FunctionRef<void()> steps);

  /// Whether the steps would be taken. They are undone either way.
  bool would_accept(FunctionRef<void()> steps);

  // Every placement checks the loops that have these marks, so they wait until `finish`.
  void vectorize(LoopRef loop) { vectors_.push_back(loop); }
  void parallel(Loops loops) { tasks_.push_back(std::move(loops)); }
  /// Calls `attempt` with each waiting mark.
  void finish(FunctionRef<void(FunctionRef<void()>)> attempt);

 private:
  Schedule& schedule_;
  Loops vectors_;
  std::vector<Loops> tasks_;
};

}  // namespace tw
