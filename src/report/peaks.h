// A machine's peak rates, measured with kernels that the compiler makes.
#pragma once

#include <string>

#include "api/machine.h"
#include "report/work.h"

namespace tw::report {

/// All are for one second.
struct Peaks {
  double flops = 0;   ///< In `f32`, without matrix instructions.
  double memory = 0;  ///< Bytes that are read.
  double cache = 0;   ///< The same from the second level, of all cores. 0 for a GPU.
};

/// It takes about a second. Throws an `Error` if the machine cannot compile or run a kernel.
Peaks measure_peaks(const Machine& machine);

/// The least time in which the machine could do some work: a roofline.
struct Roof {
  double arithmetic_seconds = 0;
  double memory_seconds = 0;  ///< At the rate at which it reads that many bytes again and again.
};

/// Each rate is measured for a fraction of `seconds`. It throws as `measure_peaks` does.
Roof measure_roof(const Machine& machine, const Work& work, double seconds);

std::string describe(const Peaks& peaks);

}  // namespace tw::report
