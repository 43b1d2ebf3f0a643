#include "target/target.h"

#include <fmt/core.h>

namespace tw {

std::string identity(const Target& target) {
  return fmt::format("cpu:{} {}x{}B L1={}K L2={}K", target.cpu, target.vector_registers,
                     target.vector_bytes, target.l1_bytes >> 10, target.l2_bytes >> 10);
}

}  // namespace tw
