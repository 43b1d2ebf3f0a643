#include "tune/worker/surroundings.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tw {
namespace {

constexpr int64_t kTouchedLine = 64;

/// Calls `touch` on a byte of each cache line. Each thread takes one run of them, as it would take
/// rows.
template <auto touch>
void sweep(const Team& team, std::byte* data, int64_t bytes) {
  auto* lines = reinterpret_cast<volatile uint8_t*>(data);
  team.run(bytes / kTouchedLine, [lines](int64_t first, int64_t end) {
    for (int64_t line = first; line < end; ++line) touch(lines + line * kTouchedLine);
  });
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
      team_(threads) {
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
  sweep<read_byte>(team_, others_.data(), others_.bytes());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].role == ParamRole::input)
      sweep<rewrite_byte>(team_, static_cast<std::byte*>(tensors_[i].data), slots_[i].bytes);
  }
  std::array<double, 2> seconds = {};
  call.step_seconds = seconds;
  plan.run(call);
  return seconds[1];
}

}  // namespace tw
