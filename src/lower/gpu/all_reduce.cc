#include "lower/gpu/all_reduce.h"

#include <algorithm>
#include <numeric>

#include "analysis/threads.h"
#include "ir/build.h"
#include "ir/rewrite.h"

namespace tw::gpu {
namespace {

// A thread reads this many values in a round of shared memory, or up to twice that in the last.
constexpr int64_t kRadix = 16;
// With more than this for all elements at once, they take turns.
constexpr int64_t kMostExchangeBytes = 8192;

int64_t radix_for(int64_t threads) {
  for (int64_t radix = kRadix; threads > 2 * kRadix && radix > 1; --radix) {
    if (threads % radix == 0) return radix;
  }
  return threads;
}

}  // namespace

AllReduce::AllReduce(Buffer values, Reducer reducer, const std::array<int64_t, 3>& block,
                     const Gpu& gpu)
    : values_(std::move(values)),
      reducer_(reducer),
      block_(block),
      // A shuffle names all lanes of its warp, so the last warp must be whole.
      has_shuffles_(gpu.has_shuffles() && block[0] * block[1] * block[2] % kWarpLanes == 0),
      element_(new_var("element")) {
  for (Var& index : thread_) index = new_var("thread");
}

Stmt AllReduce::on_all_threads(Stmt body) const {
  for (const ThreadAxis axis : kBlockAxes) {
    const size_t d = dimension_of(axis);
    body = For{thread_.at(d), block_.at(d), bound_to(axis), std::move(body)};
  }
  return body;
}

Stmt AllReduce::for_each_element(Stmt body) const {
  return For{element_, values_->shape[0], LoopKind::serial, std::move(body)};
}

Stmt AllReduce::combine(Expr term) const {
  return Store{values_, {element_}, std::move(term), reducer_};
}

Stmt AllReduce::reset() const {
  return on_all_threads(
      for_each_element(Store{values_, {element_}, identity_of(reducer_, values_->dtype)}));
}

Stmt AllReduce::along(ThreadAxis axis) const {
  const size_t dimension = dimension_of(axis);
  const int64_t threads = block_.at(dimension);
  int64_t stride = 1;
  for (size_t d = 0; d < dimension; ++d) stride *= block_.at(d);
  const int64_t in_warp =
      has_shuffles_ && kWarpLanes % stride == 0 ? std::gcd(threads, kWarpLanes / stride) : 1;

  std::vector<Stmt> steps;
  int64_t done = 1;
  for (; done < in_warp; done *= 2) {
    const Expr other = warp_shuffle(load(values_, {element_}), static_cast<int>(done * stride));
    steps.push_back(on_all_threads(for_each_element(combine(other))));
  }
  while (done < threads) {
    const int64_t radix = radix_for(threads / done);
    steps.push_back(through_shared_memory(dimension, done, radix));
    done *= radix;
  }
  return seq(std::move(steps));
}

Stmt AllReduce::through_shared_memory(size_t dimension, int64_t done, int64_t radix) const {
  const int64_t places = block_[0] * block_[1] * block_[2] / done;
  const int64_t elements = *as_int(values_->shape[0]);
  int64_t at_once =
      std::clamp<int64_t>(kMostExchangeBytes / places / size_of(values_->dtype), 1, elements);
  while (elements % at_once != 0) --at_once;
  const Iterator turn = {new_var("turn"), elements / at_once};
  const Iterator slot = {new_var("slot"), at_once};
  const Buffer exchange(values_->name + ".exchange", values_->dtype, {places * at_once});
  const auto place_of = [&](const Expr& group) {
    Expr place = slot.var;
    for (size_t d = block_.size(); d-- > 0;) {
      place = d == dimension ? place * (block_.at(d) / done) + group
                             : place * block_.at(d) + thread_.at(d);
    }
    return place;
  };

  const Var& index = thread_.at(dimension);
  const Stmt offer =
      If{lt(floor_mod(index, done), 1),
         Store{exchange, {place_of(floor_div(index, done))}, load(values_, {element_})}};
  const Var peer = new_var("peer");
  const auto offer_of = [&](const Expr& which) {
    return load(exchange, {place_of(floor_div(index, done * radix) * radix + which)});
  };
  const Stmt gather =
      seq({Store{values_, {element_}, offer_of(0)},
           For{peer, radix - 1, radix <= 2 * kRadix ? LoopKind::unrolled : LoopKind::serial,
               combine(offer_of(peer + 1))}});
  const auto in_turn = [&](const Stmt& step) {
    return For{slot.var, slot.extent, LoopKind::serial,
               substitute(step, {{element_, turn.var * at_once + slot.var}})};
  };
  Stmt both = For{turn.var, turn.extent, LoopKind::serial, seq({in_turn(offer), in_turn(gather)})};
  return Allocate{.buffer = exchange, .body = on_all_threads(std::move(both)), .shared = true};
}

}  // namespace tw::gpu
