#include "codegen/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <vector>

#include "codegen/nvrtc_api.h"
#include "runtime/core/gpu/gpu.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// The major releases whose interface is the one declared.
constexpr int kNewestRelease = 13;
constexpr int kOldestRelease = 11;

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_POINTER(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TW_NVRTC_FUNCTIONS(TW_POINTER)
#undef TW_POINTER
  std::vector<int> capabilities;  ///< That it compiles for, in ascending order.
};

std::mutex mutex;
std::vector<fs::path> added_folders;

/// Null if this machine has no CUDA device.
const tw_gpu_info* present_device() {
  tw_gpu* gpu = nullptr;
  return tw_gpu_open(TW_CUDA, 0, &gpu) == TW_OK ? tw_gpu_describe(gpu) : nullptr;
}

void* open_file(const fs::path& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr || !path.has_parent_path()) return handle;
  // NVRTC opens its built-ins by name, and so misses them in a folder that the loader passes over.
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(path.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so.")) {
      dlopen(entry.path().c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }
  return handle;
}

void* find_library() {
  if (const char* chosen = std::getenv("TILEWRIGHT_NVRTC"); chosen != nullptr && *chosen != '\0') {
    void* handle = open_file(chosen);
    if (handle == nullptr) fail("NVRTC was not found at TILEWRIGHT_NVRTC ({})", dlerror());
    return handle;
  }
  std::vector<fs::path> folders = {""};
  append(folders, added_folders);
  for (const char* toolkit : std::array<const char*, 3>{
           std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"}) {
    if (toolkit != nullptr) folders.push_back(fs::path(toolkit) / "lib64");
  }
  // A driver loads no code from a later major release than its own.
  const tw_gpu_info* device = present_device();
  const auto newest = std::min<int64_t>(
      device != nullptr ? device->driver_version / 1000 : kNewestRelease, kNewestRelease);
  for (int64_t release = newest; release >= kOldestRelease; --release) {
    const std::string file = fmt::format("libnvrtc.so.{}{}", release, release == 11 ? ".2" : "");
    for (const fs::path& folder : folders) {
      if (void* handle = open_file(folder / file)) return handle;
    }
  }
  fail(
      "NVRTC, which compiles CUDA kernels, was not found: install the CUDA toolkit or the Python "
      "package of NVRTC, of release {} or earlier, or set TILEWRIGHT_NVRTC to its path",
      newest);
}

Library open_library() {
  void* handle = find_library();
  Library library;
  const auto bind = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    if (function == nullptr) fail("NVRTC is too old: it lacks {}", name);
  };
#define TW_BIND(name, ...) bind(library.name, #name);
  TW_NVRTC_FUNCTIONS(TW_BIND)
#undef TW_BIND
  int count = 0;
  library.nvrtcGetNumSupportedArchs(&count);
  library.capabilities.resize(count);
  library.nvrtcGetSupportedArchs(library.capabilities.data());
  return library;
}

const Library& nvrtc() {
  static std::optional<Library> library;
  const std::scoped_lock lock(mutex);
  if (!library) library = open_library();
  return *library;
}

/// One run of the compiler.
class Compilation {
 public:
  /// `architecture` is such as "sm_90", or "compute_90" for PTX alone.
  Compilation(const std::string& text, const std::string& architecture) {
    void* program = nullptr;
    check(api_.nvrtcCreateProgram(&program, text.c_str(), "kernel.cu", 0, nullptr, nullptr));
    program_ = {program, [&api = api_](void* made) { api.nvrtcDestroyProgram(&made); }};
    const std::string flag = "--gpu-architecture=" + architecture;
    // The text says where a multiply is fused with an add.
    const std::array<const char*, 3> options = {flag.c_str(), "--std=c++17", "--fmad=false"};
    if (api_.nvrtcCompileProgram(program, options.size(), options.data()) != 0) {
      fail("NVRTC cannot compile the kernel for {}:\n{}", architecture,
           text_of(api_.nvrtcGetProgramLogSize, api_.nvrtcGetProgramLog));
    }
  }

  std::string cubin() const { return bytes_of(api_.nvrtcGetCUBINSize, api_.nvrtcGetCUBIN); }
  std::string ptx() const { return text_of(api_.nvrtcGetPTXSize, api_.nvrtcGetPTX); }

 private:
  using GetSize = int (*)(void*, size_t*);
  using Get = int (*)(void*, char*);

  void check(int result) const {
    if (result != 0) fail("NVRTC failed: {}", api_.nvrtcGetErrorString(result));
  }

  std::string bytes_of(GetSize get_size, Get get) const {
    size_t size = 0;
    check(get_size(program_.get(), &size));
    std::string bytes(size, '\0');
    check(get(program_.get(), bytes.data()));
    return bytes;
  }

  std::string text_of(GetSize get_size, Get get) const {
    std::string text = bytes_of(get_size, get);
    if (text.ends_with('\0')) text.pop_back();
    return text;
  }

  const Library& api_ = nvrtc();
  std::shared_ptr<void> program_;
};

}  // namespace

void add_nvrtc_folder(fs::path folder) {
  const std::scoped_lock lock(mutex);
  added_folders.push_back(std::move(folder));
}

std::string compile_cuda(const std::string& text, int capability) {
  if (const tw_gpu_info* device = present_device()) {
    capability = std::max(capability, static_cast<int>(device->capability));
  }
  if (!contains(nvrtc().capabilities, capability)) return compile_to_ptx(text, capability);
  return Compilation(text, fmt::format("sm_{}", capability)).cubin();
}

fs::path nvrtc_path() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(nvrtc().nvrtcCreateProgram), &library);
  std::error_code ignored;
  return fs::canonical(library.dli_fname, ignored);
}

std::string nvrtc_identity() {
  std::error_code ignored;
  const fs::path file = nvrtc_path();
  const tw_gpu_info* device = present_device();
  return fmt::format("{} {} {} sm_{}", file.string(), fs::file_size(file, ignored),
                     fs::last_write_time(file, ignored).time_since_epoch().count(),
                     device != nullptr ? device->capability : 0);
}

std::string compile_to_ptx(const std::string& text, int capability) {
  const std::vector<int>& known = nvrtc().capabilities;
  const auto later = std::upper_bound(known.begin(), known.end(), capability);
  if (later == known.begin()) {
    fail("this NVRTC no longer compiles for sm_{}; set TILEWRIGHT_NVRTC to an earlier release",
         capability);
  }
  return Compilation(text, fmt::format("compute_{}", later[-1])).ptx();
}

}  // namespace tw
