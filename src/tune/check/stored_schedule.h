// A record of the tuning database, taken on its own: its key says what it is a schedule of.
#pragma once

#include <optional>

#include "plan/routine.h"
#include "tune/fault.h"
#include "tune/options.h"

namespace tw {

/// Whether it uses an intrinsic that only some other program has registered.
bool names_foreign_intrinsic(const Trace& trace);

// Each throws an `Error` if the key is none that this release would make for `target`, or if the
// schedule does not apply to its kernel.

Schedule replay_entry(const Entry& entry, const Target& target);
/// Runs it on this machine, through the checks of a search. It passes over those of
/// `options.tensors` that the kernel does not take. Throws `NotTunable` if no inputs suit it.
std::optional<Fault> check_entry(const Entry& entry, const Target& target,
                                 const TuneOptions& options);

}  // namespace tw
