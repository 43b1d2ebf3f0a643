#include "codegen/nvrtc.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "codegen/gpu/ptx.h"
#include "codegen/nvrtc_api.h"
#include "runtime/core/gpu/gpu.h"
#include "runtime/core/os.h"
#include "runtime/process.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// The major releases whose interface is the one declared.
constexpr int kNewestRelease = 13;
constexpr int kOldestRelease = 11;
/// The newest has dropped the architectures before this one.
constexpr int kOldestOfNewestRelease = 75;

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TW_POINTER(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TW_NVRTC_FUNCTIONS(TW_POINTER)
#undef TW_POINTER
  std::vector<int> capabilities;  ///< That it compiles for, in ascending order.
};

std::mutex mutex;
std::vector<fs::path> added_sites;

std::vector<const tw_gpu_info*> present_devices() {
  std::vector<const tw_gpu_info*> devices;
  tw_gpu* gpu = nullptr;
  while (tw_gpu_open(TW_CUDA, static_cast<int32_t>(devices.size()), &gpu) == TW_OK)
    devices.push_back(tw_gpu_describe(gpu));
  return devices;
}

/// Those of this machine's devices, in ascending order.
std::set<int> present_capabilities() {
  std::set<int> capabilities;
  for (const tw_gpu_info* device : present_devices())
    capabilities.insert(static_cast<int>(device->capability));
  return capabilities;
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

/// Where it may be besides the loader's path, which is the first.
std::vector<fs::path> library_folders() {
  std::vector<fs::path> folders = {""};
  std::vector<fs::path> sites = added_sites;
  // In a wheel, this code is in <site>/tilewright/lib.
  std::vector<fs::path> prefixes = {own_folder().parent_path()};
  sites.push_back(prefixes[0].parent_path());
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') prefixes.emplace_back(value);
  }
  prefixes.emplace_back("/usr/local/cuda");
  for (const fs::path& prefix : prefixes) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(prefix / "lib", ignored)) {
      if (entry.path().filename().string().starts_with("python3"))
        sites.push_back(entry.path() / "site-packages");
    }
  }
  for (const fs::path& site : sites) {
    for (const char* package : {"cu13", "cuda_nvrtc"})
      folders.push_back(site / "nvidia" / package / "lib");
  }
  for (const fs::path& prefix : prefixes) {
    for (const char* name : {"lib64", "lib"}) folders.push_back(prefix / name);
  }
  return folders;
}

Library bound_library(void* handle) {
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

/// Null if it is not installed.
const Library* library_of(int release) {
  static std::map<int, Library> opened;
  if (const auto known = opened.find(release); known != opened.end()) return &known->second;
  const std::string file = fmt::format("libnvrtc.so.{}{}", release, release == 11 ? ".2" : "");
  for (const fs::path& folder : library_folders()) {
    if (void* handle = open_file(folder / file)) return &(opened[release] = bound_library(handle));
  }
  return nullptr;
}

/// The newest that the driver suits, and that still compiles for `capability`.
const Library& nvrtc(int capability) {
  const std::vector<const tw_gpu_info*> devices = present_devices();
  const std::scoped_lock lock(mutex);
  if (const char* chosen = std::getenv("TILEWRIGHT_NVRTC"); chosen != nullptr && *chosen != '\0') {
    static const Library library = [&] {
      void* handle = open_file(chosen);
      if (handle == nullptr) fail("NVRTC was not found at TILEWRIGHT_NVRTC ({})", dlerror());
      return bound_library(handle);
    }();
    return library;
  }
  // A driver loads no code from a later major release than its own.
  int newest = kNewestRelease - (capability < kOldestOfNewestRelease ? 1 : 0);
  if (!devices.empty())
    newest = std::min(newest, static_cast<int>(devices[0]->driver_version / 1000));
  for (int release = newest; release >= kOldestRelease; --release) {
    if (const Library* library = library_of(release)) return *library;
  }
  fail(
      "NVRTC, which compiles CUDA kernels, was not found in release {} or earlier, as this driver "
      "and sm_{} need: run 'pip install nvidia-cuda-nvrtc{}', or set TILEWRIGHT_NVRTC to its path",
      newest, capability, newest < kNewestRelease ? fmt::format("-cu{}", newest) : "");
}

/// One run of the compiler.
class Compilation {
 public:
  /// `architecture` is such as "sm_90", or "compute_90" for PTX alone.
  Compilation(const Library& library, const std::string& text, const std::string& architecture)
      : api_(library) {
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

  const Library& api_;
  std::shared_ptr<void> program_;
};

/// That of the PTX for `capability`, which is an earlier one if that is newer than NVRTC.
int ptx_capability(const Library& library, int capability) {
  const auto later = std::ranges::upper_bound(library.capabilities, capability);
  if (later == library.capabilities.begin()) {
    fail("this NVRTC no longer compiles for sm_{}; set TILEWRIGHT_NVRTC to an earlier release",
         capability);
  }
  return later[-1];
}

/// Only `sm_90a` has `wgmma`, and nothing later runs its code. It came with release 12, which is
/// also the first to lack `sm_35`.
std::string architecture_for(const Library& library, const std::string& text, int capability) {
  const bool is_own = capability == 90 && !contains(library.capabilities, 35) &&
                      text.find(gpu::ptx::kWarpgroupMacro) != std::string::npos;
  return fmt::format("sm_{}{}", capability, is_own ? "a" : "");
}

void add_code(std::string& image, int capability, bool is_ptx, const std::string& bytes) {
  const tw_cuda_code code = {capability, is_ptx ? 1 : 0, std::ssize(bytes)};
  image.append(reinterpret_cast<const char*>(&code), sizeof code).append(bytes);
}

}  // namespace

void add_python_site(fs::path folder) {
  const std::scoped_lock lock(mutex);
  added_sites.push_back(std::move(folder));
}

std::string compile_cuda(const std::string& text, int capability) {
  const Library& library = nvrtc(capability);
  const int known = ptx_capability(library, capability);
  const std::string architecture = architecture_for(library, text, known);
  const Compilation named(library, text, architecture);
  std::string image;
  add_code(image, known, true,
           (architecture.ends_with('a') ? compile_to_ptx(text, known) : named.ptx()) + '\0');
  add_code(image, known, false, named.cubin());
  // A driver that is older than NVRTC cannot compile its PTX, though it loads its cubins.
  for (const int other : present_capabilities()) {
    if (other == known || !contains(library.capabilities, other)) continue;
    try {
      add_code(image, other, false,
               Compilation(library, text, architecture_for(library, text, other)).cubin());
    } catch (const Error&) {
      if (other > known) throw;  // An earlier one may lack an instruction, and a call says so.
    }
  }
  add_code(image, 0, false, "");
  return image;
}

std::string compile_to_ptx(const std::string& text, int capability) {
  const Library& library = nvrtc(capability);
  return Compilation(library, text, fmt::format("compute_{}", ptx_capability(library, capability)))
      .ptx();
}

fs::path nvrtc_path(int capability) {
  const auto* function = reinterpret_cast<void*>(nvrtc(capability).nvrtcCreateProgram);
  std::error_code ignored;
  return fs::canonical(tw_os_file_of(function), ignored);
}

std::string nvrtc_identity(int capability) {
  std::error_code ignored;
  const fs::path file = nvrtc_path(capability);
  return fmt::format("{} {} {} {}", file.string(), fs::file_size(file, ignored),
                     fs::last_write_time(file, ignored).time_since_epoch().count(),
                     fmt::join(present_capabilities(), " "));
}

}  // namespace tw
