#include <map>

#include "codegen/host.h"
#include "plan/loaded_plan.h"
#include "plan/lone_code.h"
#include "runtime/tensor.h"
#include "support/lists.h"
#include "tune/worker/changes.h"
#include "tune/worker/executor.h"

namespace tw {
namespace {

/// A user's large array starts this far into a cache line, as `malloc` leaves it. A schedule that
/// is fast only on aligned inputs should not win.
constexpr int64_t kInputMisalignment = 16;

class CpuExecutor : public Executor {
 public:
  CpuExecutor(const SharedTensors& shared, int threads) : shared_(shared), threads_(threads) {}

  void run_guarded(const WorkerRequest& request) override {
    run_code(request.code, threads_, roles_of(shared_.slots()),
             shared_.addresses(request.set, request.bytes), request.sizes.at(0));
  }

  double time(const WorkerRequest& request) override {
    if (timed_views_.empty()) copy_tensors();
    std::erase_if(loaded_, [&](const auto& entry) {
      return entry.first != request.id && !contains(request.plan.keep, entry.first);
    });
    const auto [entry, fresh] = loaded_.try_emplace(
        request.id, plan_of_code(request.code, host_target(threads_), roles_of(shared_.slots()),
                                 timed_views_, request.sizes.at(0).size()));
    changes_.undo();  // A call that failed has left its changes.
    const Restore restore = [&](bool is_first) {
      is_first ? changes_.find_and_undo() : changes_.undo();
    };
    return time_request(request, entry->second, {.inputs = timed_views_}, !fresh,
                        changes_.has_tensors() ? restore : nullptr);
  }

 private:
  /// Shared pages between guards are not what a kernel meets in use.
  void copy_tensors() {
    std::vector<Tensor> copies;
    std::vector<void*> addresses;
    for (const TensorSlot& slot : shared_.slots()) {
      // Tilewright itself allocates outputs and constants.
      const int64_t offset =
          is_given(slot.role) && slot.role != ParamRole::constant ? kInputMisalignment : 0;
      std::byte* data = copies.emplace_back(DType::u8, Shape{slot.bytes + offset}).data() + offset;
      std::memcpy(data, shared_.addresses(DataSet::ordinary)[addresses.size()], slot.bytes);
      if (slot.role == ParamRole::inout) {
        const Tensor& kept =
            copies.emplace_back(Tensor::copy_of({data, DType::u8, std::span(&slot.bytes, 1)}));
        changes_.watch(data, kept.data(), slot.bytes);
      }
      addresses.push_back(data);
    }
    timed_tensors_ = std::move(copies);
    timed_views_ = views_at(addresses);
  }

  const SharedTensors& shared_;
  int threads_;
  std::vector<Tensor> timed_tensors_;
  std::vector<TensorView> timed_views_;
  Changes changes_;
  std::map<int64_t, LoadedPlan> loaded_;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(const SharedTensors& shared, int threads) {
  return std::make_unique<CpuExecutor>(shared, threads);
}

}  // namespace tw
