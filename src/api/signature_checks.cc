// The checks of a call. They allocate nothing unless they fail.
#include "api/signature.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "runtime/core/overlap.h"
#include "runtime/core/state.h"
#include "runtime/device.h"
#include "support/lists.h"
#include "support/small_buffer.h"
#include "support/words.h"

namespace tw {

void refuse_count(const std::string& kernel, const char* verb, const char* noun,
                  std::span<const TensorInfo> expected, size_t given) {
  const auto names = mapped(expected, [](const TensorInfo& info) { return info.name; });
  fail("'{}' {} {}{}, but the call has {}", kernel, verb, counted(names.size(), noun),
       names.empty() ? "" : " (" + joined(names) + ")", given);
}

uintptr_t Signature::end_of(const Operand& operand, const TensorView& tensor) {
  const std::string& title = operand.title;
  const int64_t element_bytes = operand.element_bytes;
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
  if (contains(tensor.shape, 0)) return begin;
  int64_t bytes = element_bytes;
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) fail("{} is too large", title);
  }
  if (begin == 0) fail("the data of {} is a null pointer", title);
  // OpenCL has handles in place of addresses.
  if (tensor.device.kind == Device::Kind::opencl) return begin + 1;
  if ((begin & (element_bytes - 1)) != 0) {
    fail("the data of {} is not aligned to {} bytes", title, element_bytes);
  }
  return begin + bytes;
}

std::string Signature::explain(const Expr& extent, std::span<const int64_t> values) const {
  return joined(mapped(variables_of(extent), [&](const Var& var) {
    const int size = find_size(var->name);
    return fmt::format("{} = {} {}", spelled(var), values[size], origins_[size]);
  }));
}

int64_t Signature::extent(const Operand& operand, size_t axis,
                          std::span<const int64_t> values) const {
  const Dimension& dimension = operand.shape[axis];
  if (dimension.known != kOpen) return dimension.known;
  if (dimension.size >= 0) return values[dimension.size];
  const int64_t value = evaluate_extent(dimension.extent, sizes_, values);
  if (value < 0 || value > kMaxExtent) {
    fail("axis {} of {} would have the {} extent {} = {} ({})", axis, operand.title,
         value < 0 ? "negative" : "too large", to_string(dimension.extent), value,
         explain(dimension.extent, values));
  }
  return value;
}

void Signature::check_type(const Operand& operand, const TensorView& tensor) const {
  if (tensor.dtype != operand.dtype) {
    fail("{} of '{}' must have dtype {}, but has {}", operand.title, name_, name_of(operand.dtype),
         name_of(tensor.dtype));
  }
  if (tensor.shape.size() != operand.shape.size() && operand.has_rank) {
    const auto text = [](const Dimension& axis) { return to_string(axis.extent); };
    fail("{} of '{}' must have rank {} and shape [{}], but is {}", operand.title, name_,
         operand.shape.size(), joined(mapped(operand.shape, text)),
         describe(tensor.dtype, tensor.shape));
  }
}

void Signature::read_sizes(const Operand& operand, const TensorView& tensor,
                           std::span<int64_t> values) const {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int position = operand.shape[axis].size;
    if (position < 0 || values[position] != kOpen) continue;
    const Size& size = sizes_[position];
    const int64_t value = values[position] = tensor.shape[axis];
    if (value >= size.lo && value <= size.hi) continue;
    if (value < 0) fail("{} of '{}' has the extent {}", operand.title, name_, value);
    fail("size {} of '{}' is {} from axis {} of {}, but must be in its range, from {} to {}",
         size.var->name, name_, value, axis, operand.title, size.lo, size.hi);
  }
}

void Signature::check_shape(const Operand& operand, const TensorView& tensor,
                            std::span<const int64_t> values) const {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int64_t expected = extent(operand, axis, values);
    if (tensor.shape[axis] == expected) continue;
    const Dimension& dimension = operand.shape[axis];
    std::string reason = explain(dimension.extent, values);
    if (reason.empty()) {
      reason = std::to_string(expected);
    } else if (dimension.size < 0) {
      reason = fmt::format("{} = {} ({})", to_string(dimension.extent), expected, reason);
    }
    fail("{} of '{}' has the wrong shape: it is {}, but axis {} must be {}", operand.title, name_,
         describe(tensor.dtype, tensor.shape), axis, reason);
  }
}

void Signature::bind(const KernelCall& call, std::span<int64_t> values) const {
  const std::span<const TensorView> inputs = call.inputs;
  if (has_state_ && call.state == nullptr)
    fail("'{}' keeps a state, so a call needs one from new_state()", name_);
  if (inputs.size() != inputs_.size())
    refuse_count(name_, "takes", "input", input_infos_, inputs.size());
  std::copy(fixed_.begin(), fixed_.end(), values.begin());
  if (length_ >= 0) values[length_] = tw_state_length(call.state);
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_type(inputs_[i], inputs[i]);
    read_sizes(inputs_[i], inputs[i], values);
  }
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(inputs_[i], inputs[i], values);
}

void Signature::require_met(std::span<const int64_t> values) const {
  if (const std::optional<std::string> message = unmet(values)) fail("{}", *message);
}

bool Signature::meets(std::span<const int64_t> values) const {
  return all_of(requirements_, [&](const Requirement& requirement) {
    return evaluate_extent(requirement.margin, sizes_, values) >= 0;
  });
}

std::optional<std::string> Signature::unmet(std::span<const int64_t> values) const {
  for (const auto& [text, margin] : requirements_) {
    if (evaluate_extent(margin, sizes_, values) >= 0) continue;
    return fmt::format("{}, but the call has {}", text, explain(margin, values));
  }
  return std::nullopt;
}

std::vector<Shape> Signature::output_shapes(std::span<const int64_t> values) const {
  require_met(values);
  return mapped(outputs_, [&](const Operand& output) {
    Shape shape(output.shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = extent(output, axis, values);
    return shape;
  });
}

Device Signature::check_call(const KernelCall& call, std::span<const int64_t> values,
                             Device usual) const {
  require_met(values);
  if (call.outputs.size() != outputs_.size())
    refuse_count(name_, "gives", "output", output_infos_, call.outputs.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].is_found && call.allocate != nullptr) continue;
    check_type(outputs_[i], call.outputs[i]);
    if (!outputs_[i].is_found) check_shape(outputs_[i], call.outputs[i], values);
  }
  check_memory(call);
  return device_of_call(call, usual);
}

void Signature::check_memory(const KernelCall& call) const {
  const auto first = static_cast<int32_t>(inputs_.size());
  const auto count = first + static_cast<int32_t>(outputs_.size());
  const auto operand = [&](int32_t i) -> auto& {
    return i < first ? inputs_[i] : outputs_[i - first];
  };
  SmallBuffer<tw_region, 128> regions(count);
  for (int32_t i = 0; i < count; ++i) {
    const TensorView& tensor = i < first ? call.inputs[i] : call.outputs[i - first];
    // All CUDA devices have one space of addresses.
    regions[i] = {reinterpret_cast<uintptr_t>(tensor.data), end_of(operand(i), tensor), i,
                  static_cast<uint8_t>(tensor.device.kind), operand(i).is_written};
  }
  std::ranges::sort(regions.span(), [](const tw_region& a, const tw_region& b) {
    return tw_region_precedes(&a, &b);
  });
  int32_t earlier = 0;
  int32_t later = 0;
  if (call.is_strided || !tw_find_overlap(regions.span().data(), count, &earlier, &later)) return;
  fail("{} of '{}' overlaps {} in memory", operand(later).title, name_, operand(earlier).title);
}

Device Signature::device_of_call(const KernelCall& call, Device usual) const {
  const auto is_on_host = [](const TensorView& tensor) { return is_host(tensor.device); };
  if (all_of(call.inputs, is_on_host) && all_of(call.outputs, is_on_host)) return usual;
  Device device = usual;
  const Operand* first = nullptr;
  const auto check = [&](const Operand& operand, const TensorView& tensor) {
    if (is_host(tensor.device)) return;
    if (first == nullptr && tensor.device.kind == Device::Kind::cuda &&
        usual.kind == Device::Kind::cuda) {
      first = &operand;
      device = tensor.device;
    }
    if (tensor.device == device) return;
    fail("{} of '{}' is on {}, but {} on {}", operand.title, name_, describe(tensor.device),
         first != nullptr ? first->title + " is" : "the kernel runs", describe(device));
  };
  for (size_t i = 0; i < inputs_.size(); ++i) check(inputs_[i], call.inputs[i]);
  for (size_t i = 0; i < outputs_.size(); ++i) check(outputs_[i], call.outputs[i]);
  return device;
}

}  // namespace tw
