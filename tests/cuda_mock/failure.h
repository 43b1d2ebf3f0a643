#pragma once

// The mock exports what these declare.
#pragma GCC visibility push(default)
#include <cuda.h>
#include <nvrtc.h>
#pragma GCC visibility pop

#include <string>

namespace mock {

/// A broken rule, and the result that the driver's manual gives for it.
struct Failure {
  CUresult result;
  std::string reason;
};

inline void require(bool holds, CUresult otherwise, const char* reason) {
  if (!holds) throw Failure{otherwise, reason};
}

}  // namespace mock
