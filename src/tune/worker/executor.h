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

/// Makes a call, does whatever must come between two, and gives the seconds of the call alone. It
/// is told whether this is the first at its sizes.
using LoneCall = std::function<double(const LoadedPlan::Call&, bool)>;

/// Times `plan` as the request asks. `is_warm` if it has run before; `lone_call` is empty if calls
/// can follow one another at once.
double time_request(const WorkerRequest& request, const LoadedPlan& plan, LoadedPlan::Call call,
                    bool is_warm, const LoneCall& lone_call);

/// For a plan that changes its `inout` tensors. `restore` puts them back, and is told the same.
LoneCall restoring(const LoadedPlan& plan, std::function<void(bool)> restore);

// `shared` must outlive the executor.
std::unique_ptr<Executor> make_cpu_executor(const SharedTensors& shared, int threads,
                                            int64_t model_bytes);
std::unique_ptr<Executor> make_gpu_executor(const SharedTensors& shared, Device device);

}  // namespace tw
