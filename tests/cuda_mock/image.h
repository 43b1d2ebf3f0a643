#pragma once

#include <cstdint>

namespace mock {

/// What the mock's NVRTC gives in place of a cubin: this, and then a shared library for the host.
struct ImageHeader {
  static constexpr uint32_t kMagic = 0x4b434f4d;

  uint32_t magic = kMagic;
  uint32_t capability = 0;
  uint64_t bytes = 0;
};

}  // namespace mock
