#include "plan/plan_tables.h"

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
  explicit Values(const std::vector<Size>& sizes) : sizes_(sizes) {}

  int32_t of(const Expr& extent) {
    if (const auto number = as_int(extent)) return add({TW_NUMBER, *number});
    for (int32_t i = 0; i < std::ssize(sizes_); ++i) {
      if (sizes_[i].var.same_as(extent)) return i;
    }
    const auto* node = extent.as<Binary>();
    if (node == nullptr) internal_error("'{}' is no extent of the plan", to_string(extent));
    return add({operator_of(node->op), of(node->a), of(node->b)});
  }

  std::vector<int32_t> of(const std::vector<Expr>& extents) {
    return mapped(extents, [&](const Expr& extent) { return of(extent); });
  }

  const std::vector<tw_formula>& formulas() const { return formulas_; }

 private:
  int32_t add(const tw_formula& formula) {
    const auto [entry, is_new] =
        known_.try_emplace({formula.op, formula.a, formula.b}, sizes_.size() + formulas_.size());
    if (is_new) formulas_.push_back(formula);
    return entry->second;
  }

  const std::vector<Size>& sizes_;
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
      : plan_(plan), tables_(tables), values_(plan.sizes), out_(tables.make<tw_plan>()) {}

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
    copy(out_.packers, out_.packer_count, packers_);
    // Its padding is left as zeros, so that equal plans give equal files.
    const std::vector<tw_formula>& formulas = values_.formulas();
    for (size_t i = 0; tw_formula& to : list(out_.formulas, out_.formula_count, formulas.size())) {
      const auto& [op, a, b] = formulas[i++];
      std::tie(to.op, to.a, to.b) = std::tie(op, a, b);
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
      append(limits, limits_of_extents(buffer));
    }
    append(limits, plan_.limits);
    for (size_t i = 0; tw_limit& to : list(out_.limits, out_.limit_count, limits.size())) {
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
         tw_requirement& to : list(out_.requirements, out_.requirement_count, all.size())) {
      const auto& [text, margin] = all[i++];
      const std::vector<Var> sizes = variables_of(margin);
      tables_.text(to.what, text);
      to.margin = values_.of(margin);
      copy(to.sizes, to.size_count,
           mapped(sizes, [&](const Var& size) { return values_.of(size); }));
      tables_.texts(to.names, mapped(sizes, [](const Var& size) { return spelled(size); }));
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
      const int64_t bytes = round_up(held.most_bytes + TW_SPARE_BYTES, TW_ARENA_ALIGNMENT);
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
    const Routine& routine = *step.routine;
    TW_CHECK(step.operands.size() == routine.params.size());
    TW_CHECK(step.sizes.size() == routine.sizes.size());
    tables_.text(to.label, step.label);
    tables_.texts(to.checks, checks_of(step));
    to.undo_after = step.undo_after.value_or(-1);
    to.first_variant = first_variants_.at(&routine);
    to.last_variant = to.first_variant + static_cast<int32_t>(routine.variants.size()) - 1;
    copy(to.sizes, to.size_count, values_.of(step.sizes));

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
