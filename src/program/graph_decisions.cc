#include "program/graph_decisions.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "support/hash.h"
#include "support/lists.h"

namespace tw::program {

GraphDecisions::GraphDecisions(GraphPins pins, std::string_view model)
    : pins_(std::move(pins)), model_(hash_text(model)) {}

int64_t GraphDecisions::decide(GraphChoice kind, std::string_view place,
                               std::vector<int64_t> options, std::set<std::string> ops) {
  if (options.size() == 1) return options[0];
  constexpr std::array kNames = {"blocks", "join", "layout"};
  std::string label = fmt::format("{} {:016x}", kNames.at(static_cast<size_t>(kind)),
                                  hash_combine(model_, hash_text(place)));
  const auto [position, is_new] = positions_.emplace(label, made_.size());
  if (is_new) {
    const auto pin = pins_.find(label);
    const int64_t value =
        pin != pins_.end() && contains(options, pin->second) ? pin->second : options[0];
    made_.push_back({kind, std::move(label), std::move(options), value});
  }
  GraphDecision& decision = made_[position->second];
  decision.ops.merge(ops);
  return decision.value;
}

}  // namespace tw::program
