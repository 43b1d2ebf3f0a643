// GPU schedules that are written by hand, and run in the simulator.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "differential/examine.h"
#include "differential/simulator.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "rules/script.h"
#include "runtime/tensor.h"
#include "support/lists.h"

namespace tw::differential {

using Role = TensorText::Role;

inline const std::vector<Gpu>& all_gpus() {
  static const std::vector<Gpu> gpus = {Gpu(), cuda_gpu(75), cuda_gpu(90)};
  return gpus;
}

class ByHand {
 public:
  ByHand(Program program, const Gpu& gpu)
      : program_(std::move(program)),
        schedule_(program_.instantiate(), gpu_target(gpu)),
        plain_(schedule_.func()) {}

  Script* operator->() { return &script_; }
  Loops loops(const std::string& block) { return script_.own_loops(script_.block(block)); }
  void bind(LoopRef loop, const char* axis) { script_.apply<prim::Bind>(loop, std::string(axis)); }
  void vectorize(LoopRef loop) { script_.apply<prim::Vectorize>(loop); }
  void set_scope(const std::string& block, const char* scope) {
    script_.apply<prim::SetScope>(script_.block(block), 0, std::string(scope));
  }
  BlockRef cache_read(BlockRef reader, const std::string& tensor, const char* scope) {
    return script_.apply<prim::CacheRead>(reader, tensor, std::string(scope));
  }

  LoweredKernel lowered() const { return lower(schedule_.func(), schedule_.target()); }

  /// Compares the simulator's result with the interpreter's, and gives the last device function.
  DeviceFunc checked() const {
    const LoweredKernel module = lowered();
    Tally tally;
    EXPECT_NO_THROW(examine(program_, plain_, schedule_, tally)) << program_.settings();
    EXPECT_EQ(tally.phase, Phase::running);
    return module.kernels.back();
  }

  /// Simulates a module of this kernel on tensors that all hold `value`.
  int64_t run(const LoweredKernel& module, double value = 1) const {
    const auto tensors = mapped(plain_.params, [&](const Param& param) {
      Tensor tensor(param.buffer->dtype,
                    mapped(param.buffer->shape, [](const Expr& e) { return *as_int(e); }));
      for (int64_t at = 0; at < tensor.size(); ++at) tensor.set(at, value);
      return tensor;
    });
    return simulate(module, *schedule_.target().gpu,
                    mapped(tensors, [](const Tensor& t) { return t.view(); }), {});
  }

  /// Each barrier of the last launch must be needed.
  void expect_no_spare_barrier() const;

 private:
  Program program_;
  Schedule schedule_;
  Func plain_;
  Script script_{schedule_};
};

template <class Node>
int count_of(const Stmt& body) {
  int count = 0;
  visit<Node>(body, [&](const Node&) { ++count; });
  return count;
}

inline auto refused(const std::string& reason) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(reason));
}

inline void ByHand::expect_no_spare_barrier() const {
  const LoweredKernel whole = lowered();
  for (int removed = 0; removed < count_of<Barrier>(whole.kernels.back().body); ++removed) {
    LoweredKernel module = whole;
    int position = 0;
    Stmt& body = module.kernels.back().body;
    body = rewrite<Barrier>(body, [&](const Ref<Barrier>& barrier) {
      return position++ == removed ? Stmt() : Stmt(barrier);
    });
    EXPECT_THAT([&] { run(module); },
                testing::ThrowsMessage<InternalError>(testing::HasSubstr("race")))
        << to_string(module);
  }
}

}  // namespace tw::differential
