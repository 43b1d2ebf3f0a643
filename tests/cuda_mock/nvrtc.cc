// Stands between the runtime and the real NVRTC, `$MOCK_CUDA_NVRTC`, which still has to accept the
// text. Where a cubin is asked for, the same text is compiled for the host.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <regex>
#include <sstream>
#include <vector>

#include "failure.h"
#include "image.h"

namespace mock {
namespace {

namespace fs = std::filesystem;

void* real_symbol(const char* name) {
  static void* const library = [] {
    const char* path = std::getenv("MOCK_CUDA_NVRTC");
    if (path == nullptr) std::abort();
    for (const auto& entry : fs::directory_iterator(fs::path(path).parent_path())) {
      if (entry.path().filename().string().starts_with("libnvrtc-builtins.so.")) {
        dlopen(entry.path().c_str(), RTLD_NOW);
      }
    }
    return dlopen(path, RTLD_NOW);
  }();
  if (library == nullptr) std::abort();
  return dlsym(library, name);
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(mock::real_symbol(#name))

struct Program {
  std::string text;
  uint32_t capability = 0;
  bool has_warpgroups = false;
  std::string image;
};

Program& record_of(nvrtcProgram program) {
  static std::mutex mutex;
  static std::map<nvrtcProgram, Program> programs;
  const std::scoped_lock lock(mutex);
  return programs[program];
}

/// Just past the bracket that closes the one at `open`.
size_t past_brackets(const std::string& text, size_t open) {
  size_t at = open;
  for (int depth = 0; at == open || depth > 0; ++at) {
    if (text.at(at) == '"') at = text.find('"', at + 1);
    depth += (text.at(at) == '(') - (text.at(at) == ')');
  }
  return at;
}

/// `asm("op %0, %1;" : "=r"(a) : "r"(b) : "memory")` becomes `mock::ptx("op %0, %1;", (a), (b))`.
std::string replace_asm(std::string text) {
  const std::regex start(R"re(\basm\s*(?:volatile\s*)?(\()((?:\s*"[^"]*")+))re");
  std::string done;
  for (std::smatch match; std::regex_search(text, match, start);) {
    done += match.prefix().str() + "mock::ptx(" + match.str(2);
    const size_t end = past_brackets(text, match.position(1));
    for (size_t at = match.position() + match.length(); (at = text.find('(', at)) < end;) {
      const size_t past = past_brackets(text, at);
      done += ", " + text.substr(at, past - at);
      at = past;
    }
    done += ")";
    text = text.substr(end);
  }
  return done + text;
}

std::string host_text(const std::string& text) {
  std::string result =
      std::regex_replace(replace_asm(text), std::regex(R"(extern __shared__ [^;]* (\w+)\[\];)"),
                         "static unsigned char* const& $1 = mock::shared_memory;");
  const std::regex entry(R"(__global__ void __launch_bounds__\((\d+)[^)]*\)\s+(\w+))");
  for (std::sregex_iterator at(text.begin(), text.end(), entry), end; at != end; ++at) {
    result += at->format("\nextern \"C\" const mock::Entry mock_$2 = mock::Caller<$2>::entry($1);");
  }
  return result;
}

bool run(std::vector<std::string> command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

std::string ptx_of(nvrtcProgram program) {
  size_t size = 0;
  REAL(nvrtcGetPTXSize)(program, &size);
  std::string ptx(size, '\0');
  REAL(nvrtcGetPTX)(program, ptx.data());
  ptx.pop_back();
  return ptx.append(kTextMark).append(record_of(program).text) + '\0';
}

}  // namespace

std::string compile_for_host(const std::string& text, uint32_t capability) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&compile_for_host), &self);
  const fs::path library = self.dli_fname;
  std::string folder = fs::temp_directory_path() / "mock-cuda-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return {};
  std::ofstream(folder + "/kernel.cc") << host_text(text);
  // What a device would fault on, or get silently wrong, is made to trap.
  const bool built =
      run({"g++",
           "-std=c++17",
           "-O0",
           "-w",
           "-pipe",
           "-shared",
           "-fPIC",
           "-nostdlib",
           "-s",
           "-fno-gnu-unique",
           "-fno-exceptions",
           "-fno-strict-aliasing",
           "-ftrivial-auto-var-init=pattern",
           "-fsanitize-undefined-trap-on-error",
           "-fsanitize=alignment,bounds,signed-integer-overflow,shift-exponent,float-cast-overflow",
           "-include",
           library.parent_path() / "device.h",
           folder + "/kernel.cc",
           library,
           "-lm",
           "-o",
           folder + "/kernel.so"});
  std::ostringstream code;
  code << std::ifstream(folder + "/kernel.so").rdbuf();
  fs::remove_all(folder);
  if (!built) return {};
  const ImageHeader header{.capability = capability, .bytes = code.view().size()};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + code.str();
}

}  // namespace mock

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* text, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  const nvrtcResult result = REAL(nvrtcCreateProgram)(program, text, name, count, headers, names);
  if (result == NVRTC_SUCCESS) mock::record_of(*program) = {text};
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  constexpr std::string_view kFlag = "--gpu-architecture=sm_";
  for (int i = 0; i < count; ++i) {
    if (!std::string_view(options[i]).starts_with(kFlag)) continue;
    mock::record_of(program).capability = std::stoi(options[i] + kFlag.size());
    mock::record_of(program).has_warpgroups = std::string_view(options[i]).ends_with("90a");
  }
  return REAL(nvrtcCompileProgram)(program, count, options);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  mock::Program& record = mock::record_of(program);
  const std::string macros = record.has_warpgroups ? "#define __CUDA_ARCH_FEAT_SM90_ALL\n" : "";
  record.image = mock::compile_for_host(macros + record.text, record.capability);
  *size = record.image.size();
  return *size > 0 ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  mock::record_of(program).image.copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
nvrtcResult nvrtcGetSupportedArchs(int* all) { return REAL(nvrtcGetSupportedArchs)(all); }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* gone) { return REAL(nvrtcDestroyProgram)(gone); }
nvrtcResult nvrtcGetPTX(nvrtcProgram of, char* ptx) {
  mock::ptx_of(of).copy(ptx, std::string::npos);
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram of, size_t* size) {
  *size = mock::ptx_of(of).size();
  return NVRTC_SUCCESS;
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram of, char* log) {
  return REAL(nvrtcGetProgramLog)(of, log);
}
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram of, size_t* size) {
  return REAL(nvrtcGetProgramLogSize)(of, size);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
