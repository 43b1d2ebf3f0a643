#include "program/flow.h"

#include <map>
#include <ranges>

#include "program/dataflow.h"
#include "program/sizes/sizing.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// The ports and the sizes that a statement sets, and those that it uses.
struct Footprint {
  std::vector<std::string> inputs;
  std::vector<Var> sizes;
  std::vector<std::string> outputs;
  Dims values;

  void add(const Handover& handover) {
    for (const Link& link : handover.tensors) add(link);
    for (const auto& [size, value] : handover.sizes) {
      sizes.push_back(size);
      values.push_back(value);
    }
  }
  void add(const Link& link) {
    outputs.push_back(link.from);
    inputs.push_back(link.to);
  }
  void add(const FlowBlock& block) {
    for (const FlowStatement& statement : block.statements) add(statement);
    for (const Requirement& check : block.checks) values.push_back(check.margin);
    add(block.ending);
  }
  void add(const FlowStatement& statement) {
    std::visit([this](const auto& own) { this->add(own); }, statement.what);
  }
  void add(const SizeRead& read) {
    sizes.push_back(read.size);
    outputs.push_back(read.output);
  }
  void add(const Branch& branch) {
    values.push_back(branch.condition);
    add(branch.if_true);
    add(branch.if_false);
  }
  void add(const Loop& loop) {
    values.push_back(loop.condition);
    add(loop.start);
    add(loop.body);
    for (const Link& stack : loop.stacks) add(stack);
    add(loop.finish);
  }
};

/// What some tensors depend on.
class Needs {
 public:
  explicit Needs(const Program& program) : program_(program) {}

  void add(const Expr& e) {
    for (const Var& var : variables_of(program_.sizing->in_named(e))) sizes_.insert(var->id);
  }

  void add(const Buffer& root) {
    for (std::vector<Buffer> next = {root}; !next.empty();) {
      const Op& op = program_[next.back()];
      next.pop_back();
      if (!tensors_.insert(op.tensor).second) continue;
      if (op.as<Input>() != nullptr) inputs_.insert(op.tensor->name);
      append(next, operands_of(op));
      for (const Expr& extent : op.tensor->shape) add(extent);
      for (const Expr& formula : formulas_of(op)) add(formula);
    }
  }

  bool is_met_by(const Footprint& statement) const {
    return any_of(statement.inputs, [&](const auto& name) { return inputs_.contains(name); }) ||
           any_of(statement.sizes, [&](const Var& size) { return sizes_.contains(size->id); });
  }

 private:
  const Program& program_;
  std::set<Buffer> tensors_;
  std::set<std::string> inputs_;
  std::set<uint64_t> sizes_;
};

}  // namespace

Program without_unused_flow(Program program) {
  if (program.flow == nullptr) return program;
  Flow flow = *program.flow;
  Needs needs(program);
  std::map<std::string, Buffer> unused;
  for (const Output& output : program.outputs) {
    if (output.role == Output::Role::result) {
      needs.add(output.tensor);
    } else {
      unused[output.name] = output.tensor;
    }
  }
  // A size that was solved for is in no shape any more, but must still be checked.
  for (const Requirement& check : flow.main.checks) needs.add(check.margin);
  std::vector<FlowStatement> kept;
  for (FlowStatement& statement : std::views::reverse(flow.main.statements)) {
    Footprint footprint;
    footprint.add(statement);
    if (!needs.is_met_by(footprint)) continue;
    for (const Expr& value : footprint.values) needs.add(value);
    for (const std::string& name : footprint.outputs) {
      if (const auto port = unused.extract(name)) needs.add(port.mapped());
    }
    kept.push_back(std::move(statement));
  }
  flow.main.statements.assign(kept.rbegin(), kept.rend());
  std::erase_if(program.outputs, [&](const Output& own) { return unused.contains(own.name); });
  program.flow = std::make_shared<const Flow>(std::move(flow));
  return program;
}

}  // namespace tw::program
