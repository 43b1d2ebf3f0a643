#include "search/mutators.h"

#include <algorithm>
#include <cmath>

#include "support/lists.h"

namespace tw {
namespace {

// In a descent, a decision with very many options offers only those this near its own.
constexpr size_t kFarthestNeighbour = 4;

/// The weight of each option as a replacement. The square root gives a model's mistakes a chance.
std::vector<double> alternatives(const Decision& decision) {
  auto weights = mapped(decision.choice.weights, [](double w) { return std::sqrt(w); });
  weights[decision.chosen] = 0;
  return weights;
}

/// One that has another option, or null. Those with close rivals come up more often.
const Decision* pick_decision(const SpacePoint& parent, Random& random) {
  const auto appeal = mapped(parent.decisions, [](const Decision& decision) {
    return std::ranges::max(alternatives(decision)) /
           std::sqrt(std::ranges::max(decision.choice.weights));
  });
  if (!any_of(appeal, [](double w) { return w > 0; })) return nullptr;
  return &parent.decisions[random.weighted(appeal)];
}

}  // namespace

void redraw_decision(const SpacePoint& parent, Pins& pins, Random& random) {
  if (const Decision* decision = pick_decision(parent, random)) {
    pins[decision->choice.label] =
        decision->choice.options[random.weighted(alternatives(*decision))];
  }
}

void nudge_decision(const SpacePoint& parent, Pins& pins, Random& random) {
  if (const Decision* decision = pick_decision(parent, random)) {
    const auto& [choice, chosen] = *decision;
    const bool up = chosen == 0 || (chosen + 1 < choice.options.size() && random.chance(0.5));
    pins[choice.label] = choice.options[up ? chosen + 1 : chosen - 1];
  }
}

void leap(const SpacePoint& parent, Pins& pins, Random& random) {
  if (parent.decisions.empty()) return;
  // Every option of every decision has the same chance.
  const auto sizes = mapped(parent.decisions, [](const Decision& decision) {
    return static_cast<double>(decision.choice.options.size());
  });
  const Choice& choice = parent.decisions[random.weighted(sizes)].choice;
  pins[choice.label] = choice.options[random.below(choice.options.size())];
}

void release_decision(Pins& pins, Random& random) {
  if (!pins.empty()) pins.erase(std::next(pins.begin(), random.between(0, std::ssize(pins) - 1)));
}

void cross_over(const SpacePoint& other, Pins& pins, Random& random) {
  for (const auto& [label, option] : other.pins) {
    if (random.chance(0.5)) pins[label] = option;
  }
}

void rebind_threads(const Trace& parent, Pins& pins, Random& random) {
  const std::optional<Trace> after = mutate_thread_binding(parent, random);
  if (!after) return;
  const Pins old = pins_of(parent);
  for (const auto& [label, option] : pins_of(*after)) {
    if (old.at(label) != option) pins[label] = option;
  }
}

std::vector<Pins> neighbours(const SpacePoint& centre) {
  std::vector<std::pair<double, Pins>> ranked;
  for (const auto& [choice, chosen] : centre.decisions) {
    const double top = std::ranges::max(choice.weights);
    for (size_t i = 0; i < choice.options.size(); ++i) {
      const size_t distance = std::max(i, chosen) - std::min(i, chosen);
      if (distance == 0 || distance > kFarthestNeighbour || choice.weights[i] <= 0) continue;
      ranked.emplace_back(std::sqrt(choice.weights[i] / top) / static_cast<double>(distance),
                          centre.pins);
      ranked.back().second[choice.label] = choice.options[i];
    }
  }
  std::ranges::stable_sort(ranked, std::greater<>(), &std::pair<double, Pins>::first);
  return mapped(ranked, [](const auto& entry) { return entry.second; });
}

}  // namespace tw
