#include "support/worker_path.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

#include "support/error.h"

namespace tw {

namespace fs = std::filesystem;

fs::path own_folder() noexcept {
  static const char marker = 0;
  Dl_info info{};
  void* entry = nullptr;
  const bool found = dladdr1(&marker, &info, &entry, RTLD_DL_LINKMAP) != 0;
  const char* name = found ? static_cast<const link_map*>(entry)->l_name : "";
  // The loader has no name for the executable.
  std::error_code ignored;
  return fs::canonical(*name != '\0' ? name : "/proc/self/exe", ignored).parent_path();
}

fs::path find_worker() {
  const char* chosen = std::getenv("TILEWRIGHT_WORKER");
  if (chosen != nullptr && *chosen != '\0') return chosen;

  const fs::path folder = own_folder();
  // It is installed beside us. In a build tree it is in bin/, with the tests one folder from the
  // root and the Python package two.
  for (const char* place : {".", "bin", "../bin", "../../bin"}) {
    const fs::path path = folder / place / "tilewright-worker";
    std::error_code ignored;
    if (!folder.empty() && fs::is_regular_file(path, ignored)) return path.lexically_normal();
  }
  fail(
      "tuning and exporting need the program 'tilewright-worker', which is not in {}; "
      "put it there, or set TILEWRIGHT_WORKER to its path",
      folder.string());
}

}  // namespace tw
