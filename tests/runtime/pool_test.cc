#include <gtest/gtest.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "runtime/regions.h"

namespace tw {
namespace {

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

bool succeeds_in_child(FunctionRef<bool()> body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) std::exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Pool, RunsEachIterationOnce) {
  for (const int threads : {1, 2, 3, 8, 64, 256}) {
    const Context context = make_context(threads);
    for (int round = 0; round < 50; ++round) {
      for (const int iterations : {0, 1, 2, 7, 64, 1009}) {
        ASSERT_TRUE(visits_each_once(context, iterations)) << threads << " " << iterations;
      }
    }
  }
}

TEST(Pool, SharesOutCountsPast32Bits) {
  for (const int64_t iterations : {int64_t{INT32_MAX}, (int64_t{1} << 32) + 3, INT64_MAX}) {
    std::mutex mutex;
    std::set<std::pair<int64_t, int64_t>> ranges;
    parallel(make_context(3), iterations, [&](tw_worker* worker) {
      each_claim(worker, [&](int64_t first, int64_t end) {
        const std::scoped_lock lock(mutex);
        EXPECT_TRUE(ranges.emplace(first, end).second);
      });
      return TW_OK;
    });
    int64_t covered = 0;
    for (const auto& [first, end] : ranges) ASSERT_EQ(first, std::exchange(covered, end));
    EXPECT_EQ(covered, iterations);
  }
}

TEST(Pool, ReportsAWorkersFailureAndRecovers) {
  const Context context = make_context(2);
  const auto caller = std::this_thread::get_id();
  const auto fail_late = [&](tw_worker*) {
    if (std::this_thread::get_id() == caller) return 0;
    usleep(5000);  // The caller goes to sleep, and must be woken.
    return 7;
  };
  EXPECT_EQ(on_every_thread(context, 2, fail_late), 7);
  EXPECT_EQ(parallel(context, 100, [](tw_worker*) { return 3; }), 3);
  EXPECT_TRUE(visits_each_once(context, 100));
}

TEST(Pool, IdleWorkersSleepAndWakeAgain) {
  const Context context = make_context(2);
  std::atomic<pid_t> worker = 0;
  const auto note_worker = [&](tw_worker*) {
    if (syscall(SYS_gettid) != getpid()) worker = static_cast<pid_t>(syscall(SYS_gettid));
    return TW_OK;
  };
  on_every_thread(context, 2, note_worker);
  for (std::string state; state != "S"; usleep(1000)) {
    std::ifstream("/proc/self/task/" + std::to_string(worker) + "/stat") >> state >> state >> state;
  }
  const pid_t first = worker.exchange(0);
  on_every_thread(context, 2, note_worker);
  EXPECT_EQ(worker, first);
}

TEST(Pool, ManyCallersEachGetTheirResult) {
  std::vector<std::jthread> callers(4);
  for (auto& caller : callers) {
    caller = std::jthread([] {
      const Context context = make_context(3);
      for (int round = 0; round < 300; ++round) ASSERT_TRUE(visits_each_once(context, 257));
    });
  }
}

TEST(Pool, ATaskMayStartARegionOfAnotherContext) {
  on_every_thread(make_context(2), 2, [](tw_worker*) {
    EXPECT_TRUE(visits_each_once(make_context(2), 100));
    return TW_OK;
  });
}

TEST(Pool, WorkersBlockSignalsAndTheCallerIsUntouched) {
  cpu_set_t before;
  cpu_set_t after;
  sched_getaffinity(0, sizeof before, &before);
  on_every_thread(make_context(3), 3, [](tw_worker*) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGINT) == 1, syscall(SYS_gettid) != getpid());
    return TW_OK;
  });
  sched_getaffinity(0, sizeof after, &after);
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
}

TEST(Pool, WorkersRoundAsTheCallerDoes) {
  const Context context = make_context(2);
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    on_every_thread(context, 2, [&](tw_worker*) {
      const volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
      return TW_OK;
    });
  }
}

TEST(Pool, AForkedChildStartsItsOwnThreads) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers cannot follow threads that start after a fork";
  const Context context = make_context(3);
  ASSERT_TRUE(visits_each_once(context, 1000));
  EXPECT_TRUE(succeeds_in_child([&] {
    return on_every_thread(context, 3, [](tw_worker*) { return TW_OK; }) == TW_OK &&
           visits_each_once(context, 1000);
  }));
  EXPECT_TRUE(visits_each_once(context, 1000));
}

TEST(Pool, WorksWhenThreadsCannotBeStarted) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers need unlimited address space";
  EXPECT_TRUE(succeeds_in_child([] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * getpagesize() + (1 << 20);  // No room for a new stack.
    const rlimit limit = {bytes, bytes};
    return setrlimit(RLIMIT_AS, &limit) == 0 && visits_each_once(make_context(64), 1000);
  }));
}

TEST(Arenas, AreZeroedAlignedDisjointAndPadded) {
  for (const int64_t bytes : {1, 4096, 3 << 20}) {
    const Context context = make_context(3);
    ASSERT_EQ(tw_reserve(context.get(), bytes, bytes), TW_OK);
    const std::vector<char> zeros(bytes + 64, 0);
    const auto check_and_fill = [&](void* arena) {
      EXPECT_EQ(reinterpret_cast<uintptr_t>(arena) % TW_ARENA_ALIGNMENT, 0);
      EXPECT_EQ(std::memcmp(arena, zeros.data(), zeros.size()), 0);
      std::memset(arena, 1, bytes);
    };
    check_and_fill(tw_call_arena(context.get()));
    std::mutex mutex;
    on_every_thread(context, 3, [&](tw_worker* worker) {
      const std::scoped_lock lock(mutex);
      check_and_fill(tw_worker_arena(worker));
      return TW_OK;
    });
  }
}

TEST(Arenas, StayPutUnlessTheyGrow) {
  const Context context = make_context(2);
  ASSERT_EQ(tw_reserve(context.get(), 1000, 1000), TW_OK);
  char* arena = static_cast<char*>(tw_call_arena(context.get()));
  *arena = 5;
  EXPECT_EQ(tw_reserve(context.get(), 10, 1 << 20), TW_OK);
  EXPECT_EQ(tw_reserve(context.get(), INT64_MAX, 0), TW_OUT_OF_MEMORY);
  EXPECT_EQ(tw_reserve(context.get(), 0, int64_t{1} << 58), TW_OUT_OF_MEMORY);
  EXPECT_EQ(tw_call_arena(context.get()), arena);
  EXPECT_EQ(*arena, 5);
}

}  // namespace
}  // namespace tw
