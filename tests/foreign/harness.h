// Runs code for processors that this machine is not, and compares it with the interpreter.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "front/lang/source.h"
#include "runtime/tensor.h"
#include "schedule/schedule.h"
#include "scratch_folder.h"

namespace tw::test {

/// AArch64 code runs under qemu. Code for x86-64 is compiled again for this machine, with a call of
/// "x86_emulation.c" in place of each intrinsic on vectors. AMX's instructions stay as they are,
/// for "amx_emulation.c" to carry out.
class ForeignMachine {
 public:
  explicit ForeignMachine(Architecture architecture);

  /// `plain` is the same function with no steps. Integers get values from their whole range.
  /// It runs once for each of `calls`, which give the open sizes. `edit` may change the inputs.
  void expect_right(const Func& plain, const Schedule& scheduled,
                    const std::vector<SizeValues>& calls = {{}},
                    const std::function<void(const std::vector<Tensor>&)>& edit = {});

 private:
  void write_object(const LoweredKernel& module, const Target& target) const;

  bool is_arm_;
  std::string compiler_;
  ScratchFolder folder_;
};

/// The assembly of a schedule.
std::string assembly_of(const Schedule& schedule);

}  // namespace tw::test
