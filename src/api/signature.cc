#include "api/signature.h"

#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "runtime/device.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

std::string listed(const std::vector<std::string>& names) {
  return names.empty() ? "none" : joined(names);
}

std::string origin_in_shape(size_t axis, const std::string& title) {
  return fmt::format("from axis {} of {}", axis, title);
}

void check_count(const std::string& kernel, const char* verb, const char* noun,
                 std::span<const TensorInfo> expected, size_t given) {
  if (given == expected.size()) return;
  const auto names = mapped(expected, [](const TensorInfo& info) { return info.name; });
  fail("'{}' {} {} {}{}{}, but the call has {}", kernel, verb, names.size(), noun,
       names.size() == 1 ? "" : "s", names.empty() ? "" : " (" + joined(names) + ")", given);
}

/// The addresses [begin, end) of a tensor.
struct Memory {
  uintptr_t begin;
  uintptr_t end;
  Device::Kind space;  ///< All CUDA devices have one space of addresses.

  bool overlaps(const Memory& other) const {
    return space == other.space && std::max(begin, other.begin) < std::min(end, other.end);
  }
};

Memory memory_of(const TensorView& tensor, int64_t element_bytes, const std::string& title) {
  const auto begin = reinterpret_cast<uintptr_t>(tensor.data);
  if (contains(tensor.shape, 0)) return {begin, begin, tensor.device.kind};
  int64_t bytes = element_bytes;
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) fail("{} is too large", title);
  }
  if (begin == 0) fail("the data of {} is a null pointer", title);
  // OpenCL has handles in place of addresses.
  if (tensor.device.kind == Device::Kind::opencl) return {begin, begin + 1, tensor.device.kind};
  if ((begin & (element_bytes - 1)) != 0) {
    fail("the data of {} is not aligned to {} bytes", title, element_bytes);
  }
  return {begin, begin + bytes, tensor.device.kind};
}

void check_input_name(const Func& func, const std::string& name) {
  std::vector<std::string> names;
  for (const Param& param : func.params) {
    if (param.role != ParamRole::output) names.push_back(param.buffer->name);
  }
  if (!contains(names, name)) {
    fail("'{}' has no input named '{}'; it has {}", func.name, name, listed(names));
  }
}

}  // namespace

TensorInfo info_of(const Param& param) {
  return {param.buffer->name, param.buffer->dtype, static_cast<int>(param.buffer->shape.size()),
          param.role == ParamRole::inout};
}

Signature::Signature(const KernelSource& source, const std::set<std::string>& constants,
                     const SizeSources& sources)
    : name_(source.signature().name),
      sizes_(source.signature().sizes),
      fixed_(sizes_.size(), kOpen),
      origins_(sizes_.size()) {
  const Func& func = source.signature();
  for (const std::string& name : constants) check_input_name(func, name);
  for (const auto& [name, tensor] : sources.tensors) check_input_name(func, name);
  for (const auto& [name, value] : sources.scheduled) fix(name, value, "in the schedule");
  for (const auto& [name, value] : sources.given) fix(name, value, "as given");

  std::vector<Operand> known_now;  // The constants, and the inputs that have a sample.
  for (const Param& param : func.params) {
    const std::string& name = param.buffer->name;
    if (param.role == ParamRole::output) {
      outputs_.push_back(describe_param(param, "output"));
      output_infos_.push_back(info_of(param));
    } else if (constants.contains(name)) {
      known_now.push_back(describe_param(param, "constant"));
    } else {
      inputs_.push_back(describe_param(param, "input"));
      input_infos_.push_back(info_of(param));
      if (sources.tensors.contains(name)) known_now.push_back(inputs_.back());
    }
  }
  for (const Operand& operand : known_now) {
    const auto tensor = sources.tensors.find(operand.name);
    if (tensor != sources.tensors.end()) fix_by_shape(operand, tensor->second);
  }
  settle_the_rest(source.defaults());

  for (Operand& operand : known_now) {
    if (!fold(operand)) {
      const auto open = std::find_if(operand.shape.begin(), operand.shape.end(),
                                     [](const Dimension& axis) { return axis.known == kOpen; });
      fail("the shape of {} must be known now: give the sizes in its extent {}", operand.title,
           to_string(open->extent));
    }
    const auto tensor = sources.tensors.find(operand.name);
    if (tensor == sources.tensors.end()) continue;
    check_shape(operand, tensor->second, fixed_);
    memory_of(tensor->second, operand.element_bytes, operand.title);
  }
  for (Operand& operand : inputs_) fold(operand);
  for (Operand& operand : outputs_) fold(operand);
}

Signature::Operand Signature::describe_param(const Param& param, const char* role) const {
  const Buffer& buffer = param.buffer;
  const auto dimension = [&](const Expr& extent) {
    const auto* size = extent.as<Variable>();
    return Dimension{extent, size != nullptr ? find_size(size->name) : -1};
  };
  return {buffer->name, fmt::format("{} '{}'", role, buffer->name), buffer->dtype,
          size_of(buffer->dtype), mapped(buffer->shape, dimension)};
}

int Signature::find_size(const std::string& name) const {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (sizes_[i].var->name == name) return static_cast<int>(i);
  }
  fail("'{}' has no size named '{}'; it has {}", name_, name,
       listed(mapped(sizes_, [](const Size& size) { return size.var->name; })));
}

void Signature::fix(const std::string& name, int64_t value, const std::string& origin) {
  const int size = find_size(name);
  if (value < 0 || value > kMaxExtent) {
    fail("size {} is {} {}, but must be from 0 to {}", name, value, origin, kMaxExtent);
  }
  if (fixed_[size] == kOpen) {
    fixed_[size] = value;
    origins_[size] = origin;
  } else if (fixed_[size] != value) {
    fail("size {} is {} {}, but {} {}", name, value, origin, fixed_[size], origins_[size]);
  }
}

void Signature::fix_by_shape(const Operand& operand, const TensorView& tensor) {
  check_type(operand, tensor);
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int size = operand.shape[axis].size;
    if (size < 0) continue;
    fix(sizes_[size].var->name, tensor.shape[axis], origin_in_shape(axis, operand.title));
  }
}

void Signature::settle_the_rest(const SizeValues& defaults) {
  // `bind` reads an open size from the first place where it stands alone.
  for (const Operand& input : inputs_) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const int size = input.shape[axis].size;
      if (size >= 0 && origins_[size].empty()) origins_[size] = origin_in_shape(axis, input.title);
    }
  }
  for (size_t size = 0; size < sizes_.size(); ++size) {
    if (!origins_[size].empty()) continue;
    const std::string& name = sizes_[size].var->name;
    if (!defaults.contains(name)) {
      fail("size {} of '{}' is missing: give its value, since no call's input shows it", name,
           name_);
    }
    fix(name, defaults.at(name), "by default");
  }
}

bool Signature::fold(Operand& operand) const {
  const auto is_fixed = [&](const Var& var) { return fixed_[find_size(var->name)] != kOpen; };
  bool all = true;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (all_of(variables_of(operand.shape[axis].extent), is_fixed)) {
      operand.shape[axis].known = extent(operand, axis, fixed_);
    } else {
      all = false;
    }
  }
  return all;
}

SizeValues Signature::named(std::span<const int64_t> values) const {
  SizeValues result;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (values[i] != kOpen) result[sizes_[i].var->name] = values[i];
  }
  return result;
}

std::string Signature::explain(const Expr& extent, std::span<const int64_t> values) const {
  return joined(mapped(variables_of(extent), [&](const Var& var) {
    const int size = find_size(var->name);
    return fmt::format("{} = {} {}", var->name, values[size], origins_[size]);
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
  if (tensor.shape.size() != operand.shape.size()) {
    const auto text = [](const Dimension& axis) { return to_string(axis.extent); };
    fail("{} of '{}' must have rank {} and shape [{}], but is {}", operand.title, name_,
         operand.shape.size(), joined(mapped(operand.shape, text)),
         describe(tensor.dtype, tensor.shape));
  }
}

void Signature::read_sizes(const Operand& operand, const TensorView& tensor,
                           std::span<int64_t> values) {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int size = operand.shape[axis].size;
    if (size < 0 || values[size] != kOpen) continue;
    values[size] = tensor.shape[axis];
    if (values[size] < 0 || values[size] > kMaxExtent) {
      fail("axis {} of {} has the extent {}, but it must be from 0 to {}", axis, operand.title,
           values[size], kMaxExtent);
    }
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

void Signature::bind(std::span<const TensorView> inputs, std::span<int64_t> values) const {
  check_count(name_, "takes", "input", input_infos_, inputs.size());
  std::copy(fixed_.begin(), fixed_.end(), values.begin());
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_type(inputs_[i], inputs[i]);
    read_sizes(inputs_[i], inputs[i], values);
  }
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(inputs_[i], inputs[i], values);
}

std::vector<Shape> Signature::output_shapes(std::span<const int64_t> values) const {
  return mapped(outputs_, [&](const Operand& output) {
    Shape shape(output.shape.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = extent(output, axis, values);
    return shape;
  });
}

void Signature::check_outputs(std::span<const TensorView> inputs,
                              std::span<const TensorView> outputs,
                              std::span<const int64_t> values) const {
  check_count(name_, "gives", "output", output_infos_, outputs.size());
  const size_t first = inputs.size();
  SmallBuffer<Memory> taken(first + outputs.size());
  for (size_t i = 0; i < first; ++i) {
    taken[i] = memory_of(inputs[i], inputs_[i].element_bytes, inputs_[i].title);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Operand& output = outputs_[i];
    check_type(output, outputs[i]);
    check_shape(output, outputs[i], values);
    taken[first + i] = memory_of(outputs[i], output.element_bytes, output.title);
    for (size_t other = 0; other < first + i; ++other) {
      if (!taken[first + i].overlaps(taken[other])) continue;
      fail("{} of '{}' overlaps {} in memory", output.title, name_,
           (other < first ? inputs_[other] : outputs_[other - first]).title);
    }
  }
}

Device Signature::device_of_call(std::span<const TensorView> inputs,
                                 std::span<const TensorView> outputs, Device usual) const {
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
  for (size_t i = 0; i < inputs.size(); ++i) check(inputs_[i], inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) check(outputs_[i], outputs[i]);
  return device;
}

}  // namespace tw
