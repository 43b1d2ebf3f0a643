#include "api/tuning.h"

#include <cmath>
#include <deque>
#include <random>

#include "api/progress_line.h"
#include "api/worker_path.h"
#include "ir/intrinsic.h"
#include "tune/tune.h"

namespace tw {
namespace {

constexpr size_t kWarmStarts = 4;

}  // namespace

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
  if (job.machine.interpreted) fail("the target 'interp' cannot be tuned; use 'cpu'");
  job.machine.require_present();
  const SizeValues sizes = job.all_sizes("tuning");
  const Schedule plain = job.plain(sizes);
  const RecordKey key = job.key(sizes);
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
  } else {
    search.search.warm_start = job.database.nearest(key, kWarmStarts);
    if (const auto record = job.database.find(key)) search.stored = record->trace;
  }

  const TuneResult result = tune(plain, search);
  line.erase();
  Tuned tuned{plain,
              {result.trials, result.seconds, result.default_us, result.best_us, result.rejected}};
  tuned.schedule.replay(result.best);
  tuned.report.intrinsics = intrinsics_in(tuned.schedule.func().body);
  // A user's space may hold nothing as fast as the default, and must not slow later compiles.
  if (result.best_us == 0 || (user && result.best_us >= result.default_us)) return tuned;
  // An interrupted search may not have raced the stored schedule to the end.
  const auto rival = result.cancelled ? std::nullopt : search.stored;
  tuned.stored = job.database.store(
      key, {result.best, result.best_us, result.default_us, result.trials, result.seconds}, rival);
  return tuned;
}

}  // namespace tw
