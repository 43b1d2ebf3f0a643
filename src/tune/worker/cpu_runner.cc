#include <map>

#include "codegen/executable.h"
#include "runtime/tensor.h"
#include "support/lists.h"
#include "tune/timing.h"
#include "tune/worker/changes.h"
#include "tune/worker/runner.h"

namespace tw {
namespace {

/// A user's large array starts this far into a cache line, as `malloc` leaves it. A schedule that
/// is fast only on aligned inputs should not win.
constexpr int64_t kInputMisalignment = 16;

class CpuRunner : public Runner {
 public:
  CpuRunner(const SharedTensors& shared, int threads) : shared_(shared), threads_(threads) {}

  void run_guarded(const WorkOrder& order) override {
    const std::vector<void*> tensors = shared_.addresses(order.set, order.bytes);
    Executable(order.code, threads_, tensors).run(tensors, order.sizes.at(0));
  }

  double time(const WorkOrder& order) override {
    if (timed_addresses_.empty()) copy_tensors();
    std::erase_if(loaded_, [&](const auto& entry) {
      return entry.first != order.id && !contains(order.plan.keep, entry.first);
    });
    const auto [entry, fresh] =
        loaded_.try_emplace(order.id, order.code, threads_, timed_addresses_);
    const Executable& executable = entry->second;

    const auto once = [&](std::span<const int64_t> sizes) {
      changes_.undo();
      const double start = now();
      executable.run(timed_addresses_, sizes);
      return now() - start;
    };
    const double first = mean_over_sizes(order, [&](std::span<const int64_t> sizes) {
      const double elapsed = once(sizes);
      changes_.find_and_undo();
      return elapsed;
    });
    if (first > std::max(order.plan.hopeless, kTellingFirstRun)) return first;
    if (first > kSelfWarmingRun && !fresh) return first;
    const double seconds = order.plan.seconds / static_cast<double>(order.sizes.size());
    return mean_over_sizes(order, [&](std::span<const int64_t> sizes) {
      if (changes_.has_tensors())
        return median_of_single_calls([&] { return once(sizes); }, seconds);
      return time_calls([&] { executable.run(timed_addresses_, sizes); }, seconds, 1)
          .median_seconds;
    });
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
    timed_addresses_ = std::move(addresses);
  }

  const SharedTensors& shared_;
  int threads_;
  std::vector<Tensor> timed_tensors_;
  std::vector<void*> timed_addresses_;
  Changes changes_;
  std::map<int64_t, Executable> loaded_;
};

}  // namespace

std::unique_ptr<Runner> make_cpu_runner(const SharedTensors& shared, int threads) {
  return std::make_unique<CpuRunner>(shared, threads);
}

}  // namespace tw
