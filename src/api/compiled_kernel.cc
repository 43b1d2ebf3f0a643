#include "api/compiled_kernel.h"

#include <algorithm>

#include "api/internals.h"
#include "api/recent_builds.h"
#include "api/stages.h"
#include "export/export.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

constexpr size_t kMostBuilds = 64;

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
      build_for(signature.listed(sizes), choice);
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
    build_for(key.span())->run(checked);
  }

  std::string source(std::string_view stage) const override {
    const auto build = only_ != nullptr ? only_ : recent_.latest();
    if (build == nullptr) return stage_text(stage, job_);
    return stage_text(
        stage, job_.spec(build->sizes()), job_.database, [&] { return build->schedules(); },
        job_.by_hand);
  }

  std::filesystem::path export_to(const std::filesystem::path& path) const override {
    job_.machine.require_native("exported");
    if (only_ != nullptr) return export_plan(only_->plan(), path, job_.protected_files());
    const auto build = build_for(job_.signature.listed(job_.all_sizes("exporting")));
    return export_plan(build->plan(), path, job_.protected_files());
  }

 private:
  /// `values` are as `Signature::keep_compiled_in` leaves them.
  std::shared_ptr<const Build> build_for(std::span<const int64_t> values,
                                         const ScheduleChoice& choice = {}) const {
    return recent_.get(values, [&] {
      return std::make_shared<const Build>(job_, job_.signature.named(values), choice);
    });
  }

  Job job_;
  std::shared_ptr<const Build> only_;  ///< The build that serves every call, if one does.
  mutable RecentBuilds<Build> recent_{kMostBuilds};
};

}  // namespace

Kernel make_kernel(Job job, const ScheduleChoice& choice, std::optional<Tuning> tuning) {
  return Internals::wrap(
      std::make_shared<CompiledKernel>(std::move(job), choice, std::move(tuning)));
}

}  // namespace tw
