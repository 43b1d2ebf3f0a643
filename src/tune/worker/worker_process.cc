#include "tune/worker/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "tune/timing.h"

namespace tw {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr double kStartSeconds = 60;
/// An OpenCL driver compiles in the worker, in a time that the default schedule's does not tell.
constexpr double kCompileSeconds = 20;

/// A copy that lies above the numbers that the worker's own are moved to.
Descriptor out_of_the_way(int descriptor) {
  return Descriptor(fcntl(descriptor, F_DUPFD_CLOEXEC, kWorkerTensors + 1));
}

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
  const Descriptor theirs = out_of_the_way(Descriptor(ends[1]).get());
  const Descriptor tensors = out_of_the_way(tensors_.file());
  // A reply is sent in one piece, so this only keeps a program that is no worker from hanging us.
  const timeval patience = {.tv_sec = 1};
  setsockopt(ours.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, theirs.get(), kWorkerSocket);
  if (error == 0) error = posix_spawn_file_actions_adddup2(&actions, tensors.get(), kWorkerTensors);
  if (error == 0) error = posix_spawn_file_actions_addclosefrom_np(&actions, kWorkerTensors + 1);
  // In a process group of its own, it does not get the terminal's Ctrl-C.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> arguments;
  arguments.reserve(command_.size() + 1);
  for (std::string& word : command_) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t pid = 0;
  if (error == 0)
    error = posix_spawn(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail("cannot start the tuning worker '{}': {}", command_[0], std::strerror(error));
  pid_ = pid;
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
  int status = 0;
  if (pid_ == 0) return status;
  // A process that is already dying keeps the status that it had.
  kill(pid_, SIGKILL);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  socket_ = {};
  return status;
}

}  // namespace tw
