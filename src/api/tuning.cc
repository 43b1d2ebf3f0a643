#include "api/tuning.h"

#include <deque>
#include <random>
#include <utility>

#include "api/probes.h"
#include "api/progress_line.h"
#include "ir/intrinsic.h"
#include "runtime/device.h"
#include "runtime/process.h"
#include "support/lists.h"
#include "tune/queue.h"

namespace tw {
namespace {

std::vector<std::string> intrinsics_of(const Build& build) {
  std::vector<std::string> names;
  for (size_t kernel = 0; kernel < build.blueprint().kernels.size(); ++kernel) {
    for (const ScheduledVariant& variant : build.schedules(kernel)) {
      for (const std::string& name : intrinsics_in(variant.schedule.func().body))
        add_once(names, name);
    }
  }
  return names;
}

}  // namespace

Tuned tune_compilation(Compilation& compilation, const CompileOptions& options,
                       const std::optional<UserSpace>& user) {
  const Machine& machine = compilation.settings().machine;
  const Database& database = compilation.settings().database;
  machine.require_native("tuned");
  // Even with a cluster, a whole model is timed here.
  if (options.cluster == nullptr || !compilation.interface().is_kernel) machine.require_present();

  ProgressLine line(options.show_progress, compilation.interface().name);
  TuneOptions asked;
  if (options.tune > 0) asked.seconds = options.tune;
  asked.trials = options.trials;
  asked.search.seed = options.seed ? *options.seed : std::random_device()();
  if (user) asked.search.space = user->space;
  if (user && user->first_try) asked.search.warm_start = {*user->first_try};
  asked.worker = {find_worker().string()};
  asked.cluster = options.cluster;
  asked.device = machine.device;
  asked.is_named = machine.is_named;
  std::deque<Tensor> fetched;  // The samples that were on a device.
  for (const auto& [name, tensor] : options.inputs) {
    asked.tensors[name] =
        is_host(tensor.device) ? tensor : fetched.emplace_back(copy_to_host(tensor)).view();
  }
  for (const auto& [name, tensor] : compilation.constants()) asked.tensors[name] = tensor.view();
  asked.progress = [&](const TuneProgress& progress) { line.draw(progress); };
  asked.cancelled = options.interrupted;
  asked.warn = [&](const std::string& message) {
    line.erase();
    database.warn(message);
  };

  const program::Program program = compilation.instantiate(compilation.binding("tuning"));
  compilation.set_rates(rates_for_search(machine, database, options.tune));
  const Replan replan = [&](const program::GraphPins& pins) {
    return compilation.blueprint(program, pins);
  };
  TuneResult found = tune(compilation.blueprint(program), database, asked, replan);
  Tuned tuned{std::make_unique<Build>(compilation, std::move(found.blueprint),
                                      ScheduleChoice{.tuned = std::move(found.tuned),
                                                     .compiled = std::move(found.routines),
                                                     .is_users = user.has_value()}),
              {found.trials, found.seconds, found.default_us, found.best_us, found.rejected},
              found.stored};
  if (found.cancelled) return tuned;
  // A model's routines are compiled by now, and are the quickest way to its schedules.
  if (!tuned.build->blueprint().is_kernel) tuned.build->plan();
  tuned.report.intrinsics = intrinsics_of(*tuned.build);
  return tuned;
}

}  // namespace tw
