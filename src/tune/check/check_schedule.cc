#include "tune/check/check_schedule.h"

#include <limits>

#include "tune/local_lab.h"

namespace tw {

std::optional<Fault> check_schedule(const Schedule& plain, const Schedule& schedule,
                                    const TuneOptions& options) {
  std::optional<Fault> latest;
  const auto note = [&](const Verdict& verdict) {
    if (verdict.fault) latest = verdict.fault;
  };
  LocalLab lab(plain, options, {note, [](const Standing&) {}, [] {}});
  // The default is there to be compared with. As it may not win, the other leads and so is checked.
  const Submission fallback{kDefaultTicket, default_schedule(plain, options.warn),
                            /*eligible=*/false};
  const Submission suspect{kDefaultTicket + 1, schedule};
  lab.open(fallback);
  lab.submit({fallback, suspect}, std::numeric_limits<double>::infinity());
  if (options.probes.size() > 1 && lab.seconds_of(suspect.ticket)) lab.check_across_range();
  return lab.seconds_of(suspect.ticket) ? std::nullopt : latest;
}

}  // namespace tw
