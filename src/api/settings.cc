#include "api/settings.h"

#include <algorithm>

#include "support/error.h"

namespace tw {
namespace {

std::vector<Machine> machines_of(const CompileOptions& options, const Presets& presets,
                                 int threads) {
  // The interpreter takes a schedule as it was made, even for a GPU.
  if (options.target == "interp") return {{find_machine(presets.target, threads).target, true}};
  return find_machines(options.target.empty() ? presets.target : options.target, threads);
}

}  // namespace

void take_stored_rates(Settings& settings) {
  Target& target = settings.machine.target;
  if (!target.gpu) target.rates = settings.database.rates(target).value_or(built_in_rates(target));
}

Settings resolve_settings(const CompileOptions& options, const Presets& presets) {
  const int threads = options.threads == 0 ? presets.threads : options.threads;
  std::vector<Machine> others = machines_of(options, presets, threads);
  // If none runs here, the plainest says best what is lacking.
  const auto own = std::find_if(others.begin(), others.end() - 1,
                                [](const Machine& machine) { return machine.obstacle.empty(); });
  Machine machine = std::move(*own);
  others.erase(own);
  Settings settings = {std::move(machine),
                       arithmetic_of(options.strict, options.approximate, presets.arithmetic),
                       {options.db, options.warn ? options.warn : print_warning},
                       std::move(others),
                       threads > 0};
  take_stored_rates(settings);
  return settings;
}

Arithmetic arithmetic_of(bool strict, bool approximate, Arithmetic preset) {
  strict |= preset == Arithmetic::strict;
  approximate |= preset == Arithmetic::approximate;
  if (strict && approximate) fail("strict and approximate exclude each other; give one or neither");
  if (strict) return Arithmetic::strict;
  return approximate ? Arithmetic::approximate : Arithmetic::standard;
}

void print_warning(const std::string& message) { fmt::print(stderr, "warning: {}\n", message); }

}  // namespace tw
