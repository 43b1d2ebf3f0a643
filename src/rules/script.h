// The primitives as typed calls, for rules. It adds nothing that a user's own schedule cannot do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "support/function_ref.h"

namespace tw {

using Loops = std::vector<LoopRef>;

/// A number, and the sampling step that decided it if one did.
struct Decided {
  Decided(int64_t value, std::optional<SampleRef> sample = std::nullopt)
      : value(value), sample(sample) {}

  /// As an operand, it stays linked to its sample.
  Value operand() const { return sample ? Value(*sample) : Value(value); }

  int64_t value;
  std::optional<SampleRef> sample;
};

/// One way to decide, and the cycles that the hardware model expects with it.
struct Option {
  int64_t value;
  double cost;
};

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
  Ref<Block> get(BlockRef block) const { return schedule_.get(block); }
  Ref<For> get(LoopRef loop) const { return schedule_.get(loop); }

  /// Samples among the cheapest options, the cheaper the likelier. Of equals, the first is the
  /// default.
  Decided decide(const std::string& label, std::vector<Option> options);
  /// The same where all that is known is which value is likeliest to be best.
  Decided decide(const std::string& label, int64_t preferred, const std::vector<int64_t>& values);

  Value apply(std::string_view primitive, std::vector<Value> operands) {
    return schedule_.apply(primitive, std::move(operands));
  }
  BlockRef make_block(std::string_view primitive, std::vector<Value> operands);
  BlockRef block(const std::string& name) { return make_block("block", {name}); }
  /// The innermost loops around a block, one for each axis.
  Loops own_loops(BlockRef block);

  /// Gives one more loop than there are sizes: the outermost takes the rest.
  Loops split(LoopRef loop, const std::vector<Decided>& inner_sizes);
  LoopRef fuse(const Loops& loops);
  void reorder(const Loops& loops);
  void unroll(LoopRef loop) { apply("unroll", {loop}); }
  // These keep a loop for each axis, whatever its extent.
  void compute_at(BlockRef block, LoopRef loop) { apply("compute_at", {block, loop, true}); }
  void reverse_compute_at(BlockRef block, LoopRef loop) {
    apply("reverse_compute_at", {block, loop, true});
  }
  /// Stores the block's tensor with its dimensions in `order`. With a `tile`, the last of them is
  /// cut into pieces of that size, which are numbered by a new dimension at `tile_position`.
  void permute(BlockRef block, const std::vector<size_t>& order, int64_t tile = 0,
               size_t tile_position = 0, Interleaving interleaving = {});

  /// Takes all the steps or, if one is refused, none. Returns why it was.
  std::optional<std::string> refusal_of(FunctionRef<void()> steps);

  // Every placement checks the loops that have these marks, so they wait until `finish`.
  void vectorize(LoopRef loop) { vectors_.push_back(loop); }
  void parallel(Loops loops) { tasks_.push_back(std::move(loops)); }
  /// Calls `attempt` with each waiting mark.
  void finish(const std::function<void(const std::function<void()>&)>& attempt);

 private:
  Schedule& schedule_;
  Loops vectors_;
  std::vector<Loops> tasks_;
};

}  // namespace tw
