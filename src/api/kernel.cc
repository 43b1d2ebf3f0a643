#include "tilewright/kernel.h"

#include <algorithm>
#include <mutex>

#include "api/internals.h"
#include "api/stages.h"
#include "api/variant.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

/// The variants of a kernel whose calls give its sizes. Each may hold a packed copy of the
/// constants, so only those used most recently are kept.
class VariantCache {
 public:
  /// Compiles if it must. Calls at sizes that are ready do not wait for that.
  std::shared_ptr<const Variant> get(const Job& job, std::span<const int64_t> values) {
    if (auto ready = find(values)) return ready;
    const std::scoped_lock one_at_a_time(compiling_);
    if (auto ready = find(values)) return ready;
    const SizeValues sizes = job.signature.named(values);
    auto variant = std::make_shared<const Variant>(job, job.best_known(sizes), sizes);
    add(values, variant);
    return variant;
  }

  void add(std::span<const int64_t> values, std::shared_ptr<const Variant> variant) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.insert(entries_.begin(), {{values.begin(), values.end()}, std::move(variant)});
  }

  std::shared_ptr<const Variant> latest() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().variant;
  }

 private:
  static constexpr size_t kCapacity = 64;

  struct Entry {
    std::vector<int64_t> values;
    std::shared_ptr<const Variant> variant;
  };

  std::shared_ptr<const Variant> find(std::span<const int64_t> values) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return std::ranges::equal(entry.values, values); });
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front().variant;
  }

  std::mutex mutex_;
  std::mutex compiling_;
  std::vector<Entry> entries_;  ///< The latest first.
};

}  // namespace

struct Kernel::State {
  State(Job job, std::optional<Tuning> tuning) : job(std::move(job)), tuning(std::move(tuning)) {}

  const Job job;
  const std::optional<Tuning> tuning;
  std::shared_ptr<const Variant> only;  ///< The variant that serves every call, if one does.
  VariantCache cache;
};

Kernel Internals::make_kernel(Job job, const std::optional<Schedule>& schedule,
                              std::optional<Tuning> tuning) {
  job.require_constants();
  auto state = std::make_shared<Kernel::State>(std::move(job), std::move(tuning));
  const Signature& signature = state->job.signature;
  const SizeValues sizes = state->job.known_sizes();
  const bool all_fixed = signature.fixed().size() == signature.sizes().size();
  if (all_fixed || (schedule && !schedule->func().sizes.empty())) {
    state->only = std::make_shared<const Variant>(
        state->job, schedule ? *schedule : state->job.best_known(sizes), sizes);
  } else if (schedule) {
    const auto value = [&](const Size& size) { return sizes.at(size.var->name); };
    state->cache.add(mapped(signature.sizes(), value),
                     std::make_shared<const Variant>(state->job, *schedule, sizes));
  } else {
    state->job.plain(sizes);  // An error in the text should not wait for the first call.
  }
  return Kernel(std::move(state));
}

const std::string& Kernel::name() const { return state_->job.signature.name(); }
std::span<const TensorInfo> Kernel::inputs() const { return state_->job.signature.inputs(); }
std::span<const TensorInfo> Kernel::outputs() const { return state_->job.signature.outputs(); }
const std::optional<Tuning>& Kernel::tuning() const { return state_->tuning; }

std::vector<Shape> Kernel::output_shapes(std::span<const TensorView> inputs) const {
  const Signature& signature = state_->job.signature;
  SmallBuffer<int64_t> values(signature.sizes().size());
  signature.bind(inputs, values.span());
  return signature.output_shapes(values.span());
}

void Kernel::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
                 void* stream) const {
  const Signature& signature = state_->job.signature;
  const Machine& machine = state_->job.machine;
  machine.require_present();
  if (stream != nullptr && machine.device.kind != Device::Kind::cuda) {
    fail("only a kernel for CUDA takes a stream");
  }
  SmallBuffer<int64_t> values(signature.sizes().size());
  signature.bind(inputs, values.span());
  signature.check_outputs(inputs, outputs, values.span());
  const Device device = signature.device_of_call(inputs, outputs, machine.device);
  if (state_->only != nullptr) {
    state_->only->run(inputs, outputs, values.span(), device, stream);
  } else {
    state_->cache.get(state_->job, values.span())
        ->run(inputs, outputs, values.span(), device, stream);
  }
}

std::string Kernel::source(std::string_view stage) const {
  const auto variant = state_->only != nullptr ? state_->only : state_->cache.latest();
  if (variant == nullptr) return stage_text(stage, state_->job);
  return stage_text(stage, state_->job, variant->schedule(), variant->sizes());
}

}  // namespace tw
