#include "tune/worker/worker_process.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "runtime/process.h"
#include "tune/timing.h"

namespace tw {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr double kStartSeconds = 60;
/// An OpenCL driver compiles in the worker, in a time that the default schedule's does not tell.
constexpr double kCompileSeconds = 20;

Fault fault_of_death(int wait_status) {
  if (!WIFSIGNALED(wait_status)) {
    return {Fault::Kind::crashed,
            fmt::format("it exited with status {}", WEXITSTATUS(wait_status))};
  }
  const int signal = WTERMSIG(wait_status);
  // That is the signal with which the system reclaims memory.
  return {signal == SIGKILL ? Fault::Kind::out_of_memory : Fault::Kind::crashed, strsignal(signal)};
}

}  // namespace

WorkerProcess::WorkerProcess(std::vector<std::string> command, const SharedTensors& tensors,
                             int threads, Device device, Poll poll)
    : command_(std::move(command)),
      tensors_(tensors),
      threads_(threads),
      device_(device),
      poll_(std::move(poll)) {
  TW_CHECK(!command_.empty());
}

WorkerProcess::~WorkerProcess() { stop(); }

WorkerProcess::Outcome WorkerProcess::submit(const WorkerRequest& request, double timeout_seconds) {
  if (pid_ == 0) start();
  const bool compiles = device_.kind == Device::Kind::opencl;
  return exchange(encode(request), timeout_seconds + (compiles ? kCompileSeconds : 0));
}

void WorkerProcess::start() {
  spawn();
  const Handshake handshake{.threads = threads_,
                            .device_kind = device_.kind,
                            .device_index = device_.index,
                            .slots = tensors_.slots()};
  if (const auto fault = exchange(encode(handshake), kStartSeconds).fault) {
    stop();
    fail("the tuning worker '{}' did not start: {}", command_[0], fault->detail);
  }
}

void WorkerProcess::spawn() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("cannot connect to a tuning worker: {}", std::strerror(errno));
  }
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  // A reply is sent in one piece, so this only keeps a program that is no worker from hanging us.
  const timeval patience = {.tv_sec = 1};
  setsockopt(ours.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);

  static_assert(kWorkerTensors == kWorkerSocket + 1);
  pid_ = start_process("the tuning worker", command_, kWorkerSocket,
                       {theirs.get(), tensors_.file()}, /*has_own_group=*/true);
  socket_ = std::move(ours);
}

WorkerProcess::Outcome WorkerProcess::exchange(const std::string& message, double timeout_seconds) {
  const double deadline = now() + timeout_seconds;
  if (!send_message(socket_.get(), message)) return {fault_of_death(stop())};
  pollfd waiting = {.fd = socket_.get(), .events = POLLIN};
  while (poll(&waiting, 1, kPollMilliseconds) <= 0) {
    if (now() > deadline) {
      stop();
      return {Fault{Fault::Kind::timed_out, fmt::format("no answer in {:.1f} s", timeout_seconds)}};
    }
    try {
      poll_();
    } catch (...) {
      stop();  // Its late answer would be taken for the next one's.
      throw;
    }
  }
  const auto answer = receive_message(socket_.get());
  if (!answer) return {fault_of_death(stop())};
  const auto reply = decode<WorkerReply>(*answer);
  if (reply.error.empty()) return {.seconds = reply.seconds};
  if (reply.crashed) {
    stop();  // CUDA refuses all further work to a process in which a launch has faulted.
    return {Fault{Fault::Kind::crashed, reply.error}};
  }
  const bool memory = reply.error.starts_with("out of memory");
  return {Fault{memory ? Fault::Kind::out_of_memory : Fault::Kind::failed, reply.error}};
}

int WorkerProcess::stop() {
  if (pid_ == 0) return 0;
  // A process that is already dying keeps the status that it had.
  kill(pid_, SIGKILL);
  const int status = wait_for_process(std::exchange(pid_, 0));
  socket_ = {};
  return status;
}

}  // namespace tw
