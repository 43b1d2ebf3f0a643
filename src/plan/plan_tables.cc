#include "plan/plan_tables.h"

#include <functional>
#include <map>
#include <tuple>

#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kMostState = int64_t{1} << 47;

tw_operator operator_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::add: return TW_ADD;
    case BinaryOp::sub: return TW_SUBTRACT;
    case BinaryOp::mul: return TW_MULTIPLY;
    case BinaryOp::floor_div: return TW_FLOOR_DIVIDE;
    case BinaryOp::floor_mod: return TW_FLOOR_MODULO;
    case BinaryOp::min: return TW_MIN;
    case BinaryOp::max: return TW_MAX;
    default: internal_error("'{}' in an extent", name_of(op));
  }
}

/// Numbers extents as a call's values. Equal ones are worked out once.
class Values {
 public:
  explicit Values(const Plan& plan) : first_formula_(static_cast<int32_t>(plan.sizes.size())) {
    for (const Size& size : plan.sizes) sizes_.emplace(size.var->id, sizes_.size());
    for (const Size& size : plan.found) {
      sizes_.emplace(size.var->id, sizes_.size());
      formulas_.push_back({TW_FOUND, true, size.lo});
    }
  }

  int32_t of(const Expr& extent) {
    if (const auto number = as_int(extent)) return add({TW_NUMBER, false, *number});
    if (const auto* size = extent.as<Variable>()) return sizes_.at(size->id);
    const auto* node = extent.as<Binary>();
    if (node == nullptr) internal_error("'{}' is no extent of the plan", to_string(extent));
    const int32_t a = of(node->a);
    const int32_t b = of(node->b);
    return add({operator_of(node->op), is_found(a) || is_found(b), a, b});
  }

  std::vector<int32_t> of(const std::vector<Expr>& extents) {
    return mapped(extents, [&](const Expr& extent) { return of(extent); });
  }

  const std::vector<tw_formula>& formulas() const { return formulas_; }

  /// The positions of the formulas that depend on any of the values, in order.
  std::vector<int32_t> depending_on(const std::vector<int32_t>& values) const {
    std::vector<bool> changes(first_formula_ + formulas_.size());
    for (const int32_t value : values) changes[value] = true;
    std::vector<int32_t> positions;
    for (int32_t i = 0; i < std::ssize(formulas_); ++i) {
      const auto& [op, has_found, a, b] = formulas_[i];
      if (!has_found || op == TW_FOUND || !(changes[a] || changes[b])) continue;
      changes[first_formula_ + i] = true;
      positions.push_back(i);
    }
    return positions;
  }

 private:
  bool is_found(int32_t value) const {
    return value >= first_formula_ && formulas_[value - first_formula_].is_found;
  }

  int32_t add(const tw_formula& formula) {
    const auto [entry, is_new] =
        known_.try_emplace({formula.op, formula.a, formula.b}, first_formula_ + formulas_.size());
    if (is_new) formulas_.push_back(formula);
    return entry->second;
  }

  int32_t first_formula_;
  std::map<uint64_t, int32_t> sizes_;
  std::vector<tw_formula> formulas_;
  std::map<std::tuple<tw_operator, int64_t, int64_t>, int32_t> known_;
};

/// The messages of all its variants' checks, in order.
std::vector<std::string> checks_of(const PlanStep& step) {
  std::vector<std::string> messages;
  for (const Routine::Variant& variant : step.routine->variants) {
    for (const std::string& check : variant.code.checks) {
      messages.push_back(step.reword          ? step.reword(check)
                         : step.label.empty() ? check
                                              : step.label + ": " + check);
    }
  }
  return messages;
}

class Tabulator {
 public:
  Tabulator(const Plan& plan, Tables& tables)
      : plan_(plan), tables_(tables), values_(plan), out_(tables.make<tw_plan>()) {}

  PlanTables run() && {
    result_.plan = &out_;
    out_.api = plan_.target.gpu && plan_.target.gpu->api == GpuApi::cuda ? TW_CUDA : TW_OPENCL;
    out_.size_count = static_cast<int32_t>(plan_.sizes.size());
    out_.arena_bytes = plan_.arena_bytes;
    result_.constants = list(out_.constants, out_.constant_count, plan_.constants.size());
    for (size_t i = 0; i < plan_.constants.size(); ++i) {
      result_.constants[i].bytes = plan_.constants[i].bytes();
    }
    add_parameters();
    add_requirements();
    add_state();
    add_variants();
    const auto steps = list(out_.steps, out_.step_count, plan_.steps.size());
    for (int32_t i = 0; i < std::ssize(steps); ++i) add_step(i, steps[i]);
    add_actions();
    copy(out_.packers, out_.packer_count, packers_);
    // Its padding is left as zeros, so that equal plans give equal files.
    const std::vector<tw_formula>& formulas = values_.formulas();
    for (size_t i = 0; tw_formula& to : list(out_.formulas, out_.formula_count, formulas.size())) {
      const auto& [op, has_found, a, b] = formulas[i++];
      std::tie(to.op, to.is_found, to.a, to.b) = std::tie(op, has_found, a, b);
    }
    return std::move(result_);
  }

 private:
  template <class T>
  std::span<T> list(const T*& field, int32_t& count, size_t size) {
    count = static_cast<int32_t>(size);
    return tables_.array(field, size);
  }

  void copy(const int32_t*& field, int32_t& count, const std::vector<int32_t>& items) {
    std::ranges::copy(items, list(field, count, items.size()).begin());
  }

  void add_parameters() {
    std::vector<PlanLimit> limits = mapped(plan_.sizes, [&](const Size& size) {
      return PlanLimit{fmt::format("size {} of '{}'", size.var->name, plan_.name), size.var,
                       size.lo, size.hi};
    });
    const auto extents = list(out_.extents, out_.parameter_count, plan_.params.size());
    for (size_t i = 0; i < extents.size(); ++i) {
      const Buffer& buffer = plan_.params[i].buffer;
      tables_.copy(extents[i], values_.of(buffer->shape));
      if (!has_found_shape(plan_, buffer)) append(limits, limits_of_extents(buffer));
    }
    append(limits, plan_.limits);
    add_limits(limits, list(out_.limits, out_.limit_count, limits.size()));
  }

  void add_limits(const std::vector<PlanLimit>& limits, std::span<tw_limit> all) {
    for (size_t i = 0; tw_limit& to : all) {
      const PlanLimit& limit = limits[i++];
      tables_.text(to.what, limit.what);
      to.value = values_.of(limit.value);
      to.lo = limit.lo;
      to.hi = limit.hi;
    }
  }

  void add_requirements() {
    const std::vector<Requirement>& all = plan_.requirements;
    for (size_t i = 0;
         tw_requirement& to : list(out_.requirements, out_.requirement_count, all.size()))
      add_requirement(all[i++], to);
  }

  void add_requirement(const Requirement& requirement, tw_requirement& to) {
    const std::vector<Var> sizes = variables_of(requirement.margin);
    tables_.text(to.what, requirement.text);
    to.margin = values_.of(requirement.margin);
    copy(to.sizes, to.size_count, mapped(sizes, [&](const Var& size) { return values_.of(size); }));
    tables_.texts(to.names, mapped(sizes, [](const Var& size) { return spelled(size); }));
  }

  /// No value is added after them.
  void add_actions() {
    out_.slot_count = plan_.slot_count;
    const auto actions = list(out_.actions, out_.action_count, plan_.actions.size());
    for (size_t i = 0; tw_action& to : actions) {
      const PlanAction& action = plan_.actions[i++];
      to.kind = action.kind;
      to.step = static_cast<int32_t>(action.step);
      to.slot = static_cast<int32_t>(action.slot.value_or(0));
      to.other = static_cast<int32_t>(action.other);
      to.target_step = static_cast<int32_t>(action.target_step);
      if (action.value.defined()) to.value = values_.of(action.value);
      if (action.kind == TW_REQUIRE) {
        add_requirement({action.what, action.value}, tables_.array(to.requirement, 1)[0]);
        continue;
      }
      tables_.text(to.what, action.what);
      if (action.sizes.empty()) continue;
      const std::vector<PlanLimit> limits = mapped(action.sizes, [&](const Var& var) {
        const Size& size = *std::ranges::find(plan_.found, var, &Size::var);
        return PlanLimit{var->name, var, size.lo, size.hi};
      });
      add_limits(limits, list(to.sizes, to.size_count, limits.size()));
      tables_.copy(to.sources, values_.of(action.sources));
    }
    for (tw_action& to : actions) {
      if (to.size_count == 0) continue;
      copy(to.stale, to.stale_count,
           values_.depending_on(
               mapped(std::span(to.sizes, to.size_count), std::mem_fn(&tw_limit::value))));
    }
  }

  void add_state() {
    tw_state_layout& layout = out_.state;
    layout.length = plan_.length.defined() ? values_.of(plan_.length) : -1;
    const auto tensors = list(layout.tensors, layout.tensor_count, plan_.state.size());
    for (size_t i = 0; tw_state_tensor& to : tensors) {
      const PlanState& held = plan_.state[i++];
      tables_.text(to.name, held.name);
      copy(to.extents, to.rank, values_.of(held.shape));
      to.growing_axis = held.growing_axis ? static_cast<int32_t>(*held.growing_axis) : -1;
      to.room = held.room;
      to.element_bytes = size_of(held.dtype);
      const int64_t bytes =
          round_up(std::min(held.most_bytes, kMostState) + TW_SPARE_BYTES, TW_ARENA_ALIGNMENT);
      to.offsets[0] = layout.bytes;
      to.offsets[1] = layout.bytes + (held.is_in_place ? 0 : bytes);
      if (__builtin_add_overflow(to.offsets[1], bytes, &layout.bytes) || layout.bytes > kMostState)
        fail("the state of '{}' is too large for any machine; give smaller ranges", plan_.name);
    }
  }

  void add_variants() {
    std::vector<const Routine::Variant*> all;
    std::vector<size_t> first_checks;
    for (const PlanStep& step : plan_.steps) {
      if (step.routine == nullptr) continue;
      if (!first_variants_.try_emplace(step.routine.get(), all.size()).second) continue;
      for (size_t checks = 0; const Routine::Variant& variant : step.routine->variants) {
        all.push_back(&variant);
        first_checks.push_back(std::exchange(checks, checks + variant.code.checks.size()));
      }
    }
    result_.variants = list(out_.variants, out_.variant_count, all.size());
    for (size_t i = 0; tw_variant& to : result_.variants) {
      to.first_check = static_cast<int32_t>(first_checks[i]);
      const Routine::Variant& variant = *all[i++];
      result_.code.push_back(&variant.code);
      tables_.copy(to.lo, variant.box.lo);
      tables_.copy(to.hi, variant.box.hi);
      if (plan_.target.gpu) add_device_code(variant.code, to);
    }
  }

  void add_device_code(const ObjectCode& code, tw_variant& variant) {
    tables_.text(variant.image, code.device_image);
    const auto functions =
        list(variant.functions, variant.function_count, code.device_entries.size());
    for (size_t i = 0; i < functions.size(); ++i) {
      const DeviceEntry& entry = code.device_entries[i];
      tw_gpu_function& function = functions[i];
      tables_.text(function.name, entry.name);
      for (size_t axis = 0; axis < 3; ++axis) function.block[axis] = entry.block.at(axis);
      function.shared_bytes = entry.shared_bytes;
      function.buffers = entry.buffers;
      function.scalars = entry.sizes;
      function.checked = entry.checked;
    }
  }

  void add_step(int32_t position, tw_step& to) {
    const PlanStep& step = plan_.steps[position];
    to.undo_after = step.undo_after.value_or(-1);
    copy(to.sizes, to.size_count, values_.of(step.sizes));
    if (step.routine == nullptr) return;
    const Routine& routine = *step.routine;
    TW_CHECK(step.operands.size() == routine.params.size());
    TW_CHECK(step.sizes.size() == routine.sizes.size());
    tables_.text(to.label, step.label);
    tables_.texts(to.checks, checks_of(step));
    to.first_variant = first_variants_.at(&routine);
    to.last_variant = to.first_variant + static_cast<int32_t>(routine.variants.size()) - 1;

    const std::vector<int64_t>& packed_bytes = routine.general().code.packed_bytes;
    const size_t own = step.operands.size();
    const auto operands = list(to.operands, to.operand_count, own + packed_bytes.size());
    std::vector<int64_t> constants;
    for (size_t i = 0; i < own; ++i) {
      add_operand(step.operands[i], routine.params[i], operands[i]);
      if (routine.params[i].role == ParamRole::constant) constants.push_back(operands[i].place);
    }

    const auto [packing, is_new] = packings_.try_emplace({&routine, constants}, out_.packed_bytes);
    int64_t offset = packing->second;
    for (size_t i = 0; tw_operand& packed : operands.subspan(own)) {
      packed.kind = TW_IN_PACKED;
      packed.place = offset;
      packed.bytes = packed_bytes[i++];
      offset = round_up(offset + packed.bytes + TW_SPARE_BYTES, arena_alignment(plan_.target));
    }
    if (!is_new || packed_bytes.empty()) return;
    out_.packed_bytes = offset;
    packers_.push_back(position);
  }

  void add_operand(const PlanOperand& operand, const Routine::Parameter& param, tw_operand& to) {
    const auto [kind, place, bytes] = operand;
    TW_CHECK(place >= 0);
    TW_CHECK(param.role != ParamRole::constant || kind == PlanOperand::Kind::constant);
    to.place = place;
    if (kind == PlanOperand::Kind::parameter) {
      TW_CHECK(place < std::ssize(plan_.params));
      TW_CHECK(!is_written(param.role) || is_written(plan_.params[place].role));
      to.kind = TW_PARAMETER;
    } else if (kind == PlanOperand::Kind::constant) {
      TW_CHECK(place < std::ssize(plan_.constants) && !is_written(param.role));
      to.kind = TW_CONSTANT;
      result_.constants[place].used_by_run |= param.used_by_run;
    } else if (kind == PlanOperand::Kind::state) {
      TW_CHECK(place < 2 * std::ssize(plan_.state));
      to.kind = TW_IN_STATE;
    } else if (kind == PlanOperand::Kind::slot) {
      TW_CHECK(place < plan_.slot_count);
      to.kind = TW_IN_SLOT;
    } else {
      TW_CHECK(place % arena_alignment(plan_.target) == 0 && place + bytes <= plan_.arena_bytes);
      to.kind = TW_IN_ARENA;
      to.bytes = bytes;
    }
  }

  const Plan& plan_;
  Tables& tables_;
  Values values_;
  tw_plan& out_;
  PlanTables result_;
  std::map<const Routine*, int32_t> first_variants_;
  /// Where each routine's packed copies of each list of constants begin.
  std::map<std::pair<const Routine*, std::vector<int64_t>>, int64_t> packings_;
  std::vector<int32_t> packers_;
};

}  // namespace

PlanTables tabulate(const Plan& plan, Tables& tables) { return Tabulator(plan, tables).run(); }

}  // namespace tw
