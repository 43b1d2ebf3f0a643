#include "api/settings.h"

#include <algorithm>
#include <cmath>

#include "codegen/host.h"
#include "support/error.h"
#include "support/lists.h"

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
  const std::vector<Machine> machines = machines_of(options, presets, threads);
  const Arithmetic arithmetic =
      arithmetic_of(options.strict, options.approximate, presets.arithmetic);
  const Database database(options.db, options.warn ? options.warn : print_warning);
  std::vector<Settings> all = mapped(machines, [&](const Machine& machine) {
    Settings settings = {machine, arithmetic, database, {}, threads > 0};
    take_stored_rates(settings);
    return settings;
  });
  // If none runs here, the plainest says best what is lacking.
  const auto own = std::find_if(all.begin(), all.end() - 1, [](const Settings& one) {
    return obstacle_to(one.machine.target).empty();
  });
  Settings settings = std::move(*own);
  all.erase(own);
  settings.others = std::move(all);
  return settings;
}

bool wants_tuning(const CompileOptions& options) {
  if (!std::isfinite(options.tune) || options.tune < 0) {
    fail("the tuning budget must be 0 or more seconds, not {}", options.tune);
  }
  if (!options.trials) return options.tune > 0;
  if (*options.trials < 0) fail("the number of trials must be 0 or more, not {}", *options.trials);
  return *options.trials > 0;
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
