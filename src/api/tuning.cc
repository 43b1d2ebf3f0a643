#include "api/tuning.h"

#include <cmath>
#include <deque>
#include <random>

#include "api/progress_line.h"
#include "artifact/worker_path.h"
#include "ir/intrinsic.h"
#include "support/lists.h"

namespace tw {
bool wants_tuning(const CompileOptions& options) {
  if (!std::isfinite(options.tune) || options.tune < 0) {
    fail("the tuning budget must be 0 or more seconds, not {}", options.tune);
  }
  if (!options.trials) return options.tune > 0;
  if (*options.trials < 0) fail("the number of trials must be 0 or more, not {}", *options.trials);
  return *options.trials > 0;
}

Tuned tune_job(const Job& job, const CompileOptions& options,
               const std::optional<UserSpace>& user) {
  job.machine.require_native("tuned");
  job.machine.require_present();
  const SizeValues sizes = job.all_sizes("tuning");
  const KernelSpec spec = job.spec(sizes);
  ProgressLine line(options.show_progress, job.signature.name());

  TuneOptions search;
  if (options.tune > 0) search.seconds = options.tune;
  search.trials = options.trials;
  search.search.seed = options.seed ? *options.seed : std::random_device()();
  search.worker = {find_worker().string()};
  search.device = job.machine.device;
  std::deque<Tensor> fetched;
  for (const auto& [name, tensor] : options.inputs) {
    search.tensors[name] =
        is_host(tensor.device) ? tensor : fetched.emplace_back(copy_to_host(tensor)).view();
  }
  for (const auto& [name, tensor] : job.constants) search.tensors[name] = tensor.view();
  search.progress = [&](const TuneProgress& progress) { line.draw(progress); };
  search.cancelled = options.interrupted;
  search.warn = [&](const std::string& message) {
    line.erase();
    job.warn(message);
  };
  if (user) {
    search.search.space = user->space;
    if (user->first_try) search.search.warm_start = {*user->first_try};
  }

  Tuned tuned{{tune_routine(spec, job.database, search)}};
  line.erase();
  const RoutineTuning& found = tuned.choice.tuning;
  tuned.report = {found.trials, found.seconds, found.default_us, found.best_us, found.rejected};
  for (const ScheduledVariant& variant : chosen_schedules(job, sizes, tuned.choice)) {
    for (const std::string& name : intrinsics_in(variant.schedule.func().body)) {
      add_once(tuned.report.intrinsics, name);
    }
  }
  tuned.stored = store_tuning(spec, job.database, found);
  return tuned;
}

}  // namespace tw
