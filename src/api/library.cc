// The `Kernel` of a library that was exported. It uses only what the library's header declares.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "api/internals.h"
#include "api/kernel_impl.h"
#include "codegen/elf.h"
#include "export/library_tables.h"
extern "C" {
#include "runtime/core/export/call_entries.h"
}
#include "runtime/core/export/entries.h"
#include "runtime/core/export/state_entries.h"
#include "runtime/core/os.h"
#include "runtime/interruption.h"
#include "runtime/process.h"
#include "runtime/safe_points.h"
#include "support/descriptor.h"
#include "support/function_ref.h"
#include "support/input_file.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// "tw_gemm_". The file may have been renamed since.
std::string find_prefix(std::string_view bytes, const fs::path& path) {
  const SharedLibraryInfo info = inspect_library(bytes, path.string());
  constexpr std::string_view kVersion = "api_version";
  const auto found = std::ranges::find_if(info.defined, [&](const std::string& name) {
    return name.starts_with("tw_") && name.ends_with(kVersion);
  });
  if (found == info.defined.end()) fail("'{}' was not exported by Tilewright", path.string());
  if (!info.is_native) fail("'{}' is for processors of another architecture", path.string());
  return found->substr(0, found->size() - kVersion.size());
}

/// The loader maps what it is given, so a write to the user's file would change running code. It
/// gets a copy in memory, which the system's tools show under the file's path.
class PrivateCopy {
 public:
  explicit PrivateCopy(const fs::path& path) : original_(path) {
    file_ = Descriptor(tw_os_memory_file(fs::absolute(path).c_str()));
    constexpr uint64_t kBlock = 1 << 20;
    for (uint64_t offset = 0; offset < original_.size(); offset += kBlock) {
      std::string block(std::min(kBlock, original_.size() - offset), '\0');
      original_.read(offset, std::as_writable_bytes(std::span(block)));
      if (!file_.write_all(block))
        fail("cannot load '{}': {}", path.string(), std::strerror(errno));
    }
    // No mapping is empty.
    start_ = mmap(nullptr, original_.size() + 1, PROT_READ, MAP_SHARED, file_.get(), 0);
    if (start_ == MAP_FAILED) fail("cannot load '{}': {}", path.string(), std::strerror(errno));
  }
  PrivateCopy(const PrivateCopy&) = delete;
  PrivateCopy& operator=(const PrivateCopy&) = delete;
  ~PrivateCopy() { munmap(start_, original_.size() + 1); }

  int descriptor() const { return file_.get(); }
  std::string_view bytes() const { return {static_cast<const char*>(start_), original_.size()}; }

 private:
  InputFile original_;
  Descriptor file_;
  void* start_ = nullptr;
};

/// The loader answers a name that it has seen with what it loaded then, and descriptors' numbers
/// recur. So the hash of the contents is spelled into the path, in steps that lead nowhere.
std::string name_for_loader(const PrivateCopy& copy) {
  std::string name;
  for (size_t bits = std::hash<std::string_view>()(copy.bytes()); bits != 0; bits >>= 1) {
    name += (bits & 1) != 0 ? "/." : "/";
  }
  return name + path_of_descriptor(copy.descriptor());
}

struct Library {
  explicit Library(const fs::path& path) {
    const CompilerSection section;
    const PrivateCopy copy(path);
    const std::string prefix = find_prefix(copy.bytes(), path);
    const std::string name = name_for_loader(copy);
    handle.reset(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL));
    if (handle == nullptr) {
      std::string_view reason = dlerror();
      if (reason.starts_with(name + ": ")) reason.remove_prefix(name.size() + 2);
      fail("cannot load '{}': {}", path.string(), reason);
    }
    const auto find = [&]<class Function>(Function*& function, const char* suffix) {
      function = reinterpret_cast<Function*>(dlsym(handle.get(), (prefix + suffix).c_str()));
      return function != nullptr;
    };
    const auto bind = [&](auto*& function, const char* suffix) {
      if (!find(function, suffix)) fail("'{}' lacks {}{}", path.string(), prefix, suffix);
    };
    bind(api_version, "api_version");
    if (api_version() != TILEWRIGHT_API_VERSION) {
      fail("'{}' has version {} of the interface, but this release of Tilewright knows version {}",
           path.string(), api_version(), TILEWRIGHT_API_VERSION);
    }
    bind(signature, "signature");
    bind(create, "create");
    bind(output_shape, "output_shape");
    bind(run, "run");
    bind(destroy, "destroy");
    bind(last_error, "last_error");
    find(call, "call");  // One without it has no shape from data, no loop and no random number.
    // Only the library of a model with a state has these.
    if (!find(state_create, "state_create")) return;
    bind(output_shape_with_state, "output_shape_with_state");
    bind(states.length, "state_length");
    bind(states.rewind, "state_rewind");
    bind(states.copy, "state_copy");
    bind(states.reset, "state_reset");
    bind(states.destroy, "state_destroy");
    states.error = last_error;
  }

  void check(tilewright_status status) const {
    if (status != TILEWRIGHT_OK) fail("{}", last_error());
  }

  std::unique_ptr<void, int (*)(void*)> handle{nullptr, dlclose};
  decltype(&tw_export_api_version) api_version = nullptr;
  decltype(&tw_export_signature) signature = nullptr;
  decltype(&tw_export_create) create = nullptr;
  decltype(&tw_export_output_shape) output_shape = nullptr;
  decltype(&tw_export_run) run = nullptr;
  decltype(&tw_export_call) call = nullptr;
  decltype(&tw_export_destroy) destroy = nullptr;
  decltype(&tw_export_last_error) last_error = nullptr;
  decltype(&tw_export_state_create) state_create = nullptr;
  decltype(&tw_export_output_shape_with_state) output_shape_with_state = nullptr;
  StateFunctions states;
};

TensorInfo described(const tilewright_tensor_info& info) {
  for (auto i = static_cast<int>(DType::boolean); i <= static_cast<int>(DType::f64); ++i) {
    const DLDataType type = dlpack_type(static_cast<DType>(i));
    if (type.code != info.dtype.code || type.bits != info.dtype.bits) continue;
    return {info.name, static_cast<DType>(i), info.ndim, info.is_inout != 0};
  }
  fail("'{}' has a dtype that this release of Tilewright lacks", info.name);
}

/// Views as the library takes them.
class Tensors {
 public:
  explicit Tensors(std::span<const TensorView> views) : tensors_(views.size()) {
    for (size_t i = 0; const auto& [data, dtype, shape, device] : views) {
      const DLDeviceType place = device.kind == Device::Kind::host   ? kDLCPU
                                 : device.kind == Device::Kind::cuda ? kDLCUDA
                                                                     : kDLOpenCL;
      tensors_[i++] = {data,
                       {place, device.index},
                       static_cast<int32_t>(shape.size()),
                       dlpack_type(dtype),
                       const_cast<int64_t*>(shape.data())};
    }
  }

  const DLTensor* data() { return tensors_.span().data(); }
  int32_t count() { return static_cast<int32_t>(tensors_.span().size()); }

 private:
  SmallBuffer<DLTensor> tensors_;
};

/// What they throw must not unwind through the library.
struct Callbacks {
  static int32_t guarded(void* user, FunctionRef<void(const KernelCall&)> work) noexcept {
    auto& self = *static_cast<Callbacks*>(user);
    try {
      work(self.call);
      return 0;
    } catch (...) {
      self.caught = std::current_exception();
      return 1;
    }
  }

  static int32_t place(void* user, int32_t output, DLTensor* tensor) {
    return guarded(user, [&](const KernelCall& call) {
      const TensorView view =
          (*call.allocate)(output, {tensor->shape, static_cast<size_t>(tensor->ndim)});
      *tensor = *Tensors({&view, 1}).data();
    });
  }

  static int32_t should_stop(void* user) {
    return guarded(user, [](const KernelCall&) { poll_interruption(); });
  }

  const KernelCall& call;
  std::exception_ptr caught = nullptr;
};

class ExportedKernel : public KernelImpl {
 public:
  ExportedKernel(Library library, const LoadOptions& options) : library_(std::move(library)) {
    const tilewright_signature& signature = *library_.signature();
    description_ = {signature.name,
                    mapped(std::span(signature.inputs, signature.input_count), described),
                    mapped(std::span(signature.outputs, signature.output_count), described)};
    tilewright_kernel* kernel = nullptr;
    library_.check(library_.create(options.threads, options.device, &kernel));
    kernel_ = {kernel, library_.destroy};
    state_functions_ = library_.states;
  }

  tilewright_state* new_state() const override {
    if (library_.state_create == nullptr) fail("'{}' keeps no state", description().name);
    tilewright_state* state = nullptr;
    library_.check(library_.state_create(&state));
    return state;
  }

  std::vector<Shape> output_shapes(const KernelCall& call) const override {
    Tensors given(call.inputs);
    int32_t position = 0;
    return mapped(description().outputs, [&](const TensorInfo& output) {
      Shape shape(output.rank);
      library_.check(
          call.state == nullptr
              ? library_.output_shape(given.data(), given.count(), position, shape.data())
              : library_.output_shape_with_state(call.state, given.data(), given.count(), position,
                                                 shape.data()));
      ++position;
      return shape;
    });
  }

  void run(const KernelCall& call) const override {
    Tensors inputs(call.inputs);
    Tensors outputs(call.outputs);
    if (library_.call == nullptr) {
      library_.check(library_.run(kernel_.get(), inputs.data(), inputs.count(), outputs.data(),
                                  outputs.count(), call.stream));
      return;
    }
    Callbacks callbacks = {call};
    const tilewright_call_options options = {call.stream,
                                             call.state,
                                             call.seed ? &*call.seed : nullptr,
                                             call.allocate != nullptr ? Callbacks::place : nullptr,
                                             Callbacks::should_stop,
                                             &callbacks};
    const tilewright_status status = library_.call(kernel_.get(), inputs.data(), inputs.count(),
                                                   outputs.data(), outputs.count(), &options);
    if (callbacks.caught) std::rethrow_exception(callbacks.caught);
    library_.check(status);
  }

  int64_t scratch_bytes(const KernelCall& /*call*/) const override {
    fail("'{}' was loaded from a library, which does not say what memory it needs",
         description().name);
  }

  std::string source(std::string_view /*stage*/) const override {
    fail("'{}' was loaded from a library, which holds no source", description().name);
  }

  fs::path export_to(const fs::path& /*path*/) const override {
    fail("'{}' was loaded from a library; copy that, or compile it again", description().name);
  }

 private:
  Library library_;
  std::shared_ptr<tilewright_kernel> kernel_;
};

}  // namespace

Kernel load(const fs::path& path, const LoadOptions& options) {
  return Internals::wrap(std::make_shared<ExportedKernel>(Library(path), options));
}

}  // namespace tw
