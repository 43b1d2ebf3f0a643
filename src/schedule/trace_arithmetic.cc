// The level of arithmetic that a trace needs.
#include <algorithm>
#include <map>

#include "schedule/catalog.h"
#include "schedule/trace.h"

namespace tw {
namespace {

/// What each sample was decided to be, by its slot.
using Samples = std::map<int32_t, Value>;

const Value* operand_named(const Primitive& primitive, const Step& step, std::string_view name) {
  const auto found = std::ranges::find(primitive.parameters, name, &Parameter::name);
  const auto position = static_cast<size_t>(found - primitive.parameters.begin());
  return found != primitive.parameters.end() && position < step.operands.size()
             ? &step.operands[position]
             : nullptr;
}

void note_samples(const Value& result, const Value& decided, Samples& samples) {
  if (const auto* sample = result.as<SampleRef>()) samples[sample->slot] = decided;
  const auto* results = result.as<Value::List>();
  const auto* values = decided.as<Value::List>();
  if (results == nullptr || values == nullptr) return;
  for (size_t i = 0; i < std::min(results->size(), values->size()); ++i)
    note_samples((*results)[i], (*values)[i], samples);
}

/// The numbers that a sampling step gave. Null for any other step.
const Value* decided_by(const Primitive& primitive, const Step& step) {
  const Value* decision = operand_named(primitive, step, "decision");
  const Value* candidates = operand_named(primitive, step, "candidates");
  if (decision == nullptr || candidates == nullptr) return decision;
  const auto* list = candidates->as<Value::List>();
  const auto* position = decision->as<int64_t>();
  if (list == nullptr || position == nullptr || *position < 0 || *position >= std::ssize(*list))
    return nullptr;
  return &(*list)[*position];
}

}  // namespace

Arithmetic needed_arithmetic(const Trace& trace) {
  Arithmetic needed = Arithmetic::strict;
  Samples samples;
  for (const Step& step : trace.steps) {
    const Primitive* primitive = find_primitive(step.primitive);
    if (primitive == nullptr) continue;
    if (const Value* decided = decided_by(*primitive, step))
      note_samples(step.result, *decided, samples);
    if (primitive->arithmetic == nullptr) continue;
    std::vector<Value> operands = step.operands;
    operands.resize(primitive->parameters.size());
    for (Value& operand : operands) {
      if (const auto* sample = operand.as<SampleRef>()) operand = Value(samples[sample->slot]);
    }
    needed = std::max(needed, primitive->arithmetic(operands));
  }
  return needed;
}

}  // namespace tw
