// A program and the options that it is compiled with, checked and resolved.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "api/device_runner.h"
#include "api/machine.h"
#include "api/signature.h"
#include "runtime/tensor.h"
#include "schedule/schedule.h"
#include "tilewright/schedule.h"
#include "tune/database.h"

namespace tw {

/// What was decided when a user's schedule was made.
using ScheduleSetup = experimental::ScheduleOptions;

/// It owns all that a kernel needs to compile for new sizes later. Safe from many threads.
struct Job {
  /// `options` add to `setup`. Throws an `Error` if they do not fit the program.
  Job(const Program& program, const CompileOptions& options, const ScheduleSetup& setup = {});

  /// Throws an `Error` if a constant was named but given no value.
  void require_constants() const;
  /// The fixed sizes, with defaults for the open ones. It may lack some.
  SizeValues known_sizes() const;
  /// The same; throws an `Error` that says that `purpose` needs those that it lacks.
  SizeValues all_sizes(std::string_view purpose) const;

  /// The plain loop nests.
  Schedule plain(const SizeValues& sizes) const;
  /// The stored schedule if there is one that applies, else the default one.
  Schedule best_known(const SizeValues& sizes) const;
  RecordKey key(const SizeValues& sizes) const;

  KernelSource source;
  std::set<std::string> constant_names;
  Signature signature;
  std::map<std::string, Tensor> constants;
  std::shared_ptr<DeviceConstants> device_constants = std::make_shared<DeviceConstants>();
  Machine machine;
  bool by_hand = false;  ///< Its schedule is a user's, or comes from a user's space.
  bool strict;
  std::function<void(const std::string&)> warn;
  Database database;
};

}  // namespace tw
