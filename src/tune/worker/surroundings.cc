#include "tune/worker/surroundings.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>

namespace tw {
namespace {

constexpr int64_t kTouchedLine = 64;

/// Calls `touch` on a byte of each cache line. Each thread takes one run of them, as it would take
/// rows.
template <auto touch>
void sweep(tw_context* team, std::byte* data, int64_t bytes) {
  const tw_task task = [](tw_context*, tw_worker* worker, const void* start) -> int32_t {
    auto* lines = static_cast<volatile uint8_t*>(const_cast<void*>(start));
    for (std::array<int64_t, 2> range; tw_claim(worker, range.data()) != 0;) {
      for (int64_t line = range[0]; line < range[1]; ++line) touch(lines + line * kTouchedLine);
    }
    return TW_OK;
  };
  tw_parallel(team, task, data, bytes / kTouchedLine);
}

void read_byte(const volatile uint8_t* byte) { [[maybe_unused]] const uint8_t value = *byte; }

void rewrite_byte(volatile uint8_t* byte) {
  const uint8_t value = *byte;
  *byte = value;
}

}  // namespace

Surroundings::Surroundings(std::span<const TensorSlot> slots, std::vector<TensorView> tensors,
                           int64_t other_bytes, int threads)
    : slots_(slots.begin(), slots.end()),
      tensors_(std::move(tensors)),
      copies_(slots.size()),
      others_(DType::u8, {other_bytes}),
      team_(tw_context_create(threads), tw_context_destroy) {
  if (team_ == nullptr) throw std::bad_alloc();
  // Pages that were never written would all be one.
  std::memset(others_.data(), 1, other_bytes);
  for (size_t i = 0; i < slots.size(); ++i) {
    if (is_given(slots[i].role))
      copies_[i] = Tensor::copy_of({tensors_[i].data, DType::u8, std::span(&slots[i].bytes, 1)});
  }
}

Plan Surroundings::with_earlier_layer(Plan plan) const {
  PlanStep earlier = plan.steps.at(0);
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!is_given(slots_[i].role)) continue;
    earlier.operands[i] = PlanOperand::constant(std::ssize(plan.constants));
    plan.constants.push_back(copies_[i]);
  }
  plan.steps.insert(plan.steps.begin(), std::move(earlier));
  return plan;
}

double Surroundings::time(const LoadedPlan& plan, LoadedPlan::Call call) const {
  sweep<read_byte>(team_.get(), others_.data(), others_.bytes());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].role == ParamRole::input)
      sweep<rewrite_byte>(team_.get(), static_cast<std::byte*>(tensors_[i].data), slots_[i].bytes);
  }
  std::array<double, 2> seconds = {};
  call.step_seconds = seconds;
  plan.run(call);
  return seconds[1];
}

}  // namespace tw
