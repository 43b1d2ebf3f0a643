#include "program/dataflow.h"

#include <algorithm>
#include <ranges>

#include "analysis/contraction.h"
#include "analysis/find.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// `O` is an op, and `f` may change the formulas if that is not const.
template <class O, class F>
void each_formula(O& op, const F& f) {
  if (auto* define = op.template as<Define>()) f(define->value);
  auto* update = op.template as<Update>();
  if (update == nullptr) return;
  for (auto& range : update->over) {
    if (range.start.defined()) f(range.start);
    f(range.end);
  }
  f(update->target);
  f(update->value);
}

std::vector<Size> sizes_in(const Program& program, const std::vector<Expr>& parts) {
  if (program.sizes.empty()) return {};
  std::set<uint64_t> used;
  for (const Expr& part : parts)
    visit<Variable>(part, [&](const Variable& v) { used.insert(v.id); });
  return filtered(program.sizes, [&](const Size& size) { return used.contains(size.var->id); });
}

}  // namespace

std::vector<Expr> formulas_of(const Op& op) {
  std::vector<Expr> formulas;
  each_formula(op, [&](const Expr& formula) { formulas.push_back(formula); });
  return formulas;
}

IndexRanges ranges_of(const Op& op) {
  if (const auto* define = op.as<Define>()) return define->axes;
  const auto* update = op.as<Update>();
  return update != nullptr ? update->over : new_axes(op.tensor->shape);
}

IndexRanges all_ranges_of(const Op& op) {
  IndexRanges all = ranges_of(op);
  for (const Expr& formula : formulas_of(op))
    visit<Reduce>(formula, [&](const Reduce& node) { append(all, node.ranges); });
  return all;
}

Buffer source_of(const Op& op) {
  if (const auto* view = op.as<View>()) return view->source;
  const auto* update = op.as<Update>();
  return update != nullptr ? update->old : Buffer();
}

Buffer storage_of(const Program& program, Buffer tensor) {
  while (source_of(program[tensor]).defined()) tensor = source_of(program[tensor]);
  return tensor;
}

std::vector<Buffer> operands_of(const Op& op) {
  std::vector<Buffer> operands;
  if (const Buffer source = source_of(op); source.defined()) operands.push_back(source);
  each_formula(op, [&](const Expr& formula) {
    for (const Load* read : reads_of(formula)) {
      if (read->buffer != op.tensor) add_once(operands, read->buffer);
    }
  });
  return operands;
}

Op with_formulas(Op op, FunctionRef<Expr(const Expr&)> change) {
  each_formula(op, [&](Expr& formula) { formula = change(formula); });
  return op;
}

Op with_tensors(Op op, FunctionRef<Buffer(const Buffer&)> replace) {
  op.tensor = replace(op.tensor);
  if (auto* view = op.as<View>()) view->source = replace(view->source);
  if (auto* update = op.as<Update>(); update != nullptr && update->old.defined())
    update->old = replace(update->old);
  each_formula(op, [&](Expr& formula) {
    formula = rewrite_reads(std::move(formula), [&](const Load& read) {
      const Buffer now = replace(read.buffer);
      return now == read.buffer ? std::nullopt : std::optional(element(now, read.indices));
    });
  });
  return op;
}

bool is_joint(const Op& op) { return op.as<Define>() != nullptr && op.as<Define>()->is_joint; }

bool is_scan(const Op& op) {
  const auto* define = op.as<Define>();
  return define != nullptr && (define->is_joint || loads_from(define->value, op.tensor));
}

std::vector<std::span<const Op>> components_of(const Program& program) {
  const std::span<const Op> ops = program.ops();
  std::vector<std::span<const Op>> components;
  for (size_t first = 0, end = 1; first < ops.size(); first = end++) {
    for (size_t i = first; i < end && is_joint(ops[i]); ++i) {
      for (const Buffer& operand : operands_of(ops[i]))
        end = std::max(end, program.position_of(operand) + 1);
    }
    components.push_back(ops.subspan(first, end - first));
  }
  return components;
}

bool is_map(const Op& op) {
  const auto* define = op.as<Define>();
  return define != nullptr && !has_node<Reduce>(define->value) && !is_scan(op);
}

bool is_ordered(const Op& op) {
  const auto* define = op.as<Define>();
  if (define == nullptr) return op.as<Update>() != nullptr;
  return is_scan(op) ||
         any_node<Reduce>(define->value, [](const Reduce& node) { return is_sort(node.reducer); });
}

const Reduce* reduction_of(const Op& op) {
  const auto* define = op.as<Define>();
  const Reduce* reduction = define != nullptr ? define->value.as<Reduce>() : nullptr;
  return reduction != nullptr && !is_ordered(op) ? reduction : nullptr;
}

const Binary* summed_product(const Op& op) {
  const Reduce* sum = reduction_of(op);
  return sum != nullptr && sum->reducer == Reducer::sum ? as_binary(sum->term, BinaryOp::mul)
                                                        : nullptr;
}

bool is_contraction(const Op& op) {
  const Reduce* reduction = reduction_of(op);
  const auto variables = [](const IndexRanges& ranges) {
    return mapped(ranges, [](const IndexRange& range) { return range.var; });
  };
  return reduction != nullptr && reuse_in(reduction->term, variables(op.as<Define>()->axes),
                                          variables(reduction->ranges)) != Reuse::none;
}

bool is_reduced(const Expr& e, const Reduce& over) { return uses_any(e, over.ranges); }

Expr through_maps(const Program& program, Expr e) {
  const auto* read = e.as<Load>();
  // An index that is data must be checked against the extent of the tensor that it was for.
  if (read == nullptr || !is_map(program[read->buffer]) || reads_of(e).size() > 1) return e;
  return through_maps(program, value_at(*program[read->buffer].as<Define>(), read->indices));
}

Op copy_of(const Op& op, DType dtype) {
  return defining({op.tensor->name, dtype, op.tensor->shape}, op.label, [&](const Dims& indices) {
    return as_stored(dtype, element(op.tensor, indices));
  });
}

std::map<Buffer, Uses> uses_of(const Program& program) {
  std::map<Buffer, Uses> uses;
  for (const Output& output : program.outputs) uses[output.tensor].is_pinned = true;
  const std::vector<std::span<const Op>> components = components_of(program);
  for (const std::span<const Op> ops : std::views::reverse(components)) {
    if (!any_of(ops, [&](const Op& op) { return uses[op.tensor].is_used(); })) continue;
    for (const Op& op : std::views::reverse(ops)) {
      for (const Buffer& operand : operands_of(op)) uses[operand].readers.push_back(op.tensor);
      if (const Buffer source = source_of(op); source.defined()) uses[source].is_pinned = true;
    }
    for (const Op& op : ops) std::ranges::reverse(uses[op.tensor].readers);
  }
  return uses;
}

bool Constancy::operator()(const Buffer& tensor) {
  const size_t position = program_.position_of(tensor);
  while (known_.size() <= position) {
    const Op& op = program_.ops()[known_.size()];
    std::vector<Expr> parts = formulas_of(op);
    append(parts, op.tensor->shape);
    known_.push_back(op.as<Input>() == nullptr && !is_joint(op) &&
                     all_of(operands_of(op), std::ref(*this)) &&
                     (allows_sizes_ || sizes_in(program_, parts).empty()));
  }
  return known_[position];
}

std::vector<Size> used_sizes(const Program& program) {
  const std::map<Buffer, Uses> readers = uses_of(program);
  std::vector<Expr> parts;
  for (const Op& op : program.ops()) {
    if (!readers.at(op.tensor).is_used()) continue;
    append(parts, op.tensor->shape);
    append(parts, formulas_of(op));
  }
  return sizes_in(program, parts);
}

Program rebuild(const Program& program, FunctionRef<Buffer(Program&, Op)> make) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Program made = program.without_ops();
  std::map<Buffer, Buffer> now;
  std::map<Buffer, Buffer> inputs;  // Readers may get a view of one, or a copy in another layout.
  const auto replace = [&](const Buffer& tensor) {
    return now.emplace(tensor, tensor).first->second;
  };
  for (const Op& op : program.ops()) {
    if (!uses.at(op.tensor).is_used() && op.as<Input>() == nullptr) continue;
    Op turned = with_tensors(op, replace);
    const size_t first = made.ops().size();
    now[op.tensor] = is_joint(op) ? made.add(std::move(turned)) : make(made, std::move(turned));
    if (op.as<Input>() != nullptr) inputs[op.tensor] = made.ops().at(first).tensor;
  }
  for (const auto& [name, tensor, overwrites, role] : program.outputs)
    made.outputs.push_back(
        {name, now.at(tensor), overwrites.defined() ? inputs.at(overwrites) : overwrites, role});
  return made;
}

Program change_with_readers(const Program& program,
                            FunctionRef<void(Op&, const std::vector<Op*>&)> change) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  Constancy is_constant(program);
  std::vector<Op> ops = program.ops();
  for (Op& op : std::views::reverse(ops)) {
    const Uses& own = uses.at(op.tensor);
    if (op.as<Define>() == nullptr || is_ordered(op) || is_constant(op.tensor) || own.is_pinned)
      continue;
    change(op, mapped(own.readers, [&](const Buffer& t) { return &ops[program.position_of(t)]; }));
  }
  return with_ops(program, std::move(ops));
}

Program with_ops(const Program& program, std::vector<Op> ops) {
  Program made = program.without_ops();
  for (Op& op : ops) made.add(std::move(op));
  made.outputs = program.outputs;
  const auto now = [&](const Buffer& old) { return made.ops()[program.position_of(old)].tensor; };
  for (Output& output : made.outputs) {
    output.tensor = now(output.tensor);
    if (output.overwrites.defined()) output.overwrites = now(output.overwrites);
  }
  return made;
}

Program with_sizes(const Program& program, const Substitution& values) {
  const auto change = [&](const Expr& e) { return substitute(e, values); };
  std::map<Buffer, Buffer> now;
  for (const Op& op : program.ops()) {
    Dims shape = mapped(op.tensor->shape, [&](const Expr& extent) {
      const Expr changed = change(extent);
      return changed.same_as(extent) ? extent : program.simplified(changed);
    });
    now[op.tensor] = Buffer(op.tensor->name, op.tensor->dtype, std::move(shape));
  }
  return with_ops(program, mapped(program.ops(), [&](const Op& old) {
                    Op op = with_formulas(
                        with_tensors(old, [&](const Buffer& t) { return now.at(t); }), change);
                    if (auto* define = op.as<Define>()) {
                      for (size_t axis = 0; axis < define->axes.size(); ++axis)
                        define->axes[axis].end = op.tensor->shape[axis];
                    }
                    return op;
                  }));
}

}  // namespace tw::program
