#include "api/compiled_kernel.h"

#include <algorithm>
#include <mutex>

#include "api/internals.h"
#include "api/stages.h"
#include "artifact/export.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

/// The builds of a kernel whose calls give its sizes. Each may hold a packed copy of the constants,
/// so only those used most recently are kept.
class RecentBuilds {
 public:
  /// `values` are as `Signature::keep_compiled_in` leaves them. Calls at sizes that are ready do
  /// not wait while others are compiled.
  std::shared_ptr<const Build> get(const Job& job, std::span<const int64_t> values,
                                   const ScheduleChoice& choice = {}) {
    if (auto ready = find(values)) return ready;
    const std::scoped_lock one_at_a_time(compiling_);
    if (auto ready = find(values)) return ready;
    auto build = std::make_shared<const Build>(job, job.signature.named(values), choice);
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.insert(entries_.begin(), {{values.begin(), values.end()}, build});
    return build;
  }

  std::shared_ptr<const Build> latest() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().build;
  }

 private:
  static constexpr size_t kCapacity = 64;

  struct Entry {
    std::vector<int64_t> values;
    std::shared_ptr<const Build> build;
  };

  std::shared_ptr<const Build> find(std::span<const int64_t> values) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return std::ranges::equal(entry.values, values); });
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().build;
  }

  std::mutex mutex_;
  std::mutex compiling_;
  std::vector<Entry> entries_;  ///< The latest first.
};

class CompiledKernel : public KernelImpl {
 public:
  CompiledKernel(Job job, const ScheduleChoice& choice, std::optional<Tuning> tuning)
      : KernelImpl(job.signature.description(std::move(tuning))), job_(std::move(job)) {
    job_.require_constants();
    const Signature& signature = job_.signature;
    const SizeValues sizes = job_.known_sizes();
    const size_t settled = signature.fixed().size() + signature.ranges().size();
    const size_t count = signature.sizes().size();
    const bool stays_open = choice.by_hand && sizes.size() + signature.ranges().size() < count;
    if (settled == count || stays_open) {
      only_ = std::make_shared<const Build>(job_, sizes, choice);
      job_.constants.clear();  // The build has those that it still needs.
      return;
    }
    job_.device_constants = std::make_shared<DeviceConstants>();
    if (choice.by_hand || !choice.tuning.variants.empty()) {
      recent_.get(job_, signature.listed(sizes), choice);
    } else {
      job_.plain(sizes);  // An error in the text should not wait for the first call.
    }
  }

  std::vector<Shape> output_shapes(std::span<const TensorView> inputs) const override {
    SmallBuffer<int64_t> values(job_.signature.sizes().size());
    job_.signature.bind(inputs, values.span());
    return job_.signature.output_shapes(values.span());
  }

  void run(const KernelCall& call) const override {
    const Signature& signature = job_.signature;
    SmallBuffer<int64_t> values(signature.sizes().size());
    const Device device = signature.check_call(call, job_.machine, values.span());
    const LoadedPlan::Call checked = {call.inputs, call.outputs, values.span(), device,
                                      call.stream};
    if (only_ != nullptr) {
      only_->run(checked);
      return;
    }
    SmallBuffer<int64_t> key(values.span().size());
    std::ranges::copy(values.span(), key.span().begin());
    signature.keep_compiled_in(key.span());
    recent_.get(job_, key.span())->run(checked);
  }

  std::string source(std::string_view stage) const override {
    const auto build = only_ != nullptr ? only_ : recent_.latest();
    if (build == nullptr) return stage_text(stage, job_);
    return stage_text(stage, job_, build->sizes(), [&] { return build->schedules(); });
  }

  std::filesystem::path export_to(const std::filesystem::path& path) const override {
    job_.machine.require_native("exported");
    if (only_ != nullptr) return export_plan(only_->plan(), path);
    const auto build = recent_.get(job_, job_.signature.listed(job_.all_sizes("exporting")));
    return export_plan(build->plan(), path);
  }

 private:
  Job job_;
  std::shared_ptr<const Build> only_;  ///< The build that serves every call, if one does.
  mutable RecentBuilds recent_;
};

}  // namespace

Kernel make_kernel(Job job, const ScheduleChoice& choice, std::optional<Tuning> tuning) {
  return Internals::wrap(
      std::make_shared<CompiledKernel>(std::move(job), choice, std::move(tuning)));
}

}  // namespace tw
