#pragma once

#include <filesystem>
#include <string>

namespace tw::testing {

/// The worker of the build tree that this test is in.
inline std::string worker_path() {
  const auto tests = std::filesystem::canonical("/proc/self/exe").parent_path();
  return tests.parent_path() / "bin" / "tilewright-worker";
}

}  // namespace tw::testing
