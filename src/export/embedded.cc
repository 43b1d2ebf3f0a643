#include "export/embedded.h"

#include "support/error.h"

// "cmake/Export.cmake" defines these, and each one's end.
#define TW_EMBEDDED(name) \
  extern "C" __attribute__((visibility("hidden"))) const char tw_##name[], tw_##name##_end[];
TW_EMBEDDED(api_h)
TW_EMBEDDED(entries_h)
TW_EMBEDDED(call_entries_h)
TW_EMBEDDED(state_entries_h)
#define TW_EMBEDDED_FOR(architecture)    \
  TW_EMBEDDED(architecture##_runtime)    \
  TW_EMBEDDED(architecture##_libc)       \
  TW_EMBEDDED(architecture##_libpthread) \
  TW_EMBEDDED(architecture##_libdl)      \
  TW_EMBEDDED(architecture##_libm)
TW_EMBEDDED_FOR(x86_64)
TW_EMBEDDED_FOR(aarch64)
#undef TW_EMBEDDED_FOR
#undef TW_EMBEDDED

#define TW_BYTES(name) std::string_view(tw_##name, tw_##name##_end)
#define TW_RUNTIME(name)                                                              \
  EmbeddedRuntime {                                                                   \
    TW_BYTES(name##_runtime),                                                         \
        {TW_BYTES(name##_libc), TW_BYTES(name##_libpthread), TW_BYTES(name##_libdl)}, \
        TW_BYTES(name##_libm)                                                         \
  }

namespace tw {

EmbeddedRuntime embedded_runtime(Architecture architecture) {
  const bool is_x86 = architecture == Architecture::x86_64;
  const EmbeddedRuntime runtime = is_x86 ? TW_RUNTIME(x86_64) : TW_RUNTIME(aarch64);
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
