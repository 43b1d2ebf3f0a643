// One schedule of a kernel, ready to run.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "api/job.h"
#include "codegen/executable.h"

namespace tw {

class Variant {
 public:
  /// `schedule` is one of `job.plain(sizes)`. The job must outlive this.
  Variant(const Job& job, const Schedule& schedule, SizeValues sizes);

  const Schedule& schedule() const { return schedule_; }
  const SizeValues& sizes() const { return sizes_; }

  /// The job's signature has checked the tensors, and has read `values` and `device` from them.
  void run(std::span<const TensorView> inputs, std::span<const TensorView> outputs,
           std::span<const int64_t> values, Device device, void* stream) const;

 private:
  void check_open_sizes(std::span<const int64_t> open) const;

  Schedule schedule_;
  SizeValues sizes_;
  /// For each parameter before the outputs: the constant, or null for the call's next input.
  std::vector<const Tensor*> constants_;
  std::vector<size_t> open_;  ///< Where each size that the code takes is among the signature's.
  Func plain_;                ///< Only with open sizes, whose values its extents must allow.
  // One of these runs it. There is none for a processor whose code this one cannot run.
  std::unique_ptr<Executable> executable_;
  std::unique_ptr<DeviceRunner> on_devices_;
  Func interpreted_;
};

}  // namespace tw
