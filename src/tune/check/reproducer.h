// What it takes to see a bad candidate's fault again.
#pragma once

#include <filesystem>

#include "tune/fault.h"
#include "tune/tune.h"

namespace tw {

/// Writes a folder under `options.reproducers`, and returns it. It holds the kernel, the schedule,
/// the tensors that the user gave, and a note with the fault and the command that repeats it.
/// Throws if it cannot be written.
std::filesystem::path save_reproducer(const TuneOptions& options, const Trace& trace,
                                      const Fault& fault);

}  // namespace tw
