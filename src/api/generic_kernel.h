// The `Kernel` of a generic text: it finds or compiles the instance for each call.
#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "api/kernel_impl.h"
#include "runtime/safe_points.h"
#include "tilewright/compile.h"

namespace tw {

class GenericKernel final : public KernelImpl {
 public:
  /// What `options` decide has been written into `program`.
  GenericKernel(Program program, CompileOptions options);

  const Kernel* instance_for(std::span<const TensorView> inputs, bool may_compile) const override;
  tilewright_state* new_state() const override;
  std::vector<Shape> output_shapes(const KernelCall& call) const override;
  int64_t scratch_bytes(const KernelCall& call) const override;
  void run(const KernelCall& call) const override;
  std::string source(std::string_view stage) const override;
  std::filesystem::path export_to(const std::filesystem::path& path) const override;

 private:
  struct Instance {
    Kernel kernel;
    const Instance* earlier;
  };

  /// Throws an `Error` for what no call could put right.
  void check_options() const;
  /// Null if none has the types and the ranks of those that decide.
  const Kernel* find(std::span<const TensorView> inputs) const;
  Kernel compiled(const Program& program, std::string_view purpose) const;

  Program program_;
  CompileOptions options_;
  std::deque<Tensor> tensors_;    ///< Those that the options have views of.
  std::vector<size_t> deciding_;  ///< The first input of each open type, and the first with `...`.

  mutable ForkSafeMutex compiling_;
  mutable std::deque<Instance> instances_;  ///< Calls find them through `newest_`, with no lock.
  mutable std::atomic<const Instance*> newest_ = nullptr;
  mutable std::atomic<const Kernel*> latest_ = nullptr;
};

}  // namespace tw
