#include "front/operators/flow_builder.h"

#include <utility>

#include "program/dataflow.h"
#include "support/lists.h"

namespace tw::ops {

using namespace program;

// No name in a model is like it, since it is not UTF-8.
std::string FlowBuilder::new_name() { return "\xff" + std::to_string(names_++); }

std::string FlowBuilder::new_input() { return *flow_.inputs.insert(new_name()).first; }

std::string FlowBuilder::new_output(const Buffer& tensor, Output::Role role, Buffer overwrites) {
  return program_.outputs.emplace_back(Output{new_name(), tensor, std::move(overwrites), role})
      .name;
}

Buffer FlowBuilder::shared(const Buffer& tensor) {
  Open& own = open_.back();
  // What depends on no input is folded, or is cheap, and shapes may be worked out from it.
  if (open_.size() == 1 || !program_.has(tensor) || program_.position_of(tensor) >= own.first_op ||
      evaluator_.is_known(tensor)) {
    return tensor;
  }
  Buffer& inner = own.shares[tensor];
  if (inner.defined()) return inner;
  inner = program_.add({{new_input(), tensor->dtype, tensor->shape}, program_[tensor].label});
  evaluator_.see_through(inner, tensor);
  add({Share{{new_output(tensor, Output::Role::shared), inner->name}}});
  return inner;
}

void FlowBuilder::add(FlowStatement statement) {
  open_.back().block.statements.push_back(std::move(statement));
}

FlowBlock FlowBuilder::block(FunctionRef<void()> fill, const Expr& trip) {
  open_.push_back({.first_op = program_.ops().size(), .trip = trip});
  space_.enter_block();
  const auto close = [&] {
    FlowBlock made = std::move(open_.back().block);
    open_.pop_back();
    made.checks = space_.leave_block();
    return made;
  };
  try {
    fill();
  } catch (...) {
    close();
    throw;
  }
  return close();
}

Dims FlowBuilder::trips() const {
  return filtered(mapped(open_, [](const Open& open) { return open.trip; }),
                  [](const Expr& trip) { return trip.defined(); });
}

void FlowBuilder::finish() {
  flow_.main = std::move(open_.back().block);
  flow_.main.checks = space_.leave_block();
  if (names_ == 0 && flow_.main.statements.empty()) return;
  program_.flow = std::make_shared<const Flow>(std::move(flow_));
  if (space_.is_steady() && !space_.replacements().empty())
    program_ = with_sizes(program_, space_.replacements());
}

}  // namespace tw::ops
