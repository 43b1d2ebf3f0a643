#include "api/settings.h"

#include "api/probes.h"
#include "codegen/host.h"
#include "support/error.h"

namespace tw {
namespace {

/// A search with this budget can spare the time to fit the hardware model.
constexpr double kLeastFittingBudget = 20;

Machine machine_of(const CompileOptions& options, const Presets& presets) {
  const int threads = options.threads == 0 ? presets.threads : options.threads;
  // The interpreter takes a schedule as it was made, even for a GPU.
  if (options.target == "interp") return {find_machine(presets.target, threads).target, true};
  return find_machine(options.target.empty() ? presets.target : options.target, threads);
}

}  // namespace

Settings resolve_settings(const CompileOptions& options, const Presets& presets) {
  Settings settings = {machine_of(options, presets),
                       arithmetic_of(options.strict, options.approximate, presets.arithmetic),
                       {options.db, options.warn ? options.warn : print_warning}};
  Target& target = settings.machine.target;
  if (target.gpu) return settings;
  if (const std::optional<Rates> stored = settings.database.rates(target)) {
    target.rates = *stored;
  } else if (options.tune >= kLeastFittingBudget && !settings.machine.interpreted &&
             identity(target) == identity(host_target()) &&
             target.threads <= host_target().threads) {
    // Rates that are not stored would give this search another default than later compiles have.
    Target fit = target;
    fit.rates = fit_rates(settings.machine);
    if (settings.database.store_rates(fit)) target = fit;
  }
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
