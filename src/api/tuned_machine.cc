#include "api/tuned_machine.h"

#include "plan/routine_schedules.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw {
namespace {

/// Whether nothing for that target can have been tuned or checked here.
bool is_out_of_reach(const Target& target) {
  const std::optional<Machine> here = machine_with_identity(identity(target), target.threads);
  return !here || !here->obstacle.empty();
}

Settings settings_for(Settings settings, const Target& target) {
  // The name's own threads are those that were given, or else all that are available here.
  settings.machine.most_threads = settings.machine.target.threads;
  settings.machine.target = target;
  settings.database = settings.database.from_afar(/*takes_unchecked=*/is_out_of_reach(target));
  take_stored_rates(settings);
  return settings;
}

/// Of schedules and graph decisions. This computer's own for another number of threads say nothing
/// of the named machine.
size_t count_stored(const Compilation& named, Settings settings, const Binding& binding,
                    const Target& target) {
  const bool has_own_threads = settings.machine.target.threads == target.threads;
  settings.database = settings.database.without_warnings();
  const Compilation compilation = named.under(settings_for(settings, target));
  size_t count = 0;
  const Blueprint blueprint = compilation.blueprint(binding);
  if (has_own_threads || is_out_of_reach(target)) {
    for (const program::GraphDecision& decision : blueprint.decisions)
      count += blueprint.pins.count(decision.label);
  }
  for (const KernelSpec& kernel : blueprint.kernels) {
    for (const auto& record : find_records(Parts(kernel), compilation.settings().database, {}))
      count += record && (has_own_threads || record->imported) ? 1 : 0;
  }
  return count;
}

std::optional<Binding> binding_to_export(const Compilation& compilation) try {
  return compilation.binding("exporting");
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

Settings for_tuned_machine(const Compilation& compilation, const Settings& settings) {
  const Target& named = settings.machine.target;
  if (!settings.machine.is_named) return settings;
  std::vector<Target> kin;
  for (const auto& [text, threads] : settings.database.machines_like(named)) {
    if (auto target = with_identity(named, text, threads)) kin.push_back(*std::move(target));
  }
  const auto differs = [&](const Target& target) {
    return identity(target) != identity(named) || target.threads != named.threads;
  };
  const auto binding = any_of(kin, differs) ? binding_to_export(compilation) : std::nullopt;
  if (!binding) kin.clear();
  std::ranges::stable_sort(kin, {}, differs);  // The name's own description wins a tie.

  Target best = named;
  size_t most = 0;
  std::optional<int> other_threads;
  for (const Target& target : kin) {
    const size_t count = count_stored(compilation, settings, *binding, target);
    if (count <= most) continue;
    if (settings.has_given_threads && target.threads != named.threads) {
      other_threads = target.threads;
    } else {
      best = target;
      most = count;
    }
  }
  if (most == 0 && other_threads) {
    settings.database.warn(fmt::format(
        "the schedules of '{}' that were imported for '{}' are for {}, so a compile for {} does "
        "not use them",
        compilation.interface().name, named.cpu, counted(*other_threads, "thread"), named.threads));
  }
  return settings_for(settings, best);
}

}  // namespace tw
