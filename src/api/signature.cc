#include "api/signature.h"

#include "api/find_named.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

std::string origin_in_shape(size_t axis, const std::string& title) {
  return fmt::format("from axis {} of {}", axis, title);
}

/// What is given for a placeholder such as "None" holds for each size that has it.
void expand_placeholders(const Interface& interface, SizeSources& sources) {
  for (const auto& [size, word] : interface.placeholders) {
    if (sources.given.contains(size) || sources.ranges.contains(size)) continue;
    if (sources.given.contains(word)) sources.given[size] = sources.given.at(word);
    if (sources.ranges.contains(word)) sources.ranges[size] = sources.ranges.at(word);
  }
  for (const auto& [size, word] : interface.placeholders) {
    sources.given.erase(word);
    sources.ranges.erase(word);
  }
}

}  // namespace

TensorInfo info_of(const Port& port) {
  return {port.name, port.dtype, port.shape ? static_cast<int>(port.shape->size()) : -1,
          port.role == ParamRole::inout, port.encoding};
}

Signature::Signature(const Interface& interface, const std::set<std::string>& constants,
                     SizeSources sources)
    : name_(interface.name),
      sizes_(interface.sizes),
      fixed_(sizes_.size(), kOpen),
      ranged_(sizes_.size()),
      origins_(sizes_.size()),
      output_infos_(mapped(interface.outputs, [](const Port& port) { return info_of(port); })) {
  for (const std::string& constant : constants)
    find_named(name_, "input", constant, interface.inputs, &Port::name);
  for (const auto& [input, tensor] : sources.tensors)
    find_named(name_, "input", input, interface.inputs, &Port::name);
  expand_placeholders(interface, sources);
  take(sources);
  if (!interface.length.empty()) origins_[length_ = find_size(interface.length)] = "in the state";

  std::vector<Operand> known_now;  // The constants, and the inputs that have a sample.
  for (const Port& input : interface.inputs) {
    const bool is_inout = input.role == ParamRole::inout;
    if (!constants.contains(input.name)) {
      inputs_.push_back(describe_port(input, is_inout ? "inout" : "input"));
      input_infos_.push_back(info_of(input));
      if (sources.tensors.contains(input.name)) known_now.push_back(inputs_.back());
      continue;
    }
    if (is_inout) fail("'{}' is an inout, so it cannot be a constant", input.name);
    for (const Dimension& axis : known_now.emplace_back(describe_port(input, "constant")).shape) {
      for (const Var& size : variables_of(axis.extent)) {
        if (!ranged_[find_size(size->name)]) continue;
        fail("size {} cannot have a range, since the shape of {} depends on it", size->name,
             known_now.back().title);
      }
    }
  }
  for (const Operand& operand : known_now) {
    const auto tensor = sources.tensors.find(operand.name);
    if (tensor != sources.tensors.end()) fix_by_shape(operand, tensor->second, sources.varying);
  }
  settle_the_rest(interface.defaults);

  // A sample may have any size within a range.
  sampled_ = fixed_;
  for (const Operand& operand : known_now) {
    const auto tensor = sources.tensors.find(operand.name);
    if (tensor != sources.tensors.end()) read_sizes(operand, tensor->second, sampled_);
  }
  for (const Operand& operand : known_now) {
    for (const Dimension& axis : operand.shape) {
      if (is_known(axis.extent, sampled_)) continue;
      fail("the shape of {} must be known now: give the sizes in its extent {}", operand.title,
           to_string(axis.extent));
    }
    const auto tensor = sources.tensors.find(operand.name);
    if (tensor == sources.tensors.end()) continue;
    check_shape(operand, tensor->second, sampled_);
    end_of(operand, tensor->second);
  }
  for (Operand& operand : inputs_) fold(operand);
  if (!interface.is_kernel) return;
  for (const Port& output : interface.outputs)
    fold(outputs_.emplace_back(describe_port(output, "output")));
}

Signature Signature::of(const Plan& plan) {
  Interface interface = {.name = plan.name, .sizes = plan.sizes};
  if (plan.length.defined()) interface.length = plan.length->name;
  for (const auto& [buffer, role] : plan.params) {
    if (role != ParamRole::output)
      interface.inputs.push_back({buffer->name, buffer->dtype, buffer->shape, role});
  }
  Signature signature(interface, {}, {});
  signature.has_state_ = !plan.state.empty();
  return signature;
}

void Signature::set_outputs(const Plan& plan) {
  outputs_.clear();
  output_infos_.clear();
  for (const auto& [buffer, role] : plan.params) {
    if (role != ParamRole::output) continue;
    const auto shape = mapped(
        buffer->shape, [&](const Expr& e) { return is_found(plan, e) ? 0 : in_own_sizes(e); });
    const Port output = {buffer->name, buffer->dtype, shape, role};
    Operand& operand = outputs_.emplace_back(describe_port(output, "output"));
    fold(operand);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_found(plan, buffer->shape[axis])) continue;
      operand.shape[axis].known = kFoundExtent;
      operand.is_found = true;
    }
    output_infos_.push_back(info_of(output));
  }
}

void Signature::require(const std::vector<Requirement>& requirements) {
  for (const auto& [text, margin] : requirements)
    requirements_.push_back({text, in_own_sizes(margin)});
}

Expr Signature::in_own_sizes(const Expr& e) const {
  return substitute(e, mapped(variables_of(e), [&](const Var& var) {
                      return std::pair(var, Expr(sizes_[find_size(var->name)].var));
                    }));
}

void Signature::take(const SizeSources& sources) {
  for (const auto& [name, value] : sources.scheduled) fix(name, value, "in the schedule");
  for (const auto& [name, range] : sources.scheduled_ranges) narrow(name, range, "in the schedule");
  for (const auto& [name, range] : sources.ranges) {
    if (sources.given.contains(name)) fail("size {} is given both a value and a range", name);
    narrow(name, range, "as given");
  }
  for (const auto& [name, value] : sources.given) fix(name, value, "as given");
}

void Signature::narrow(const std::string& name, SizeRange range, const std::string& origin) {
  const int position = find_size(name);
  Size& size = sizes_[position];
  if (range.lo == range.hi) {
    fix(name, range.lo, origin);
    return;
  }
  if (range.lo > range.hi) {
    fail("the range of size {}, from {} to {}, is empty", name, range.lo, range.hi);
  }
  if (fixed_[position] != kOpen) {
    fail("size {} cannot have a range, since it is {} {}", name, size.lo, origins_[position]);
  }
  if (range.lo < size.lo || range.hi > size.hi) {
    fail("size {} ranges from {} to {} {}, but must be from {} to {}", name, range.lo, range.hi,
         origin, size.lo, size.hi);
  }
  size.lo = range.lo;
  size.hi = range.hi;
  ranged_[position] = true;
}

KernelImpl::Description Signature::description(std::optional<Tuning> tuning) const {
  return {name_, input_infos_, output_infos_, std::move(tuning)};
}

Signature::Operand Signature::describe_port(const Port& port, const char* role) const {
  const auto dimension = [&](const Expr& extent) {
    const auto* size = extent.as<Variable>();
    return Dimension{extent, size != nullptr ? find_size(size->name) : -1};
  };
  return {.name = port.name,
          .title = fmt::format("{} '{}'", role, port.name),
          .dtype = port.dtype,
          .element_bytes = size_of(port.dtype),
          .shape = mapped(port.shape.value_or(std::vector<Expr>()), dimension),
          .has_rank = port.shape.has_value(),
          .is_written = is_written(port.role)};
}

int Signature::find_size(const std::string& name) const {
  const auto name_of_size = [](const Size& size) -> const std::string& { return size.var->name; };
  return static_cast<int>(find_named(name_, "size", name, sizes_, name_of_size));
}

void Signature::fix(const std::string& name, int64_t value, const std::string& origin) {
  const int position = find_size(name);
  Size& size = sizes_[position];
  if (fixed_[position] != kOpen) {
    if (fixed_[position] == value) return;
    fail("size {} is {} {}, but {} {}", name, value, origin, fixed_[position], origins_[position]);
  }
  if (value < size.lo || value > size.hi) {
    fail("size {} is {} {}, but must be from {} to {}", name, value, origin, size.lo, size.hi);
  }
  fixed_[position] = size.lo = size.hi = value;
  ranged_[position] = false;
  origins_[position] = origin;
}

void Signature::fix_by_shape(const Operand& operand, const TensorView& tensor,
                             const std::set<std::string>& varying) {
  check_type(operand, tensor);
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int size = operand.shape[axis].size;
    if (size < 0 || ranged_[size] || varying.contains(sizes_[size].var->name)) continue;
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
    if (ranged_[size]) {
      fail("size {} of '{}' cannot have a range, since no call's input shows it: give one value",
           name, name_);
    }
    if (!defaults.contains(name)) {
      fail("size {} of '{}' is missing: give its value, since no call's input shows it", name,
           name_);
    }
    fix(name, defaults.at(name), "by default");
  }
}

bool Signature::is_known(const Expr& extent, std::span<const int64_t> values) const {
  return all_of(variables_of(extent),
                [&](const Var& var) { return values[find_size(var->name)] != kOpen; });
}

void Signature::fold(Operand& operand) const {
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    if (!is_known(operand.shape[axis].extent, fixed_)) continue;
    operand.shape[axis].known = extent(operand, axis, fixed_);
  }
}

SizeRanges Signature::ranges() const {
  SizeRanges result;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (ranged_[i]) result[sizes_[i].var->name] = {sizes_[i].lo, sizes_[i].hi};
  }
  return result;
}

void Signature::forget_ranged(std::span<int64_t> values) const {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (ranged_[i]) values[i] = kOpen;
  }
}

SizeValues Signature::named(std::span<const int64_t> values) const {
  SizeValues result;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (values[i] != kOpen) result[sizes_[i].var->name] = values[i];
  }
  return result;
}

}  // namespace tw
