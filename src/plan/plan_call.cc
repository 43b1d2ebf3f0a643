#include "plan/plan_call.h"

#include <algorithm>
#include <ranges>

#include "runtime/interruption.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

tw_gpu_tensor as_argument(const TensorView& tensor, ParamRole role) {
  return {.data = tensor.data,
          .bytes = byte_size(tensor.dtype, tensor.shape),
          .on_host = is_host(tensor.device),
          .written = is_written(role),
          .updated = role == ParamRole::inout};
}

}  // namespace

NativeCall::NativeCall(const Plan& plan, const tw_plan& described, const PlanCall& call)
    : plan_(plan),
      described_(described),
      call_(call),
      values_(described.size_count + described.formula_count),
      tensors_(plan.params.size()),
      native_{.tensors = tensors_.span().data(),
              .values = values_.span().data(),
              .stream = call.stream,
              .step_seconds = call.step_seconds.empty() ? nullptr : call.step_seconds.data(),
              .state = call.state,
              .seed = call.seed ? &*call.seed : nullptr,
              .listener = this} {
  const size_t inputs = call.inputs.size();
  TW_CHECK(inputs + call.outputs.size() == plan.params.size());
  TW_CHECK(call.sizes.size() == plan.sizes.size());
  TW_CHECK(call.step_seconds.empty() || call.step_seconds.size() == plan.steps.size());
  std::ranges::copy(call.sizes, native_.values);
  if (tw_plan_evaluate(&described, native_.values) != TW_OK) fail("{}", tw_error());

  for (size_t i = 0; i < plan.params.size(); ++i) {
    const TensorView& tensor = i < inputs ? call.inputs[i] : call.outputs[i - inputs];
    tensors_[i] =
        plan.target.gpu ? as_argument(tensor, plan.params[i].role) : tw_gpu_tensor{tensor.data};
  }
  for (const PlanAction& action : std::views::reverse(plan.actions)) {
    if (action.kind != TW_DELIVER) break;
    tensors_[action.other] = {.on_host = true};
  }
  native_.place = [](void* self, int32_t parameter, const int64_t*, tw_gpu_tensor* tensor) {
    auto& own = *static_cast<NativeCall*>(self);
    return own.guarded([&] { *tensor = own.place(parameter); });
  };
  native_.should_stop = [](void* self) {
    return static_cast<NativeCall*>(self)->guarded([] { poll_interruption(); }) != TW_OK;
  };
}

tw_gpu_tensor NativeCall::place(int32_t parameter) const {
  const Buffer& output = plan_.params[parameter].buffer;
  SmallBuffer<int64_t> shape(output->shape.size());
  for (size_t axis = 0; int64_t& extent : shape.span())
    extent = native_.values[described_.extents[parameter][axis++]];
  const size_t position = parameter - call_.inputs.size();
  const TensorView given = call_.allocate != nullptr ? (*call_.allocate)(position, shape.span())
                                                     : call_.outputs[position];
  if (given.dtype != output->dtype || !std::ranges::equal(given.shape, shape.span())) {
    fail("output '{}' of '{}' is {} in this call, whose data decides that, but is given as {}",
         output->name, plan_.name, describe(output->dtype, shape.span()),
         describe(given.dtype, given.shape));
  }
  if (!is_host(given.device) && given.device != call_.device)
    fail("output '{}' of '{}' is on {}, but the call runs on {}", output->name, plan_.name,
         describe(given.device), describe(call_.device));
  if (given.data == nullptr && !contains(given.shape, 0))
    fail("the data of output '{}' is a null pointer", output->name);
  return as_argument(given, ParamRole::output);
}

int32_t NativeCall::guarded(FunctionRef<void()> work) noexcept {
  try {
    work();
    return TW_OK;
  } catch (...) {
    caught_ = std::current_exception();
    return TW_STOPPED;
  }
}

void NativeCall::finish(int32_t status) {
  if (caught_) std::rethrow_exception(caught_);
  if (status != TW_OK) fail("{}", tw_error());
  std::copy_n(native_.values + described_.size_count, call_.found.size(), call_.found.begin());
}

}  // namespace tw
