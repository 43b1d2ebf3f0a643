#include "api/machine.h"

#include "codegen/host.h"
#include "support/error.h"

namespace tw {

Machine find_machine(const std::string& name, int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    fail("the number of threads must be from 1 to {}, not {}", kMaxThreads, threads);
  }
  if (name == "cpu" || name == "interp") return {host_target(threads), name == "interp"};
  const std::string family = name.substr(0, name.find(':'));
  if (family == "cpu" || family == "opencl" || family == "cuda") {
    fail("the target '{}' is not supported yet; use 'cpu' or 'interp'", name);
  }
  fail("there is no target named '{}'; use 'cpu' or 'interp'", name);
}

}  // namespace tw
