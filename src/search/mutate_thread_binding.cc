#include "search/mutate_thread_binding.h"

#include <algorithm>
#include <map>

#include "support/lists.h"

namespace tw {
namespace {

// The operands of `sample_categorical`.
constexpr size_t kCandidates = 0;
constexpr size_t kWeights = 1;
constexpr size_t kDecision = 2;

const Value::List& items_of(const Value& list) { return std::get<Value::List>(list); }

/// The positions of the sampling steps that size a loop of threads, each once.
std::vector<size_t> thread_samples(const std::vector<Step>& steps) {
  // A handle's slot is its name within a trace.
  std::map<int32_t, size_t> samples;
  std::map<int32_t, size_t> sized_loops;
  std::vector<size_t> found;
  for (size_t position = 0; position < steps.size(); ++position) {
    const auto& [primitive, operands, result] = steps[position];
    if (primitive == "sample_categorical") {
      samples[std::get<SampleRef>(result).slot] = position;
    } else if (primitive == "split") {
      const Value::List& factors = items_of(operands[1]);
      for (size_t i = 1; i < factors.size(); ++i) {
        const auto* sample = factors[i].as<SampleRef>();
        if (sample != nullptr && samples.contains(sample->slot))
          sized_loops[std::get<LoopRef>(items_of(result)[i]).slot] = samples[sample->slot];
      }
    } else if (primitive == "bind" && std::get<std::string>(operands[1]).starts_with("threadIdx")) {
      const auto sized = sized_loops.find(std::get<LoopRef>(operands[0]).slot);
      if (sized != sized_loops.end()) add_once(found, sized->second);
    }
  }
  return found;
}

/// The weights of a sampling step's candidates, with none for those of the value that it has.
std::vector<double> other_weights(const Step& step) {
  const Value::List& candidates = items_of(step.operands[kCandidates]);
  const auto* given = step.operands[kWeights].as<Value::List>();
  const int64_t current =
      std::get<int64_t>(candidates.at(std::get<int64_t>(step.operands[kDecision])));
  std::vector<double> weights;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const Value weight = given != nullptr ? (*given)[i] : Value(1.0);
    const auto* whole = weight.as<int64_t>();
    weights.push_back(whole != nullptr ? static_cast<double>(*whole) : std::get<double>(weight));
    if (std::get<int64_t>(candidates[i]) == current) weights.back() = 0;
  }
  return weights;
}

}  // namespace

std::optional<Trace> mutate_thread_binding(const Trace& trace, Random& random) {
  Trace mutated = {
      {trace.steps.begin(), std::ranges::find(trace.steps, "enter_postproc", &Step::primitive)}};
  const std::vector<size_t> samples = thread_samples(mutated.steps);
  if (samples.empty()) return std::nullopt;
  Step& step = mutated.steps[random.pick(samples)];
  const std::vector<double> weights = other_weights(step);
  if (!any_of(weights, [](double weight) { return weight > 0; })) return std::nullopt;
  step.operands[kDecision] = static_cast<int64_t>(random.weighted(weights));
  return mutated;
}

}  // namespace tw
