// How the worker runs candidates: on the processor or on a GPU.
#pragma once

#include <functional>
#include <memory>

#include "plan/loaded_plan.h"
#include "tune/worker/protocol.h"

namespace tw {

/// A fault after which the worker should not go on.
class Crash : public Error {
 public:
  using Error::Error;
};

class Executor {
 public:
  Executor() = default;
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Leaves the outputs in the shared tensors of the request's set.
  virtual void run_guarded(const WorkerRequest& request) = 0;
  /// The seconds of one call, as a geometric mean over the request's sizes.
  virtual double time(const WorkerRequest& request) = 0;
};

/// Puts back what a call has done to the `inout` tensors. It is told whether that was the first
/// call at its sizes.
using Restore = std::function<void(bool)>;

/// Times `plan` as the request asks. `is_warm` if it has run before; `restore` is empty if a call
/// changes no input.
double time_request(const WorkerRequest& request, const LoadedPlan& plan, PlanCall call,
                    bool is_warm, const Restore& restore);

// `shared` must outlive the executor.
std::unique_ptr<Executor> make_cpu_executor(const SharedTensors& shared, int threads);
std::unique_ptr<Executor> make_gpu_executor(const SharedTensors& shared, Device device);

}  // namespace tw
