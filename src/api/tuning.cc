#include "api/tuning.h"

#include <cmath>
#include <random>

#include "ir/intrinsic.h"
#include "support/lists.h"
#include "support/worker_path.h"

namespace tw {

bool wants_tuning(const CompileOptions& options) {
  if (!std::isfinite(options.tune) || options.tune < 0) {
    fail("the tuning budget must be 0 or more seconds, not {}", options.tune);
  }
  if (!options.trials) return options.tune > 0;
  if (*options.trials < 0) fail("the number of trials must be 0 or more, not {}", *options.trials);
  return *options.trials > 0;
}

SearchSetup::SearchSetup(const BasicJob& job, const CompileOptions& options)
    : line_(options.show_progress, job.signature.name()) {
  job.machine.require_native("tuned");
  if (options.cluster == nullptr) job.machine.require_present();
  if (options.tune > 0) options_.seconds = options.tune;
  options_.trials = options.trials;
  options_.search.seed = options.seed ? *options.seed : std::random_device()();
  options_.worker = {find_worker().string()};
  options_.cluster = options.cluster;
  options_.device = job.machine.device;
  for (const auto& [name, tensor] : options.inputs) {
    options_.tensors[name] =
        is_host(tensor.device) ? tensor : fetched_.emplace_back(copy_to_host(tensor)).view();
  }
  for (const auto& [name, tensor] : job.constants) options_.tensors[name] = tensor.view();
  options_.progress = [this](const TuneProgress& progress) { line_.draw(progress); };
  options_.cancelled = options.interrupted;
  options_.warn = [this, &job](const std::string& message) {
    line_.erase();
    job.warn(message);
  };
}

void note_intrinsics(const std::vector<ScheduledVariant>& variants, Tuning& report) {
  for (const ScheduledVariant& variant : variants) {
    for (const std::string& name : intrinsics_in(variant.schedule.func().body)) {
      add_once(report.intrinsics, name);
    }
  }
}

Tuned tune_job(const Job& job, const CompileOptions& options,
               const std::optional<UserSpace>& user) {
  SearchSetup setup(job, options);
  const SizeValues sizes = job.all_sizes("tuning");
  const KernelSpec spec = job.spec(sizes);
  if (user) {
    SearchOptions& search = setup.options().search;
    search.space = user->space;
    if (user->first_try) search.warm_start = {*user->first_try};
  }
  Tuned tuned{{tune_routine(spec, job.database, setup.options(), Checkpoints::stored)}};
  const RoutineTuning& found = tuned.choice.tuning;
  tuned.stored = store_tuning(spec, job.database, found);
  tuned.report = {found.trials, found.seconds, found.default_us, found.best_us, found.rejected};
  note_intrinsics(chosen_schedules(job, sizes, tuned.choice), tuned.report);
  return tuned;
}

}  // namespace tw
