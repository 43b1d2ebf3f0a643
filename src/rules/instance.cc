#include "rules/instance.h"

#include <algorithm>
#include <cmath>

namespace tw {
namespace {

size_t nearest(const Choice& choice, const std::vector<int64_t>& wanted) {
  const auto distance = [&](const std::vector<int64_t>& option) {
    double sum = 0;
    for (size_t i = 0; i < std::min(option.size(), wanted.size()); ++i) {
      sum += std::abs(std::asinh(static_cast<double>(option[i])) -
                      std::asinh(static_cast<double>(wanted[i])));
    }
    return sum;
  };
  return std::ranges::min_element(choice.options, {}, distance) - choice.options.begin();
}

}  // namespace

Instance instantiate(const Schedule& plain, const Space& space, const Genes& genes,
                     Random* chance) {
  Instance instance{plain};
  instance.schedule.set_chooser([&](const Choice& choice) {
    const size_t first = std::ranges::max_element(choice.weights) - choice.weights.begin();
    size_t chosen = chance != nullptr ? chance->weighted(choice.weights) : first;
    if (const auto gene = genes.find(choice.label); gene != genes.end())
      chosen = nearest(choice, gene->second);
    if (choice.weights[chosen] <= 0) chosen = first;
    if (chosen != first) instance.genes[choice.label] = choice.options[chosen];
    instance.prior += std::log(choice.weights[chosen] / choice.weights[first]);
    instance.decisions.push_back({choice, chosen});
    return chosen;
  });
  space(instance.schedule);
  instance.schedule.set_chooser({});
  return instance;
}

Genes genes_of(const Trace& trace) {
  Genes genes;
  int samples = 0;
  for (const Step& step : trace.steps) {
    samples += step.primitive.starts_with("sample_") ? 1 : 0;
    if (step.primitive != "sample_categorical") continue;
    const auto* candidates = step.operands[0].as<Value::List>();
    const auto* decision = step.operands[2].as<int64_t>();
    const auto* label = step.operands[3].as<std::string>();
    if (candidates == nullptr || decision == nullptr || label == nullptr || *decision < 0 ||
        *decision >= std::ssize(*candidates)) {
      continue;
    }
    if (const auto* value = (*candidates)[*decision].as<int64_t>())
      genes[label->empty() ? fmt::format("#{}", samples - 1) : *label] = {*value};
  }
  return genes;
}

}  // namespace tw
