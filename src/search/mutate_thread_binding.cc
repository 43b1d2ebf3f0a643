#include <algorithm>
#include <map>

#include "schedule/primitives.h"
#include "search/mutators.h"
#include "support/lists.h"

namespace tw {
namespace {

// The operands of `sample_categorical`.
constexpr size_t kCandidates = 0;
constexpr size_t kWeights = 1;
constexpr size_t kDecision = 2;

const TraceValue::List& items_of(const TraceValue& list) {
  return std::get<TraceValue::List>(list);
}

/// The positions of the sampling steps that size a loop of threads or of blocks, each once.
std::vector<size_t> thread_samples(const std::vector<TraceStep>& steps) {
  // A handle's slot is its name within a trace.
  std::map<int32_t, size_t> samples;
  std::map<int32_t, size_t> sized_loops;
  std::vector<size_t> found;
  for (size_t position = 0; position < steps.size(); ++position) {
    const TraceStep& step = steps[position];
    const auto& [primitive, operands, result] = step;
    if (step.is<prim::SampleCategorical>()) {
      samples[std::get<SampleRef>(result).slot] = position;
    } else if (step.is<prim::Split>()) {
      const TraceValue::List& factors = items_of(operands[1]);
      for (size_t i = 1; i < factors.size(); ++i) {
        const auto* sample = factors[i].as<SampleRef>();
        if (sample != nullptr && samples.contains(sample->slot))
          sized_loops[std::get<LoopRef>(items_of(result)[i]).slot] = samples[sample->slot];
      }
    } else if (step.is<prim::Bind>()) {
      const auto sized = sized_loops.find(std::get<LoopRef>(operands[0]).slot);
      if (sized != sized_loops.end()) add_once(found, sized->second);
    }
  }
  return found;
}

/// The weights of a sampling step's candidates, with none for those of the value that it has.
std::vector<double> other_weights(const TraceStep& step) {
  const TraceValue::List& candidates = items_of(step.operands[kCandidates]);
  const auto* given = step.operands[kWeights].as<TraceValue::List>();
  const int64_t current = std::get<int64_t>(*decided_by(step));
  std::vector<double> weights;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const TraceValue weight = given != nullptr ? (*given)[i] : TraceValue(1.0);
    const auto* whole = weight.as<int64_t>();
    weights.push_back(whole != nullptr ? static_cast<double>(*whole) : std::get<double>(weight));
    if (std::get<int64_t>(candidates[i]) == current) weights.back() = 0;
  }
  return weights;
}

}  // namespace

std::optional<Trace> mutate_thread_binding(const Trace& trace, Random& random) {
  Trace mutated = {{trace.steps.begin(),
                    std::ranges::find_if(trace.steps, &TraceStep::is<prim::EnterPostproc>)}};
  const std::vector<size_t> samples = thread_samples(mutated.steps);
  if (samples.empty()) return std::nullopt;
  TraceStep& step = mutated.steps[random.pick(samples)];
  const std::vector<double> weights = other_weights(step);
  if (!any_of(weights, [](double weight) { return weight > 0; })) return std::nullopt;
  step.operands[kDecision] = static_cast<int64_t>(random.weighted(weights));
  return mutated;
}

}  // namespace tw
