// From a program to a plan: partitioning, constant folding, and the places of what a call is given.
#include <map>
#include <span>

#include "ir/build.h"
#include "plan/blueprint.h"
#include "plan/folding.h"
#include "plan/sequencer.h"
#include "program/dataflow.h"
#include "program/partition/units.h"
#include "program/passes/passes.h"
#include "program/passes/regions.h"
#include "program/state.h"
#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw {
namespace {

using program::Unit;

/// As `byte_size` has it.
constexpr int64_t kMostTensorBytes = (int64_t{1} << 60) - 1;

/// A variant takes as long to compile as a kernel, and a kernel has five or more. So if a model has
/// many kernels with open sizes, only those few that sum the most `terms` are divided.
void ration_variants(std::vector<KernelSpec>& kernels, const std::vector<double>& terms) {
  constexpr ptrdiff_t kMany = 64;
  constexpr size_t kFew = 4;
  const auto is_open = [](const KernelSpec& kernel) { return !kernel.sizes.empty(); };
  std::vector<size_t> open;
  for (size_t kernel = 0; kernel < kernels.size(); ++kernel) {
    if (is_open(kernels[kernel]) && kernels[kernel].is_divided) open.push_back(kernel);
  }
  if (open.size() <= kFew || std::ranges::count_if(kernels, is_open) <= kMany) return;
  std::ranges::stable_sort(open, std::greater(), [&](size_t kernel) { return terms[kernel]; });
  for (const size_t kernel : std::span(open).subspan(kFew)) kernels[kernel].is_divided = false;
}

/// What the intermediates of `plain` ask of the sizes that it leaves open.
std::vector<PlanLimit> limits_of_intermediates(const Func& plain) {
  std::vector<PlanLimit> limits;
  for (const Temp& temp : plain.temps) {
    append(limits, limits_of_extents(temp.buffer));
    Expr bytes = size_of(temp.buffer->dtype);
    for (const Expr& extent : temp.buffer->shape) bytes = bytes * extent;
    if (as_int(bytes)) continue;
    limits.push_back({fmt::format("the number of bytes in '{}'", temp.buffer->name), bytes, 0,
                      kMostTensorBytes});
  }
  return limits;
}

/// Makes the kernel the only step of `plan`, which has its sizes already.
KernelSpec add_only_step(const program::Program& kernel, Arithmetic arithmetic, Plan& plan) {
  KernelSpec spec{KernelSource(kernel), {}, {}, plan.target, arithmetic};
  for (const Size& size : plan.sizes) {
    if (size.lo > 0 || size.hi < kMaxExtent) spec.sizes[size.var->name] = {size.lo, size.hi};
  }
  PlanStep& step = plan.steps.emplace_back();
  // Its first ops are its inputs.
  for (size_t i = 0; const Param& param : spec.source.signature().params) {
    const auto* constant =
        is_given(param.role) ? kernel.ops()[i++].as<program::Constant>() : nullptr;
    if (constant == nullptr) {
      step.operands.push_back(PlanOperand::parameter(std::ssize(plan.params)));
      plan.params.push_back(param);
    } else {
      step.operands.push_back(PlanOperand::constant(std::ssize(plan.constants)));
      plan.constants.push_back(constant->elements);
      spec.constants.insert(param.buffer->name);
    }
  }
  const Func plain = plain_schedule(spec).func();
  step.sizes = mapped(plain.sizes, [](const Size& size) -> Expr { return size.var; });
  plan.limits = limits_of_intermediates(plain);
  return spec;
}

program::Dims in_named(const program::Sizing& sizing, const program::Dims& shape) {
  return mapped(shape, [&](const Expr& extent) { return sizing.in_named(extent); });
}

Reword reword_of(const Unit& unit) {
  return
      [glossary = unit.glossary](const std::string& message) { return glossary.reword(message); };
}

class Planner {
 public:
  Planner(Blueprint& blueprint, Arithmetic arithmetic)
      : blueprint_(blueprint), plan_(blueprint.plan), arithmetic_(arithmetic) {}

  void run(program::Program imported, const program::GraphPins& pins,
           const Database::Warn& warn) && {
    const std::vector<Unit> units = take_apart(std::exchange(imported, {}), pins);
    std::map<Buffer, const Unit*> last_users;
    for (const Unit& kernel : units) {
      for (const Buffer& operand : kernel.operands) last_users[operand] = &kernel;
    }
    for (const auto& [name, tensor] : work_.ports) keep_constant(tensor);
    for (const Unit& kernel : units) {
      poll_interruption();
      if (kernel.is_folded) {
        constants_.fold(kernel, rewording(warn, reword_of(kernel)));
      } else {
        work_.units.push_back(&kernel);
        for (const Buffer& operand : kernel.operands) keep_constant(operand);
      }
      for (const Buffer& operand : kernel.operands) {
        if (last_users[operand] == &kernel) constants_.release(operand);
      }
    }
    sequence(work_, plan_, [&](const Unit& kernel) { return step_of(kernel); });
    ration_variants(blueprint_.kernels, terms_);
  }

 private:
  /// Models share graph decisions only if they differ in nothing but their weights and names. Else
  /// the search of one would change the kernels of another, which had been tuned as they were.
  std::string identity_of(const program::Program& model) const {
    const auto tensors = mapped(model.ops(), [](const program::Op& op) { return op.tensor; });
    return fmt::format("{} {}", static_cast<int>(arithmetic_), program::describe(model, tensors));
  }

  /// Takes all that it needs of the program, so that it alone then holds the constants.
  std::vector<Unit> take_apart(const program::Program& imported, const program::GraphPins& pins) {
    program::GraphDecisions decisions(pins, identity_of(imported));
    const program::Program program =
        program::optimize(imported, plan_.target, arithmetic_, decisions);
    work_.facts = program.facts();
    constants_ = FoldedConstants(program);
    declare_parameters(imported, program);
    std::vector<Unit> units = program::partition(program, decisions);
    blueprint_.decisions = decisions.made();
    blueprint_.pins = pins;
    return units;
  }

  /// They have the shapes that the model gave them, which its passes do not keep.
  void declare_parameters(const program::Program& imported, const program::Program& optimized) {
    const program::Sizing& sizing = *imported.sizing;
    plan_.requirements = sizing.requirements;
    plan_.found = sizing.found;
    flow_ = imported.flow;
    work_.flow = flow_.get();
    work_.sizing = blueprint_.sizing.get();
    const auto declare = [&](const std::string& name, DType dtype, const program::Dims& shape,
                             const Buffer& storage, ParamRole role) {
      const int64_t position = std::ssize(plan_.params);
      plan_.params.push_back({Buffer(name, dtype, shape), role});
      if (has_found_shape(plan_, plan_.params.back().buffer)) {
        work_.found_outputs.emplace_back(storage, position);
      } else {
        work_.places[storage] = PlanOperand::parameter(position);
      }
    };
    const program::HeldState state = imported.state ? *imported.state : program::HeldState();
    const auto find_held = [&](const std::string& name, auto port) -> std::optional<int64_t> {
      const auto found = std::ranges::find(state.tensors, name, port);
      if (found == state.tensors.end()) return std::nullopt;
      return found - state.tensors.begin();
    };
    const auto inputs_of = [](const program::Program& program) {
      return filtered(program.ops(),
                      [](const program::Op& op) { return op.as<program::Input>() != nullptr; });
    };
    const std::vector<program::Op> before = inputs_of(imported);
    const std::vector<program::Op> after = inputs_of(optimized);
    for (size_t i = 0; i < before.size(); ++i) {
      const Buffer& input = before[i].tensor;
      if (flow_ != nullptr && flow_->inputs.contains(input->name)) {
        work_.ports[input->name] = after[i].tensor;
        continue;
      }
      if (const auto held = find_held(input->name, &program::HeldTensor::input)) {
        work_.places[after[i].tensor] = PlanOperand::state(*held, false);
        declare_state(sizing, state.tensors[*held], input);
        continue;
      }
      const bool is_written = any_of(imported.outputs, [&](const program::Output& output) {
        return output.overwrites == input;
      });
      declare(input->name, input->dtype, sizing.input_shapes.at(input->name), after[i].tensor,
              is_written ? ParamRole::inout : ParamRole::input);
    }
    for (size_t i = 0; i < imported.outputs.size(); ++i) {
      const program::Output& output = imported.outputs[i];
      const Buffer storage = program::storage_of(optimized, optimized.outputs[i].tensor);
      if (output.role != program::Output::Role::result) {
        work_.ports[output.name] = storage;
        continue;
      }
      work_.results.push_back(storage);
      if (output.overwrites.defined()) continue;
      if (const auto held = find_held(output.name, &program::HeldTensor::output)) {
        const bool is_apart = work_.places.emplace(storage, PlanOperand::state(*held, true)).second;
        TW_CHECK(is_apart != state.tensors[*held].is_in_place);
        continue;
      }
      declare(output.name, output.tensor->dtype, in_named(sizing, output.tensor->shape), storage,
              ParamRole::output);
    }
    for (const program::Output& check :
         std::span(optimized.outputs).subspan(imported.outputs.size()))
      work_.checks.push_back(program::storage_of(optimized, check.tensor));
    plan_.length = state.length;
  }

  void declare_state(const program::Sizing& sizing, const program::HeldTensor& held,
                     const Buffer& input) {
    const int64_t bytes = std::max(most_bytes(work_.facts, input),
                                   most_bytes(work_.facts, Buffer("", input->dtype, held.shape)));
    plan_.state.push_back({held.input, input->dtype, in_named(sizing, held.shape),
                           held.growing_axis, held.room, bytes, held.is_in_place});
  }

  size_t kernel_number(const Unit& kernel) {
    const auto [entry, is_new] = numbers_.emplace(identity(kernel), blueprint_.kernels.size());
    if (!is_new) return entry->second;
    KernelSpec spec = {parse_fused(kernel), {}, kernel.constants, plan_.target, arithmetic_};
    for (const Size& size : kernel.sizes) spec.sizes[size.var->name] = {size.lo, size.hi};
    // Nothing tells which values of such a size are usual.
    const auto is_found = [&](const Expr& size) { return blueprint_.sizing->is_found(size); };
    spec.is_divided = !any_of(kernel.size_values, is_found);
    blueprint_.kernels.push_back(std::move(spec));
    return entry->second;
  }

  PlanStep step_of(const Unit& kernel) {
    blueprint_.kernel_of_step.push_back(kernel_number(kernel));
    terms_.resize(blueprint_.kernels.size());
    terms_[blueprint_.kernel_of_step.back()] += kernel.terms;
    blueprint_.ops_of_step.push_back(kernel.ops);
    return {.label = kernel.label, .sizes = kernel.size_values, .reword = reword_of(kernel)};
  }

  /// Makes the tensor one of the plan's constants, if it is a constant.
  void keep_constant(const Buffer& tensor) {
    if (!constants_.has(tensor) || work_.places.contains(tensor)) return;
    work_.places[tensor] = PlanOperand::constant(std::ssize(plan_.constants));
    plan_.constants.push_back(constants_[tensor]);
  }

  Blueprint& blueprint_;
  Plan& plan_;
  Arithmetic arithmetic_;
  std::shared_ptr<const program::Flow> flow_;
  PlanWork work_;
  FoldedConstants constants_;
  std::map<std::string, size_t> numbers_;
  std::vector<double> terms_;  // Of all the steps of each kernel.
};

}  // namespace

Blueprint make_blueprint(program::Program program, const Target& target, Arithmetic arithmetic,
                         const Database::Warn& warn, const program::GraphPins& pins) {
  Blueprint blueprint = {.plan = {program.name, target, program.sizing->named},
                         .sizing = program.sizing,
                         .is_kernel = !program.text.empty()};
  if (blueprint.is_kernel) {
    blueprint.kernels = {add_only_step(program, arithmetic, blueprint.plan)};
    blueprint.kernel_of_step = {0};
  } else {
    Planner(blueprint, arithmetic).run(std::move(program), pins, warn);
  }
  return blueprint;
}

}  // namespace tw
