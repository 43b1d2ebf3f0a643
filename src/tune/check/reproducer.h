// What it takes to see a bad candidate's fault again.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tune/fault.h"
#include "tune/task.h"

namespace tw {

/// Writes a folder under `task.reproducers`, and returns it. It holds the kernel, the schedule,
/// the tensors that the user gave, and a note with the fault and the command that repeats it.
/// Throws if it cannot be written.
std::filesystem::path save_reproducer(const Task& task,
                                      const std::map<std::string, TensorView>& tensors,
                                      const Trace& trace, const Fault& fault);

}  // namespace tw
