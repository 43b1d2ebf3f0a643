#include "api/ports.h"

#include <array>
#include <set>

#include "api/find_named.h"
#include "program/flow.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw {
namespace {

constexpr size_t kMostNamesShown = 12;

/// How exporters name an input of a state and its output. The star is any text.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kUsualNames = {{
    {"past_key_values*", "present*"},
    {"past*", "present*"},
    {"*_in", "*_out"},
    {"*.in", "*.out"},
    {"in_*", "out_*"},
    {"*", "*_out"},
    {"*", "new_*"},
    {"*", "next_*"},
    {"*", "updated_*"},
    {"*", "present_*"},
    {"*", "*_new"},
    {"*", "*_next"},
    {"*0", "*n"},
    {"*0", "*_n"},
    {"*", "*N"},
    {"*", "*n"},
}};

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  return mapped(ports, [](const Port& port) { return port.name; });
}

std::optional<std::string> renamed(std::string_view name, std::string_view from, std::string to) {
  const std::string_view before = from.substr(0, from.find('*'));
  const std::string_view after = from.substr(from.find('*') + 1);
  if (name.size() < before.size() + after.size() || !name.starts_with(before) ||
      !name.ends_with(after)) {
    return std::nullopt;
  }
  return to.replace(to.find('*'), 1,
                    name.substr(before.size(), name.size() - before.size() - after.size()));
}

program::StatePairs with_usual_pairs(const Interface& interface, program::StatePairs pairs) {
  const std::vector<std::string> outputs = names_of(interface.outputs);
  std::set<std::string> unpaired(outputs.begin(), outputs.end());
  for (const auto& [input, output] : pairs) unpaired.erase(output);
  for (const auto& [from, to] : kUsualNames) {
    for (const Port& input : interface.inputs) {
      // The keys of an encoder come from another model.
      if (input.name.find(".encoder.") != std::string::npos) continue;
      const std::optional<std::string> output = renamed(input.name, from, std::string(to));
      if (output && !pairs.contains(input.name) && unpaired.erase(*output) > 0)
        pairs[input.name] = *output;
    }
  }
  if (unpaired.empty()) {
    const auto named = mapped(
        pairs, [](const auto& pair) { return fmt::format("{} with {}", pair.first, pair.second); });
    fail("by their names, all outputs of '{}' would be state ({}); name the pairs", interface.name,
         abridged(named, kMostNamesShown));
  }
  if (!pairs.empty()) return pairs;
  const auto tried = mapped(kUsualNames, [](const auto& names) {
    return fmt::format("{} with {}", names.first, names.second);
  });
  fail("found no state in '{}', whose inputs are {} and outputs {}; tried {}; name the pairs",
       interface.name, abridged(names_of(interface.inputs), kMostNamesShown),
       abridged(outputs, kMostNamesShown), joined(tried));
}

}  // namespace

Ports::Ports(const Interface& interface, const CompileOptions& options)
    : pairs_(options.state), parts_(options.outputs) {
  if (interface.is_kernel && (options.finds_state || has_state() || !parts_.empty())) {
    fail("the options 'state' and 'outputs' are for models, but '{}' is a kernel", interface.name);
  }
  if (options.finds_state) pairs_ = with_usual_pairs(interface, pairs_);
  const auto port = [&](const std::vector<Port>& ports, const char* role, const std::string& name) {
    return ports[find_named(interface.name, role, name, ports, &Port::name, kMostNamesShown)];
  };
  for (const auto& [name, slices] : parts_) port(interface.outputs, "output", name);
  std::set<std::string> paired;
  for (const auto& [input, output] : pairs_) {
    const ParamRole role = port(interface.inputs, "input", input).role;
    port(interface.outputs, "output", output);
    if (options.constants.contains(input)) fail("'{}' is both a constant and a state", input);
    if (role == ParamRole::inout) fail("'{}' is written in place, so it cannot be a state", input);
    if (!paired.insert(output).second) fail("the output '{}' feeds two inputs", output);
    if (options.outputs.contains(output))
      fail("the output '{}' is kept in the state, so a call cannot give it", output);
    if (!options.outputs.empty()) parts_[output] = {};
  }
}

Interface Ports::apply(Interface interface) const {
  std::erase_if(interface.outputs, [&](const Port& output) {
    return (!parts_.empty() && !parts_.contains(output.name)) ||
           any_of(pairs_, [&](const auto& pair) { return pair.second == output.name; });
  });
  return interface;
}

program::Program Ports::apply(program::Program program) const {
  if (!parts_.empty()) program = program::with_output_parts(std::move(program), parts_);
  program = program::without_unused_flow(std::move(program));
  return has_state() ? program::hold_state(program, pairs_) : std::move(program);
}

}  // namespace tw
