#include "tune/check/stored_schedule.h"

#include <limits>

#include "schedule/intrinsics.h"
#include "support/lists.h"
#include "tune/local_measurer.h"

namespace tw {

bool names_foreign_intrinsic(const Trace& trace) {
  return any_of(trace.steps, [](const TraceStep& step) {
    if (step.primitive != "tensorize" || step.operands.empty()) return false;
    const auto* name = step.operands.back().as<std::string>();
    return name != nullptr && find_intrinsic(*name) == nullptr;
  });
}

Schedule replay_entry(const Entry& entry, const Target& target) {
  const KernelSpec spec = spec_of(entry.key, target);
  const Parts parts(spec);
  return replayed(parts.plain(part_of(parts, entry.key)), entry.record.trace);
}

std::optional<Fault> check_entry(const Entry& entry, const Target& target,
                                 const TuneOptions& options) {
  const Task task = make_task(entry.key, target, options.tensors);
  const Submission suspect{kDefaultId + 1, replayed(task.plain, entry.record.trace)};
  // The default is there to be compared with. As it may not win, the other leads and so is checked.
  const Submission fallback{kDefaultId, default_schedule(task.plain, options.warn),
                            /*eligible=*/false};
  std::optional<Fault> latest;
  const auto note = [&](const Measurement& measurement) {
    if (measurement.fault) latest = measurement.fault;
  };
  LocalMeasurer measurer(task, options, {note, [](const Leader&) {}, [] {}});
  measurer.open(fallback);
  measurer.submit({fallback, suspect}, std::numeric_limits<double>::infinity());
  if (task.points.size() > 1 && measurer.seconds_of(suspect.id)) measurer.check_across_range();
  return measurer.seconds_of(suspect.id) ? std::nullopt : latest;
}

}  // namespace tw
