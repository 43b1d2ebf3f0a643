#include "program/partition/units.h"

#include <algorithm>
#include <map>

#include "ir/build.h"
#include "program/dataflow.h"
#include "program/partition/joins.h"
#include "program/passes/passes.h"
#include "program/print.h"
#include "program/sizes/sizing.h"
#include "program/verify.h"
#include "runtime/interruption.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Constants, but for the copies that a call has to make in an output or before an update.
std::set<Buffer> find_folded(const Program& program) {
  Constancy is_constant(program);
  std::set<Buffer> folded;
  for (const Op& op : program.ops()) {
    if (is_constant(op.tensor)) {
      folded.insert(op.tensor);
    } else if (op.as<Update>() != nullptr) {
      folded.erase(storage_of(program, op.tensor));
    }
  }
  for (const Output& output : program.outputs) folded.erase(storage_of(program, output.tensor));
  return folded;
}

/// The group as a program of its own. Its last output is its last op's.
Program extract(const Program& program, const Group& group, const std::map<Buffer, Uses>& uses) {
  Program kernel = program.without_ops();
  std::set<Buffer> known(group.begin(), group.end());
  for (const Buffer& member : group) {
    for (const Buffer& operand : operands_of(program[member])) {
      if (known.insert(operand).second)
        kernel.add({operand, "", Input{storage_of(program, operand)}});
    }
  }
  for (const Buffer& member : group) {
    kernel.add(program[member]);
    const Uses& own = uses.at(member);
    const bool leaves = own.is_pinned || !all_of(own.readers, [&](const Buffer& reader) {
                          return contains(group, reader);
                        });
    if (member == group.back()) {
      kernel.outputs.push_back({"y", member, source_of(program[member])});
    } else if (leaves) {
      kernel.outputs.push_back({fmt::format("y{}", kernel.outputs.size()), member});
    }
  }
  return kernel;
}

/// With just the inputs and sizes that it uses. Its inputs are "x0", "x1", ..., its stages "s0",
/// "s1", ... and its results have the names of its outputs.
Program with_canonical_names(const Program& kernel) {
  const Buffer& old = kernel.outputs.back().overwrites;
  const std::map<Buffer, Uses> uses = uses_of(kernel);
  std::vector<const Op*> order;
  std::map<Buffer, Buffer> now;
  const auto add = [&](const Op& op, std::string name) {
    now[op.tensor] = Buffer(std::move(name), op.tensor->dtype, op.tensor->shape);
    order.push_back(&op);
  };
  for (const Op& op : kernel.ops()) {
    if (op.as<Input>() != nullptr && uses.at(op.tensor).is_used() && op.tensor != old)
      add(op, fmt::format("x{}", order.size()));
  }
  if (old.defined()) add(kernel[old], "y");
  for (int stages = 0; const Op& op : kernel.ops()) {
    const auto output = std::ranges::find(kernel.outputs, op.tensor, &Output::tensor);
    if (op.as<Input>() == nullptr)
      add(op, output != kernel.outputs.end() ? output->name : fmt::format("s{}", stages++));
  }

  Program named;
  named.name = kUnitName;
  for (const Op* op : order)
    named.add(with_tensors(*op, [&](const Buffer& tensor) { return now.at(tensor); }));
  named.outputs = mapped(kernel.outputs, [&](const Output& output) {
    return Output{output.name, now.at(output.tensor), old.defined() ? now.at(old) : old};
  });
  named.sizes = used_sizes(kernel);
  named.sizing = kernel.sizing;
  return named;
}

/// A model may find hundreds of sizes, and do the same with each. They become "D0", "D1", ...
Program with_canonical_sizes(Program kernel) {
  auto sizing = std::make_shared<Sizing>(*kernel.sizing);
  Substitution renamed;
  for (Size& size : kernel.sizes) {
    const Expr origin = sizing->in_named(size.var);
    if (!sizing->is_found(origin)) continue;
    const Var var = new_var(fmt::format("D{}", renamed.size()));
    renamed.emplace_back(std::exchange(size.var, var), var);
    sizing->free.push_back(size);
    sizing->origins.push_back(origin);
  }
  kernel.sizing = std::move(sizing);
  return renamed.empty() ? kernel : with_sizes(kernel, renamed);
}

double count_terms(const Program& kernel) {
  Facts facts;
  for (const Size& size : kernel.sizes)
    facts.bind(size.var, Interval::point(std::clamp(kUsualExtent, size.lo, size.hi)));
  double total = 0;
  for (const Op& op : filtered(kernel.ops(), is_contraction)) {
    IndexRanges ranges = ranges_of(op);
    append(ranges, reduction_of(op)->ranges);
    double terms = 1;
    for (const IndexRange& range : ranges) {
      const Interval end = facts.bounds(range.end);
      terms *= static_cast<double>(end.is_bounded() ? end.hi : kUsualExtent);
    }
    total += terms;
  }
  return total;
}

/// That of its first contraction or else its last op, and how many other labels it has.
std::string label_of(const Program& program, const Group& group, size_t labels) {
  const auto main =
      std::ranges::find_if(group, [&](const Buffer& own) { return is_contraction(program[own]); });
  const std::string& label = program[main == group.end() ? group.back() : *main].label;
  return labels == 1 ? label : fmt::format("{} and {} more", label, labels - 1);
}

Unit unit_of(const Program& program, const Group& group, const std::map<Buffer, Uses>& uses,
             const std::set<Buffer>& folded) {
  const Program extracted = extract(program, group, uses);
  Program kernel = after("inline_maps", inline_maps(extracted));
  kernel = after("merge_axes", merge_axes(std::move(kernel)));
  kernel = after("split_input_axes", with_canonical_names(split_input_axes(kernel)));
  if (program.flow != nullptr) kernel = with_canonical_sizes(std::move(kernel));
  Unit unit = {
      .text = to_text(kernel),
      .results = extracted.outputs.size(),
      .sizes = kernel.sizes,
      .size_values =
          mapped(kernel.sizes, [&](const Size& size) { return kernel.sizing->in_named(size.var); }),
      .terms = count_terms(kernel),
      .is_folded = folded.contains(group.back())};
  const auto* update = program[group.back()].as<Update>();
  unit.is_undo = update != nullptr && update->on_state == Update::OnState::undo;
  for (const Buffer& member : group) unit.ops.insert(program[member].label);
  unit.label = label_of(program, group, unit.ops.size());
  for (const Op& op : kernel.ops()) {
    const auto* input = op.as<Input>();
    if (input == nullptr || op.tensor == kernel.outputs.back().overwrites) continue;
    unit.operands.push_back(input->memory);
    if (folded.contains(input->memory) && !unit.is_folded) unit.constants.insert(op.tensor->name);
  }
  unit.glossary = Glossary(program, group, kernel, unit.label);
  for (const Output& output : extracted.outputs)
    unit.operands.push_back(storage_of(program, output.tensor));
  return unit;
}

}  // namespace

std::string identity(const Unit& unit) {
  std::string text = unit.text;
  for (const std::string& name : unit.constants) text += " " + name;
  for (const Size& size : unit.sizes) text += fmt::format(" {}..{}", size.lo, size.hi);
  return text;
}

std::vector<Unit> partition(const Program& program, GraphDecisions& decisions) {
  const std::set<Buffer> folded = find_folded(program);
  const std::map<Buffer, Uses> uses = uses_of(program);
  const std::vector<Group> groups = group_ops(program, folded);
  const auto make_unit = [&](const Group& group) {
    poll_interruption();
    return unit_of(program, group, uses, folded);
  };
  std::vector<Unit> apart = mapped(groups, make_unit);
  const auto is_chosen = [&](const Join& join) {
    const Unit& earlier = apart[join.earlier];
    const Unit& later = apart[join.later];
    std::set<std::string> ops = earlier.ops;
    ops.insert(later.ops.begin(), later.ops.end());
    return decisions.decide(GraphChoice::join, identity(earlier) + identity(later), {0, 1},
                            std::move(ops)) != 0;
  };
  const std::vector<Join> joins =
      filtered(possible_joins(program, uses, folded, groups), is_chosen);
  std::vector<Unit> units;
  for (size_t i = 0; const Group& group : joined_groups(program, uses, groups, joins)) {
    if (!group.empty())
      units.push_back(group == groups[i] ? std::move(apart[i]) : make_unit(group));
    ++i;
  }
  return units;
}

}  // namespace tw::program
