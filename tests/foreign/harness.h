// Runs code for processors that this machine is not, and compares it with the interpreter.
#pragma once

#include <string>
#include <vector>

#include "schedule/schedule.h"
#include "scratch_folder.h"

namespace tw::test {

/// AArch64 code runs under qemu. Code for x86-64 is compiled again for this machine, with a call of
/// "x86_emulation.c" in place of each tensor intrinsic.
class ForeignMachine {
 public:
  explicit ForeignMachine(Architecture architecture);

  /// `plain` is the same function with no steps. Integers get values from their whole range.
  void expect_right(const Func& plain, const Schedule& scheduled);

 private:
  void write_object(const LoweredKernel& module, const Target& target) const;

  bool is_arm_;
  std::string compiler_;
  ScratchFolder folder_;
};

/// The assembly of a schedule.
std::string assembly_of(const Schedule& schedule);

}  // namespace tw::test
