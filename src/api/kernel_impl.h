// What a `Kernel` is a handle of: a compiled source, or a library that was exported.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "api/layout.h"
#include "runtime/tensor.h"
#include "tilewright/kernel.h"

namespace tw {

/// In a shape, an extent that only running a call can tell.
constexpr int64_t kFoundExtent = -1;
/// It has no elements.
inline constexpr int64_t kNoElements[] = {0};
inline constexpr TensorView kToCome = {nullptr, DType::u8, kNoElements};

/// The tensors of one call, as its user gave them.
struct KernelCall {
  std::span<const TensorView> inputs;
  std::span<const TensorView> outputs;
  void* stream = nullptr;
  tilewright_state* state = nullptr;  ///< One of the kernel's own.
  std::optional<uint64_t> seed = {};
  /// If it is set, it serves the outputs whose shapes depend on data. Each of those is `kToCome` in
  /// `outputs`.
  const OutputAllocator* allocate = nullptr;
  /// Its tensors have strides, under which they are known not to overlap. Their data are their
  /// lowest addresses.
  bool is_strided = false;
};

/// Those of "runtime/core/state.h", in the copy of the runtime that made a state.
struct StateFunctions {
  int64_t (*length)(const tilewright_state*) = nullptr;
  int32_t (*rewind)(tilewright_state*, int64_t) = nullptr;
  int32_t (*copy)(tilewright_state*, tilewright_state**) = nullptr;
  void (*reset)(tilewright_state*) = nullptr;
  void (*destroy)(tilewright_state*) = nullptr;
  const char* (*error)() = nullptr;
};

/// Each method does what `Kernel`'s of that name promises, checks included.
class KernelImpl {
 public:
  struct Description {
    std::string name;
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
    std::optional<Tuning> tuning;
    /// Whether `output_shapes` may have to compile.
    bool compiles_for_shapes = false;
    bool is_generic = false;
    /// Whether `run_in_place` may succeed. The shapes of the outputs then depend on no data.
    bool takes_strides = false;
  };

  KernelImpl() = default;
  KernelImpl(const KernelImpl&) = delete;
  KernelImpl& operator=(const KernelImpl&) = delete;
  virtual ~KernelImpl() = default;

  const Description& description() const { return description_; }
  const StateFunctions& state_functions() const { return state_functions_; }
  /// Null unless it is generic, and has the instance or may compile it. That lives as long as this.
  virtual const Kernel* instance_for(std::span<const TensorView> /*inputs*/,
                                     bool /*may_compile*/) const {
    return nullptr;
  }
  /// Runs a strided call, with a layout for each input and output, unless it would rather have
  /// copies.
  virtual bool run_in_place(const KernelCall& /*call*/, std::span<const Layout> /*layouts*/) const {
    return false;
  }
  /// The caller owns it.
  virtual tilewright_state* new_state() const = 0;
  // These two do not look at the call's outputs. A shape may have a `kFoundExtent`.
  virtual std::vector<Shape> output_shapes(const KernelCall& call) const = 0;
  virtual int64_t scratch_bytes(const KernelCall& call) const = 0;
  virtual void run(const KernelCall& call) const = 0;
  virtual std::string source(std::string_view stage) const = 0;
  virtual std::filesystem::path export_to(const std::filesystem::path& path) const = 0;

 protected:
  Description description_;
  StateFunctions state_functions_;
};

}  // namespace tw
