#include "api/settings.h"

#include "support/error.h"

namespace tw {
namespace {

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
  if (!target.gpu) target.rates = settings.database.rates(target).value_or(built_in_rates(target));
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
