// What the steps of a trace decided, and the level of arithmetic that they need.
#include <algorithm>
#include <map>

#include "schedule/catalog.h"
#include "schedule/primitives.h"
#include "schedule/trace.h"

namespace tw {
namespace {

/// What each sample was decided to be, by its slot.
using Samples = std::map<int32_t, TraceValue>;

void note_samples(const TraceValue& result, const TraceValue& decided, Samples& samples) {
  if (const auto* sample = result.as<SampleRef>()) samples[sample->slot] = decided;
  const auto* results = result.as<TraceValue::List>();
  const auto* values = decided.as<TraceValue::List>();
  if (results == nullptr || values == nullptr) return;
  for (size_t i = 0; i < std::min(results->size(), values->size()); ++i)
    note_samples((*results)[i], (*values)[i], samples);
}

}  // namespace

const TraceValue* decided_by(const TraceStep& step) {
  const Primitive* primitive = find_primitive(step.primitive);
  if (primitive == nullptr || primitive->decision.value_or(SIZE_MAX) >= step.operands.size())
    return nullptr;
  const TraceValue* decision = &step.operands[*primitive->decision];
  if (!step.is<prim::SampleCategorical>()) return decision;
  const auto* list = step.operands[0].as<TraceValue::List>();
  const auto* position = decision->as<int64_t>();
  if (list == nullptr || position == nullptr || *position < 0 || *position >= std::ssize(*list))
    return nullptr;
  return &(*list)[*position];
}

Arithmetic needed_arithmetic(const Trace& trace) {
  Arithmetic needed = Arithmetic::strict;
  Samples samples;
  for (const TraceStep& step : trace.steps) {
    const Primitive* primitive = find_primitive(step.primitive);
    if (const TraceValue* decided = decided_by(step)) note_samples(step.result, *decided, samples);
    if (primitive == nullptr || primitive->arithmetic == nullptr) continue;
    std::vector<TraceValue> operands = step.operands;
    operands.resize(primitive->parameters.size());
    for (TraceValue& operand : operands) {
      if (const auto* sample = operand.as<SampleRef>()) operand = TraceValue(samples[sample->slot]);
    }
    needed = std::max(needed, primitive->arithmetic(operands));
  }
  return needed;
}

}  // namespace tw
