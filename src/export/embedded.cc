#include "export/embedded.h"

#include "support/error.h"

// "cmake/Export.cmake" defines these, and each one's end.
#define TW_EMBEDDED(name) \
  extern "C" __attribute__((visibility("hidden"))) const char tw_##name[], tw_##name##_end[];
TW_EMBEDDED(api_h)
TW_EMBEDDED(entries_h)
TW_EMBEDDED(call_entries_h)
TW_EMBEDDED(state_entries_h)
TW_EMBEDDED(x86_64_runtime)
TW_EMBEDDED(x86_64_libc)
TW_EMBEDDED(x86_64_libm)
TW_EMBEDDED(aarch64_runtime)
TW_EMBEDDED(aarch64_libc)
TW_EMBEDDED(aarch64_libm)
#undef TW_EMBEDDED

#define TW_BYTES(name) std::string_view(tw_##name, tw_##name##_end)

namespace tw {

EmbeddedRuntime embedded_runtime(Architecture architecture) {
  const bool is_x86 = architecture == Architecture::x86_64;
  const EmbeddedRuntime runtime =
      is_x86
          ? EmbeddedRuntime{TW_BYTES(x86_64_runtime), TW_BYTES(x86_64_libc), TW_BYTES(x86_64_libm)}
          : EmbeddedRuntime{TW_BYTES(aarch64_runtime), TW_BYTES(aarch64_libc),
                            TW_BYTES(aarch64_libm)};
  if (runtime.object.empty()) {
    fail(
        "this build of Tilewright cannot export for {0}: install {0}-linux-gnu-gcc, and build "
        "Tilewright afresh",
        is_x86 ? "x86_64" : "aarch64");
  }
  return runtime;
}

std::string_view api_header() { return TW_BYTES(api_h); }
std::string_view entries_header() { return TW_BYTES(entries_h); }
std::string_view call_entries_header() { return TW_BYTES(call_entries_h); }
std::string_view state_entries_header() { return TW_BYTES(state_entries_h); }

}  // namespace tw
