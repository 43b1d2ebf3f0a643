#include "rules/space.h"

#include <algorithm>
#include <cmath>

#include "schedule/primitives.h"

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

size_t pinned_option(const Choice& choice, const Pins& pins, std::optional<size_t> otherwise) {
  const auto pin = pins.find(choice.label);
  const std::optional<size_t> chosen = pin != pins.end() ? nearest(choice, pin->second) : otherwise;
  if (chosen && choice.weights[*chosen] > 0) return *chosen;
  return std::ranges::max_element(choice.weights) - choice.weights.begin();
}

SpacePoint run_space(const Schedule& plain, const Space& space, const Pins& pins, Random* chance) {
  SpacePoint point{plain};
  point.schedule.set_chooser([&](const Choice& choice) {
    const size_t first = pinned_option(choice, {});
    const size_t chosen =
        pinned_option(choice, pins, chance != nullptr ? chance->weighted(choice.weights) : first);
    if (chosen != first) point.pins[choice.label] = choice.options[chosen];
    point.decisions.push_back({choice, chosen});
    return chosen;
  });
  space(point.schedule);
  point.schedule.set_chooser({});
  return point;
}

Pins pins_of(const Trace& trace) {
  Pins pins;
  int samples = 0;
  for (const TraceStep& step : trace.steps) {
    const TraceValue* decided = decided_by(step);
    if (decided == nullptr) continue;
    const int ordinal = samples++;
    const auto* value = decided->as<int64_t>();
    const auto* label = step.operands.back().as<std::string>();
    if (step.is<prim::SampleCategorical>() && value != nullptr && label != nullptr)
      pins[label->empty() ? fmt::format("#{}", ordinal) : *label] = {*value};
  }
  return pins;
}

}  // namespace tw
