// A program and the options that it is compiled with, checked and resolved.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "api/machine.h"
#include "api/signature.h"
#include "plan/loaded_plan.h"
#include "runtime/tensor.h"
#include "schedule/schedule.h"
#include "store/database.h"
#include "support/protected_files.h"
#include "tilewright/schedule.h"

namespace tw {

/// What was decided when a user's schedule was made.
using ScheduleSetup = experimental::ScheduleOptions;

/// The level that the two options name. Throws an `Error` if both are set.
Arithmetic arithmetic_of(bool strict, bool approximate);

/// What becomes of a warning that the user has no other use for.
void print_warning(const std::string& message);

/// What a kernel's job and a model's have in common. Safe from many threads.
struct BasicJob {
  using MakeSignature = FunctionRef<Signature(const std::set<std::string>&, const SizeSources&)>;

  /// `options` add to `setup`. `make_signature` is given the names of the constants, and the sizes.
  BasicJob(const CompileOptions& options, const ScheduleSetup& setup, MakeSignature make_signature,
           SizeValues defaults = {});

  /// Throws an `Error` if a constant was named but given no value.
  void require_constants() const;
  /// The sizes to compile in: the fixed ones, and defaults for the open ones. It may lack some.
  SizeValues known_sizes() const;
  /// The same; throws an `Error` that says that `purpose` needs those with no value or range.
  SizeValues all_sizes(std::string_view purpose) const;
  /// What no output may replace: the program's files and the database.
  ProtectedFiles protected_files() const;
  /// Throws that `Error` if any are `missing`.
  void require_none_missing(const std::vector<std::string>& missing,
                            std::string_view purpose) const;

  std::set<std::string> constant_names;
  Signature signature;
  SizeValues defaults;
  std::map<std::string, Tensor> constants;
  Machine machine;
  Arithmetic arithmetic;
  std::function<void(const std::string&)> warn;
  Database database;
  ProtectedFiles program_files;
};

/// It owns all that a kernel needs to compile for new sizes later.
struct Job : BasicJob {
  /// Throws an `Error` if `options` and `setup` do not fit the program.
  Job(const Program& program, const CompileOptions& options, const ScheduleSetup& setup = {});

  /// The kernel with `sizes` compiled in, and with the job's ranges.
  KernelSpec spec(const SizeValues& sizes) const;
  /// Its plain loop nests.
  Schedule plain(const SizeValues& sizes) const { return plain_schedule(spec(sizes)); }

  KernelSource source;
  std::shared_ptr<DeviceConstants> device_constants;  ///< Only if several builds may share them.
  bool by_hand = false;  ///< Its schedule is a user's, or comes from a user's space.
};

}  // namespace tw
