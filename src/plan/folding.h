// Constant folding: the kernels of a graph that depend on no input are run while it is compiled.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "plan/routine.h"
#include "program/partition/kernels.h"
#include "runtime/tensor.h"

namespace tw {

/// Throws an `Error` that begins with the kernel's label if its text is refused.
KernelSource parse_fused(const program::FusedKernel& kernel);

class FoldedConstants {
 public:
  /// It starts with the graph's own constants. The graph must outlive it.
  explicit FoldedConstants(const program::Program& graph);

  /// Runs a kernel whose operands it has, on this machine whatever the model's target is.
  void fold(const program::FusedKernel& kernel);

  bool has(program::Value value) const { return tensors_.contains(value); }
  const Tensor& operator[](program::Value value) const { return tensors_.at(value); }

 private:
  const program::Program& graph_;
  std::map<program::Value, Tensor> tensors_;
  std::map<std::string, Routine> routines_;  // By their text.
};

}  // namespace tw
