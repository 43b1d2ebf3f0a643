// An index that is out of range fails a call exactly when a result depends on it.
#include <algorithm>
#include <cmath>

#include "differential/demand.h"
#include "differential/examine.h"
#include "differential/simulator.h"
#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "ir/verify.h"
#include "lower/lower.h"
#include "plan/interpreted.h"
#include "plan/lone_code.h"
#include "runtime/tensor.h"
#include "support/function_ref.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

constexpr int kCalls = 6;

struct Call {
  Values inputs;
  Outcome outcome;
};

/// `n` and `m` hold indices, of which one, a few or many are out of range.
Call draw_call(const Program& program, Random& random) {
  const auto [least, most] = std::minmax(program.sizes.at("A"), program.sizes.at("B"));
  Call call;
  for (const TensorText& tensor : program.tensors) {
    if (tensor.role == TensorText::Role::intermediate || tensor.role == TensorText::Role::output)
      continue;
    int64_t count = 1;
    for (const std::string& size : tensor.shape) count *= program.sizes.at(size);
    std::vector<double>& values = call.inputs[tensor.name];
    const bool holds_indices = tensor.name == "n" || tensor.name == "m";
    for (int64_t i = 0; i < count; ++i) {
      values.push_back(static_cast<double>(holds_indices ? random.between(0, least - 1)
                                                         : random.between(-2, 3)));
    }
    const int64_t wrong = random.pick(std::array<int64_t, 6>{0, 0, 1, 1, 3, count / 4});
    for (int64_t i = 0; holds_indices && i < wrong; ++i) {
      values[random.below(values.size())] =
          static_cast<double>(random.pick(std::array<int64_t, 5>{-1, -1, -7, most, most + 9}));
    }
  }
  call.outcome = evaluate_on_demand(program, call.inputs);
  return call;
}

class Examiner {
 public:
  Examiner(const Program& program, const Func& plain, Tally& tally)
      : plain_(plain),
        sizes_(mapped(plain.sizes, [&](const Size& s) { return program.sizes.at(s.var->name); })) {
    Random random(program.seed);
    for (int i = 0; i < kCalls; ++i) {
      Call call = draw_call(program, random);
      if (call.outcome.kind == Outcome::Kind::inexact) continue;
      ++(call.outcome.kind == Outcome::Kind::fails ? tally.failed_calls : tally.sound_calls);
      calls_.push_back(std::move(call));
    }
  }

  const std::vector<int64_t>& sizes() const { return sizes_; }

  void require_right(FunctionRef<void(const std::vector<TensorView>&)> run) const {
    for (const Call& call : calls_) {
      const std::vector<Tensor> tensors = arguments(call);
      const bool should_fail = call.outcome.kind == Outcome::Kind::fails;
      try {
        run(mapped(tensors, [](const Tensor& tensor) { return tensor.view(); }));
      } catch (const Error& error) {
        if (should_fail) continue;
        internal_error("the call fails, though no result uses a wrong index: {}", error.what());
      }
      if (should_fail) internal_error("the call succeeds, though a result uses a wrong index");
      for (size_t param = 0; param < tensors.size(); ++param) {
        const std::string& name = plain_.params[param].buffer->name;
        if (call.outcome.results.contains(name))
          require_equal(name, tensors[param], call.outcome.results.at(name));
      }
    }
  }

 private:
  std::vector<Tensor> arguments(const Call& call) const {
    return mapped(plain_.params, [&](const Param& param) {
      const auto extent = [&](const Expr& e) { return evaluate_extent(e, plain_.sizes, sizes_); };
      const Tensor tensor(param.buffer->dtype, mapped(param.buffer->shape, extent));
      for (int64_t at = 0; at < tensor.size(); ++at)
        tensor.set(at, is_given(param.role) ? call.inputs.at(param.buffer->name)[at] : 77);
      return Tensor::copy_of(tensor.view(), Placement::before_guard);
    });
  }

  static void require_equal(const std::string& name, const Tensor& actual,
                            const std::vector<double>& expected) {
    for (int64_t at = 0; at < actual.size(); ++at) {
      // An infinity stands for what an empty `max` or `min` of any type gives.
      if (actual.get(at) == expected[at] || std::isinf(expected[at])) continue;
      internal_error("element {} of '{}' is {}, but should be {}", at, name, actual.get(at),
                     expected[at]);
    }
  }

  const Func& plain_;
  std::vector<int64_t> sizes_;
  std::vector<Call> calls_;
};

}  // namespace

void examine_checks(const Program& program, const Func& plain, const Schedule& scheduled,
                    Tally& tally) {
  using Views = std::vector<TensorView>;
  const auto addresses_of = [](const Views& views) {
    return mapped(views, [](const TensorView& view) { return view.data; });
  };
  tally.phase = Phase::plain;
  verify(plain);
  const Examiner examiner(program, plain, tally);
  const std::vector<int64_t>& sizes = examiner.sizes();
  examiner.require_right([&](const Views& views) { interpret(plain, views, sizes); });

  tally.phase = Phase::interpreting;
  examiner.require_right(
      [&](const Views& views) { interpret_at(scheduled.func(), addresses_of(views), sizes); });

  tally.phase = Phase::compiling;
  const Target& target = scheduled.target();
  LoweredKernel module;
  try {
    module = lower(scheduled.func(), target);
  } catch (const Error&) {
    ++tally.too_large;
    return;
  }
  const ObjectCode code = target.gpu ? ObjectCode() : emit_object(module, target);

  tally.phase = Phase::running;
  examiner.require_right([&](const Views& views) {
    if (target.gpu) {
      simulate(module, *target.gpu, views, sizes);
      return;
    }
    run_code(code, target.threads, roles_of(module.run.params), addresses_of(views), sizes);
  });
}

}  // namespace tw::differential
