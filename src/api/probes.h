// Measuring a machine, with kernels that the compiler makes for it. Each function throws an `Error`
// if the machine cannot compile or run one.
#pragma once

#include <cstdint>

#include "api/machine.h"
#include "store/database.h"

namespace tw {

// Both are for one second, at best. `seconds` is how long each kernel is timed.

/// Operations in `f32`, without matrix instructions.
double peak_flops(const Machine& machine, double seconds);
/// Bytes, where a call reads that many again and again.
double bandwidth(const Machine& machine, int64_t bytes, double seconds);

/// So many bytes that no cache helps.
int64_t memory_bytes(const Target& target);

/// Of the processor that this runs on. It takes about a second.
Rates fit_rates(const Machine& machine);

/// Whether its threads get nearly all the time that they ask for.
bool has_cores_to_itself(const Machine& machine);

/// The rates that a search of that many seconds is to use. If it can spare the time, and the
/// database has none for this processor, they are fitted, and stored if the machine was quiet.
Rates rates_for_search(const Machine& machine, const Database& database, double seconds,
                       bool (*is_quiet)(const Machine&) = has_cores_to_itself);

/// The built-in figure, moved towards the measured one in whole steps. Timings vary, and a default
/// schedule should not change with them.
double fitted(double built_in, double measured);

}  // namespace tw
