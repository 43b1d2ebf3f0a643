#include "tune/worker/worker.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <limits>

#include "tune/worker/runner.h"

namespace tw {
namespace {

class Server {
 public:
  explicit Server(const Greeting& greeting)
      : shared_(greeting.slots, Descriptor(kWorkerTensors)),
        runner_(greeting.device_kind == Device::Kind::host
                    ? make_cpu_runner(shared_, greeting.threads)
                    : make_gpu_runner(shared_, {greeting.device_kind, greeting.device_index})) {}

  Reply serve(const WorkOrder& order) {
    if (order.kind == WorkOrder::Kind::time) return {.seconds = runner_->time(order)};
    runner_->run_guarded(order);
    return {};
  }

 private:
  SharedTensors shared_;
  std::unique_ptr<Runner> runner_;
};

void become_expendable() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
  const rlimit no_core_file = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  // If memory runs out, the system should end this process and not the user's.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

/// Each candidate packs the constants anew. Keeping freed memory spares it the page faults.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, std::numeric_limits<int>::max());
}

}  // namespace

int worker_main() {
  struct stat status{};
  if (fstat(kWorkerSocket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    std::fputs("tilewright-worker is started by the tuner, and has no use on its own\n", stderr);
    return 2;
  }
  become_expendable();
  keep_freed_memory();

  std::optional<Server> server;
  while (const auto message = receive_message(kWorkerSocket)) {
    Reply reply;
    try {
      if (server) {
        reply = server->serve(decode<WorkOrder>(*message));
      } else if (decode<int32_t>(*message) == kProtocolVersion) {
        server.emplace(decode<Greeting>(*message));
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
