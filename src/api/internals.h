// What the public classes hide, for the rest of this layer and the command.
#pragma once

#include <memory>

#include "api/job.h"
#include "api/kernel_impl.h"
#include "front/lang/source.h"
#include "tilewright/kernel.h"
#include "tilewright/schedule.h"

namespace tw {

namespace onnx {
class Model;
}

struct Internals {
  /// Throws an `Error` for a model.
  static const KernelSource& source_of(const Program& program);
  /// Null for kernel text.
  static const onnx::Model* model_of(const Program& program);
  /// Those that it was read from.
  static const ProtectedFiles& files_of(const Program& program);

  static Kernel wrap(std::shared_ptr<const KernelImpl> impl) { return Kernel(std::move(impl)); }
  static const KernelImpl& impl_of(const Kernel& kernel) { return *kernel.impl_; }

  static const Schedule& unwrap(const experimental::Schedule& schedule);
  static const ScheduleSetup& setup_of(const experimental::Schedule& schedule);
  /// Runs a user's `space` on `schedule`, which is one of `program` under `setup`.
  static void lend(Schedule& schedule, const Program& program, const ScheduleSetup& setup,
                   const experimental::Space& space);
};

}  // namespace tw
