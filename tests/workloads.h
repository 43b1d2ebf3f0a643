// The benchmark's kernels, for tests of what the compiler makes of them.
#pragma once

#include <set>
#include <string>

#include "front/lang/source.h"
#include "schedule/schedule.h"
#include "support/files.h"

namespace tw::test {

/// In plain loops, for two threads of an AVX2 machine unless `target` says otherwise.
inline Schedule workload(const std::string& name, const SizeValues& sizes,
                         const std::set<std::string>& constants = {},
                         const Target& target = {.threads = 2},
                         Arithmetic arithmetic = Arithmetic::standard) {
  const auto source = KernelSource::parse(read_file(TW_SOURCE_DIR "/workloads/" + name + ".tw"));
  return {source.instance(sizes, constants), target, 0, arithmetic};
}

}  // namespace tw::test
