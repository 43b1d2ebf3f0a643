#include "tune/worker/worker.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>

#include "runtime/core/os.h"
#include "runtime/process.h"
#include "tune/worker/executor.h"

namespace tw {
namespace {

std::unique_ptr<Executor> make_executor(const SharedTensors& shared, const Handshake& handshake) {
  const Device device = {handshake.device_kind, handshake.device_index};
  return device.kind == Device::Kind::host ? make_cpu_executor(shared, handshake.threads)
                                           : make_gpu_executor(shared, device);
}

WorkerReply serve(Executor& executor, const WorkerRequest& request) {
  if (request.kind == WorkerRequest::Kind::time) return {.seconds = executor.time(request)};
  executor.run_guarded(request);
  return {};
}

void become_expendable() {
  tw_os_become_expendable();
  close_descriptors_above(kWorkerTensors);
  std::signal(SIGINT, SIG_IGN);
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
}

}  // namespace

int worker_main() {
  struct stat status{};
  if (fstat(kWorkerSocket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    std::fputs("tilewright-worker is started by the tuner, and has no use on its own\n", stderr);
    return 2;
  }
  become_expendable();

  std::optional<SharedTensors> shared;
  std::unique_ptr<Executor> executor;
  while (const auto message = receive_message(kWorkerSocket)) {
    WorkerReply reply;
    try {
      if (executor) {
        reply = serve(*executor, decode<WorkerRequest>(*message));
      } else if (decode<int32_t>(*message) == kProtocolVersion) {
        const auto handshake = decode<Handshake>(*message);
        executor =
            make_executor(shared.emplace(handshake.slots, Descriptor(kWorkerTensors)), handshake);
      } else {
        reply.error = "it is from another release of Tilewright";
      }
    } catch (const Crash& crash) {
      reply = {.error = crash.what(), .crashed = true};
    } catch (const std::bad_alloc&) {
      reply.error = "out of memory";
    } catch (const std::exception& error) {
      reply.error = error.what();
    }
    if (!send_message(kWorkerSocket, encode(reply))) break;
  }
  return 0;
}

}  // namespace tw
