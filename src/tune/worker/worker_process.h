// The tuner's handle on its worker.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tune/fault.h"
#include "tune/worker/protocol.h"

namespace tw {

/// A worker is started when one is needed, and again after it was lost. It ends with this object,
/// or with the thread that started it.
class WorkerProcess {
 public:
  struct Outcome {
    std::optional<Fault> fault;
    double seconds = 0;
  };

  WorkerProcess(std::vector<std::string> command, const SharedTensors& tensors, int threads,
                Device device, Poll poll);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  /// Throws an `Error` if no worker can be started.
  void start();
  /// A fault of the work is no exception. It starts a new worker if the last was lost.
  Outcome submit(const WorkerRequest& request, double timeout_seconds);

 private:
  void spawn();
  Outcome exchange(const std::string& message, double timeout_seconds);
  /// Kills the worker if it still runs, and returns its wait status.
  int stop();

  std::vector<std::string> command_;
  const SharedTensors& tensors_;
  int threads_;
  Device device_;
  Poll poll_;
  pid_t pid_ = 0;
  Descriptor socket_;
};

}  // namespace tw
