// Jumping between stacks is what the checked `longjmp` is there to stop.
#undef _FORTIFY_SOURCE
#include "threads.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstring>

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): `swapcontext` makes two system calls a switch.

namespace mock {

Index thread_index;
Index block_index;
Index block_shape;
Index grid_shape;
unsigned char* shared_memory;

namespace {

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr size_t kGuardBytes = size_t{64} << 10;
constexpr size_t kSharedRoom = size_t{256} << 10;
constexpr size_t kSharedAlignment = 128;
/// As on a device, the first address is not 0.
constexpr unsigned kFirstSharedAddress = 1024;
constexpr unsigned char kPoison = 0xff;
constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

enum class Stage : uint8_t { ready, at_barrier, in_warp, ended };

struct Thread {
  Index index{};
  Stage stage = Stage::ended;
  void (*work)(Lanes) = nullptr;
  const void* brought = nullptr;
  std::deque<std::vector<PendingCopy>> copies;
  std::deque<std::vector<std::function<void()>>> products;

  unsigned char* stack = nullptr;
  bool begun = false;  ///< Its fiber exists, and serves one block after another.
  jmp_buf place{};
};

struct Machine {
  std::array<Thread, kMostThreads> threads;
  Thread* running = nullptr;
  jmp_buf scheduler{};
  sigjmp_buf launch{};

  const Entry* entry = nullptr;
  void* const* arguments = nullptr;
  size_t shared_bytes = 0;
  CUresult result = CUDA_SUCCESS;
  const char* reason = "";
};

Machine& machine() {
  static auto* one = new Machine();  // A launch may come as the process exits.
  return *one;
}

unsigned char* map_between_guards(size_t bytes) {
  void* start =
      mmap(nullptr, bytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  unsigned char* memory = static_cast<unsigned char*>(start) + kGuardBytes;
  if (start == MAP_FAILED || mprotect(memory, bytes, PROT_READ | PROT_WRITE) != 0) std::abort();
  return memory;
}

void pause(Stage stage) {
  Thread& thread = *machine().running;
  thread.stage = stage;
  if (_setjmp(thread.place) == 0) _longjmp(machine().scheduler, 1);
}

void fiber() {
  while (true) {
    machine().entry->run(machine().arguments);
    pause(Stage::ended);
  }
}

void begin(Thread& thread) {
  if (thread.stack == nullptr) thread.stack = map_between_guards(kStackBytes);
  thread.begun = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = thread.stack, .ss_size = kStackBytes};
  makecontext(&context, fiber, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(Thread& thread) {
  machine().running = &thread;
  thread_index = thread.index;
  if (_setjmp(machine().scheduler) != 0) return;
  if (thread.begun) _longjmp(thread.place, 1);
  begin(thread);
}

/// Runs it until no thread of it is ready, or waiting for the others of it.
void run_warp(std::span<Thread> warp, bool backwards) {
  while (true) {
    std::array<const void*, kWarp> brought{};
    void (*work)(Lanes) = nullptr;
    bool at_barrier = false;
    for (size_t i = 0; i < warp.size(); ++i) {
      const size_t lane = backwards ? warp.size() - 1 - i : i;
      Thread& thread = warp[lane];
      if (thread.stage == Stage::ready) resume(thread);
      at_barrier |= thread.stage == Stage::at_barrier;
      if (thread.stage != Stage::in_warp) continue;
      if (work != nullptr && work != thread.work) {
        fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes of a warp are at different instructions");
      }
      work = thread.work;
      brought[lane] = thread.brought;
      thread.stage = Stage::ready;
    }
    if (work == nullptr) return;
    if (at_barrier) fault(CUDA_ERROR_LAUNCH_TIMEOUT, "part of a warp waits for lanes at a barrier");
    work(brought);
  }
}

void run_block(std::span<Thread> threads, bool backwards) {
  const size_t padded = (machine().shared_bytes + kSharedAlignment - 1) & ~(kSharedAlignment - 1);
  static unsigned char* const room = map_between_guards(kSharedRoom);
  shared_memory = room + kSharedRoom - padded;
  std::memset(shared_memory, kPoison, padded);
  for (Thread& thread : threads) {
    thread.stage = Stage::ready;
    thread.copies.clear();
    thread.products.assign(1, {});
  }

  const size_t warps = (threads.size() + kWarp - 1) / kWarp;
  for (size_t waiting = threads.size(); waiting != 0;) {
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = kWarp * (backwards ? warps - 1 - i : i);
      run_warp(threads.subspan(first, std::min<size_t>(kWarp, threads.size() - first)), backwards);
    }
    waiting = std::ranges::count(threads, Stage::at_barrier, &Thread::stage);
    if (waiting != 0 && waiting != threads.size()) {
      fault(CUDA_ERROR_LAUNCH_TIMEOUT, "only some threads of a block reached a barrier");
    }
    for (Thread& thread : threads) thread.stage = Stage::ready;
  }
  if (std::any_of(shared_memory + machine().shared_bytes, shared_memory + padded,
                  [](unsigned char byte) { return byte != kPoison; })) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a write past the end of shared memory");
  }
}

void run_blocks() {
  const auto [width, height, depth] = block_shape;
  const std::span threads(machine().threads.data(), width * height * depth);
  for (unsigned i = 0; i < threads.size(); ++i) {
    threads[i].index = {i % width, i / width % height, i / (width * height)};
  }
  // Nothing may depend on the order of warps, so it alternates.
  bool backwards = false;
  for (unsigned z = 0; z < grid_shape.z; ++z) {
    for (unsigned y = 0; y < grid_shape.y; ++y) {
      for (unsigned x = 0; x < grid_shape.x; ++x, backwards = !backwards) {
        block_index = {x, y, z};
        run_block(threads, backwards);
      }
    }
  }
}

void on_signal(int signal) {
  if (signal == SIGSEGV || signal == SIGBUS) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside the device's allocations");
  }
  fault(CUDA_ERROR_MISALIGNED_ADDRESS,
        "a misaligned access, an index outside a thread's array, or undefined arithmetic");
}

struct Exchange {
  Operand value;
  int lane_mask;
};

void exchange(Lanes lanes) {
  std::array<uint64_t, kWarp> before{};
  const auto at = [&](int lane) { return static_cast<const Exchange*>(lanes[lane]); };
  for (int lane = 0; lane < kWarp; ++lane) {
    if (const Exchange* own = at(lane))
      std::memcpy(&before[lane], own->value.address, own->value.bytes);
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    const Exchange* own = at(lane);
    if (own == nullptr) continue;
    const int source = (lane ^ own->lane_mask) & (kWarp - 1);
    if (at(source) == nullptr) {
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a shuffle reads a lane that takes no part");
    }
    std::memcpy(own->value.address, &before[source], own->value.bytes);
  }
}

}  // namespace

void run_grid(const Entry& entry, void* const* arguments, Index grid, Index block,
              size_t shared_bytes) {
  Machine& state = machine();
  state.entry = &entry;
  state.arguments = arguments;
  state.shared_bytes = shared_bytes;
  state.result = CUDA_SUCCESS;
  grid_shape = grid;
  block_shape = block;

  std::array<struct sigaction, kSignals.size()> others{};
  struct sigaction ours{};
  ours.sa_handler = on_signal;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &ours, &others[i]);
  if (sigsetjmp(state.launch, 1) == 0) run_blocks();
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &others[i], nullptr);

  if (machine().result == CUDA_SUCCESS) return;
  for (Thread& thread : machine().threads) thread.begun = false;
  throw Failure{machine().result, machine().reason};
}

void fault(CUresult result, const char* reason) {
  machine().result = result;
  machine().reason = reason;
  siglongjmp(machine().launch, 1);
}

void wait_for_block() { pause(Stage::at_barrier); }

void meet_warp(void (*work)(Lanes), const void* brought) {
  machine().running->work = work;
  machine().running->brought = brought;
  pause(Stage::in_warp);
}

void exchange_in_warp(unsigned members, Operand value, int lane_mask) {
  if (members != ~0U) fault(CUDA_ERROR_NOT_SUPPORTED, "the mock shuffles only whole warps");
  const Exchange own{value, lane_mask};
  meet_warp(exchange, &own);
}

unsigned shared_address(const void* pointer) {
  const auto offset =
      static_cast<size_t>(static_cast<const unsigned char*>(pointer) - shared_memory);
  if (offset > machine().shared_bytes) {
    fault(CUDA_ERROR_INVALID_ADDRESS_SPACE, "a pointer is not into shared memory");
  }
  return kFirstSharedAddress + offset;
}

unsigned char* shared_at(unsigned address, size_t bytes) {
  if (address < kFirstSharedAddress ||
      address - kFirstSharedAddress + bytes > machine().shared_bytes) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside shared memory");
  }
  if (address % bytes != 0) fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned shared address");
  return shared_memory + (address - kFirstSharedAddress);
}

std::deque<std::vector<std::function<void()>>>& product_groups() {
  return machine().running->products;
}

std::deque<std::vector<PendingCopy>>& copy_groups() {
  auto& groups = machine().running->copies;
  if (groups.empty()) groups.emplace_back();
  return groups;
}

}  // namespace mock

// NOLINTEND(modernize-avoid-setjmp-longjmp)
