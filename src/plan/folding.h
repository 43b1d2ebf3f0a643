// Constant folding: the kernels of a program that depend on no input are run while it is compiled.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "plan/routine.h"
#include "program/partition/units.h"
#include "runtime/tensor.h"

namespace tw {

/// Throws an `Error` that begins with the kernel's label if its text is refused.
KernelSource parse_fused(const program::Unit& kernel);

class FoldedConstants {
 public:
  FoldedConstants() = default;
  /// It starts with the program's own constants.
  explicit FoldedConstants(const program::Program& program);

  /// Runs a kernel whose operands it has, on this machine whatever the model's target is.
  void fold(const program::Unit& kernel, const Database::Warn& warn);

  void release(const Buffer& tensor) { tensors_.erase(tensor); }
  bool has(const Buffer& tensor) const { return tensors_.contains(tensor); }
  const Tensor& operator[](const Buffer& tensor) const { return tensors_.at(tensor); }

 private:
  std::map<Buffer, Tensor> tensors_;
  std::map<std::string, Routine> routines_;  // By their text.
};

}  // namespace tw
