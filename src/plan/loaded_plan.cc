#include "plan/loaded_plan.h"

#include <atomic>
#include <deque>
#include <map>
#include <mutex>

#include "codegen/host.h"
#include "codegen/linker.h"
#include "plan/plan_tables.h"
#include "runtime/core/state.h"
#include "support/error.h"
#include "support/function_ref.h"
#include "support/lists.h"

namespace tw {
namespace {

using PlanInstance = std::unique_ptr<tw_instance, void (*)(tw_instance*)>;

constexpr int kCacheLine = 64;

void check(int32_t status) {
  if (status != TW_OK) fail("{}", tw_error());
}

PlanInstance load(const tw_plan& plan, const tw_plan_options& options) {
  tw_instance* instance = nullptr;
  check(tw_plan_load(&plan, &options, &instance));
  return {instance, tw_plan_unload};
}

/// Lets go of each constant that only packing reads, as soon as its last packer has finished. The
/// originals and the packed copies are thus never all in memory at once.
class PackedOriginals {
 public:
  PackedOriginals(const tw_plan& plan, std::vector<Tensor>& constants)
      : plan_(plan), constants_(constants), packers_(constants.size()) {
    for (const int32_t step : std::span(plan.packers, plan.packer_count))
      each_original(plan.steps[step], [&](int64_t constant) { ++packers_[constant]; });
  }

  static void release(void* originals, const tw_step* packer) {
    auto& self = *static_cast<PackedOriginals*>(originals);
    self.each_original(*packer, [&](int64_t constant) {
      if (--self.packers_[constant] == 0) self.constants_[constant] = {};
    });
  }

 private:
  void each_original(const tw_step& step, FunctionRef<void(int64_t)> use) const {
    for (const tw_operand& operand : std::span(step.operands, step.operand_count)) {
      if (operand.kind == TW_CONSTANT && !plan_.constants[operand.place].used_by_run)
        use(operand.place);
    }
  }

  const tw_plan& plan_;
  std::vector<Tensor>& constants_;
  std::vector<std::atomic<int>> packers_;  ///< That each constant still waits for.
};

}  // namespace

void* DeviceConstants::on(Device device, const Tensor& value) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(device.index, value.data());
  auto found = copies_.find(key);
  if (found == copies_.end()) {
    const DeviceTensor copy = DeviceTensor::copy_of(value.view(), device, own_queue(device).stream);
    found = copies_.emplace(key, Copy{value, copy}).first;
  }
  return found->second.copy.view().data;
}

struct LoadedPlan::State {
  State(Plan given, std::shared_ptr<DeviceConstants> shared)
      : plan(std::move(given)), described(tabulate(plan, tables)), shared(std::move(shared)) {
    if (!plan.target.gpu) obstacle = obstacle_to(plan.target, uses_tile_registers(plan));
    if (!obstacle.empty()) return;
    described.plan->backend = plan.target.gpu ? &tw_gpu_backend : &tw_cpu_backend;
    link();
    for (size_t i = 0; i < plan.constants.size(); ++i) {
      Tensor& constant = plan.constants[i];
      const int alignment =
          described.constants[i].used_by_run ? kCacheLine : size_of(constant.dtype());
      const bool may_move = !plan.target.gpu && !plan.pins_constants;
      if (may_move && reinterpret_cast<uintptr_t>(constant.data()) % alignment != 0) {
        constant = Tensor::copy_of(constant.view());
      }
      described.constants[i].data = constant.data();
    }
    if (plan.target.gpu) return;
    PackedOriginals originals(*described.plan, plan.constants);
    on_host = load(
        *described.plan,
        {.threads = plan.threads(), .packed = PackedOriginals::release, .listener = &originals});
    for (size_t i = 0; i < plan.constants.size(); ++i) {
      if (described.constants[i].used_by_run) continue;
      plan.constants[i] = {};
      described.constants[i].data = nullptr;
    }
  }

  void link() {
    for (size_t i = 0; tw_variant& variant : described.variants) {
      LinkedObject& object = objects.emplace_back(described.code[i++]->bytes);
      variant.prepare = object.entry("tw_prepare");
      variant.run = object.entry("tw_run");
    }
  }

  tw_instance& instance_on(Device device) {
    if (on_host != nullptr) return *on_host;
    if (!obstacle.empty()) fail("{}", obstacle);
    TW_CHECK(plan.target.gpu && !is_host(device));
    const std::scoped_lock lock(mutex);
    if (const auto found = on_devices.find(device.index); found != on_devices.end()) {
      return *found->second;
    }
    const CompilerSection section;
    std::vector<void*> resident;
    if (shared != nullptr) {
      resident = mapped(plan.constants, [&](const Tensor& c) { return shared->on(device, c); });
    }
    PlanInstance instance =
        load(*described.plan,
             {.device = device.index, .resident = resident.empty() ? nullptr : resident.data()});
    return *on_devices.emplace(device.index, std::move(instance)).first->second;
  }

  Plan plan;
  Tables tables;
  PlanTables described;
  std::shared_ptr<DeviceConstants> shared;
  std::deque<LinkedObject> objects;
  std::string obstacle;  ///< Why it can only be exported, if so.

  PlanInstance on_host{nullptr, tw_plan_unload};
  ForkSafeMutex mutex;
  std::map<int, PlanInstance> on_devices;  ///< By the device's index.
  std::atomic<bool> is_in_a_graph = false;
};

LoadedPlan::LoadedPlan(Plan plan, std::shared_ptr<DeviceConstants> shared)
    : state_(std::make_unique<State>(std::move(plan), std::move(shared))) {}

LoadedPlan::~LoadedPlan() {
  // Nothing tells when a graph is run for the last time.
  if (state_->is_in_a_graph) std::ignore = state_.release();
}

const Plan& LoadedPlan::plan() const { return state_->plan; }

void LoadedPlan::run(const PlanCall& call) const {
  if (call.stream != nullptr && state_->plan.target.gpu &&
      tw_gpu_is_capturing({open_gpu(call.device), call.stream}))
    state_->is_in_a_graph = true;
  NativeCall native(state_->plan, *state_->described.plan, call);
  native.finish((call.is_trial ? tw_plan_run : tw_state_run)(&state_->instance_on(call.device),
                                                             &native.get()));
}

StateHandle LoadedPlan::new_state() const {
  tilewright_state* state = nullptr;
  check(tw_state_create(state_->described.plan, &state));
  return {state, tw_state_destroy};
}

std::optional<std::span<const std::byte>> LoadedPlan::packed() const {
  if (state_->on_host == nullptr) return std::nullopt;
  return std::span(static_cast<const std::byte*>(state_->on_host->packed),
                   state_->described.plan->packed_bytes);
}

}  // namespace tw
