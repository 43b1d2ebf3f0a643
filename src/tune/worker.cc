#include "tune/worker.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdio>
#include <fstream>
#include <limits>
#include <map>

#include "codegen/executable.h"
#include "runtime/tensor.h"
#include "support/lists.h"
#include "tune/protocol.h"
#include "tune/timing.h"

namespace tw {
namespace {

/// A user's large array starts this far into a cache line, as `malloc` leaves it. A schedule that
/// is fast only on aligned inputs should not win.
constexpr int64_t kInputMisalignment = 16;
/// A shorter first run says little: it pays for page faults and for waking the threads.
constexpr double kTellingFirstRun = 2e-3;
/// A run this long has warmed the caches for itself.
constexpr double kSelfWarmingRun = 20e-3;

class Server {
 public:
  explicit Server(const Greeting& greeting)
      : threads_(greeting.threads), shared_(greeting.slots, Descriptor(kWorkerTensors)) {}

  Reply serve(const WorkOrder& order) {
    if (order.kind == WorkOrder::Kind::time) return {.seconds = time(order)};
    const std::vector<void*>& tensors = shared_.addresses(order.set);
    Executable(order.code, threads_, tensors).run(tensors);
    return {};
  }

 private:
  double time(const WorkOrder& order) {
    if (timed_addresses_.empty()) copy_tensors();
    std::erase_if(loaded_, [&](const auto& entry) {
      return entry.first != order.id && !contains(order.plan.keep, entry.first);
    });
    const auto [entry, fresh] =
        loaded_.try_emplace(order.id, order.code, threads_, timed_addresses_);
    const auto call = [&executable = entry->second, this] { executable.run(timed_addresses_); };

    const double start = now();
    call();
    const double first = now() - start;
    if (first > std::max(order.plan.hopeless, kTellingFirstRun)) return first;
    if (first > kSelfWarmingRun && !fresh) return first;
    return time_calls(call, order.plan.seconds, 1).median_seconds;
  }

  /// Shared pages between guards are not what a kernel meets in use.
  void copy_tensors() {
    std::vector<Tensor> copies;
    std::vector<void*> addresses;
    for (const TensorSlot& slot : shared_.slots()) {
      // Tilewright itself allocates outputs and constants.
      const int64_t offset = slot.role == ParamRole::input ? kInputMisalignment : 0;
      std::byte* data = copies.emplace_back(DType::u8, Shape{slot.bytes + offset}).data() + offset;
      std::memcpy(data, shared_.addresses(DataSet::ordinary)[addresses.size()], slot.bytes);
      addresses.push_back(data);
    }
    timed_tensors_ = std::move(copies);
    timed_addresses_ = std::move(addresses);
  }

  int threads_;
  SharedTensors shared_;
  std::vector<Tensor> timed_tensors_;
  std::vector<void*> timed_addresses_;
  std::map<int64_t, Executable> loaded_;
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
