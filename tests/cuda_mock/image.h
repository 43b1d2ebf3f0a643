#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace mock {

/// What the mock's NVRTC gives in place of a cubin: this, and then a shared library for the host.
struct ImageHeader {
  static constexpr uint32_t kMagic = 0x4b434f4d;

  uint32_t magic = kMagic;
  uint32_t capability = 0;
  uint64_t bytes = 0;
};

/// Its PTX is the real one, and then this, and the text that it came from.
constexpr std::string_view kTextMark = "\n// The mock compiles:\n";

/// Empty if it fails, which the compiler has explained.
std::string compile_for_host(const std::string& text, uint32_t capability);

}  // namespace mock
