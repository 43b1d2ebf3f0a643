// The pool on a machine of 64 processors that the test makes up. It counts steps, and reads no
// clock.
#include <gtest/gtest.h>

#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <semaphore>
#include <set>
#include <utility>

#include "runtime/core/os.h"
#include "runtime/regions.h"
#include "support/random.h"

namespace {

constexpr int kProcessors = 64;
constexpr int kDomains = 6;  // So they are of unequal sizes, and no power of two.

std::atomic<int> threads_seen = 0;
/// Threads that start one after another are in different domains.
thread_local const int own_cpu = threads_seen++ % kProcessors;
thread_local uint64_t own_affinity = ~uint64_t{0};
thread_local std::vector<int> offered_seats;

}  // namespace

// The linker puts these in place of the system's.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
int32_t __wrap_tw_os_cpu() { return own_cpu; }
int32_t __wrap_tw_cache_domain(int32_t cpu) { return cpu % kDomains; }
int32_t __wrap_tw_within_quota(int32_t processors) { return processors; }
void __wrap_tw_os_confine_thread(pthread_t /*thread*/, const tw_cpu_set* /*cpus*/) {}
int32_t __wrap_tw_os_allowed_cpus(tw_cpu_set* allowed) {
  *allowed = {{own_affinity}};
  return std::popcount(own_affinity);
}
int32_t __wrap_tw_os_process_cpus(tw_cpu_set* allowed) {
  *allowed = {{~uint64_t{0}}};
  return kProcessors;
}
void note_offer(int seat) { offered_seats.push_back(seat); }
long counted_steps();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tw {
namespace {

struct Member {
  tw_worker* worker = nullptr;
  int domain = 0;
  std::vector<int> woke;
};

/// Holds every thread in its task, and lets the caller claim in the name of any, by seat.
void with_whole_team(int size, int64_t iterations, FunctionRef<void(std::vector<Member>&)> use) {
  const Context context = make_context(size);
  ASSERT_EQ(tw_reserve(context.get(), 0, 1), TW_OK);
  // After this the pool knows where its threads run.
  on_every_thread(context, size, [](tw_worker*) {
    offered_seats.clear();
    return TW_OK;
  });
  std::mutex mutex;
  std::map<void*, Member> by_arena;
  std::latch arrived(size);
  std::latch used(1);
  const auto caller = std::this_thread::get_id();
  parallel(context, iterations, [&](tw_worker* worker) {
    {
      const std::scoped_lock lock(mutex);
      by_arena[tw_worker_arena(worker)] = {worker, own_cpu % kDomains,
                                           std::exchange(offered_seats, {})};
    }
    arrived.arrive_and_wait();
    if (std::this_thread::get_id() == caller) {
      std::vector<Member> members;
      members.reserve(size);
      for (const auto& [arena, member] : by_arena) members.push_back(member);
      use(members);
      used.count_down();
    }
    used.wait();
    return TW_OK;
  });
}

/// Cuts between domains are uneven, and may add the levels of a tree of the domains.
int deepest(int size) {
  return static_cast<int>(std::bit_width(size - 1U) + std::bit_width(kDomains - 1U));
}

class TeamOf : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Threads, TeamOf, testing::Values(64, 256));

TEST_P(TeamOf, WakesAsATreeThatEntersEachDomainOnce) {
  const int size = GetParam();
  with_whole_team(size, size, [&](const std::vector<Member>& members) {
    ASSERT_EQ(members.size(), size);
    // The offers that are made one after another until a seat has its own.
    std::vector<int> wait(size, 0);
    int crossings = 0;
    std::set<int> domains;
    for (int seat = 0; seat < size; ++seat) {
      domains.insert(members[seat].domain);
      for (int turn = wait[seat]; const int other : members[seat].woke) {
        EXPECT_EQ(std::exchange(wait[other], ++turn), 0);
        crossings += members[seat].domain != members[other].domain ? 1 : 0;
      }
    }
    EXPECT_EQ(std::ranges::count(wait, 0), 1);
    EXPECT_LE(std::ranges::max(wait), deepest(size));
    // Earlier tests may have left enough idle threads in one domain for the smaller team.
    EXPECT_GE(domains.size(), size > kProcessors ? 2 : 1);
    EXPECT_EQ(crossings, domains.size() - 1);
    RecordProperty("offers", std::ranges::max(wait));
  });
}

TEST_P(TeamOf, StealsInFewStepsAndFromItsOwnDomainFirst) {
  const int size = GetParam();
  constexpr int kEach = 20;
  with_whole_team(size, int64_t{size} * kEach, [&](const std::vector<Member>& members) {
    std::map<int, int64_t> left_in_domain;
    for (const Member& member : members) left_in_domain[member.domain] += kEach;
    std::vector<int> visits(size_t{kEach} * size, 0);
    std::vector<const Member*> working;
    working.reserve(size);
    for (const Member& member : members) working.push_back(&member);

    Random random(size);
    long most_steps = 0;
    while (!working.empty()) {
      // Early seats get far more turns, so they steal much.
      const auto chosen = working.begin() + random.below(1 + random.below(std::ssize(working)));
      const Member& member = **chosen;
      std::array<int64_t, 2> range{};
      const long before = counted_steps();
      const bool claimed = tw_claim(member.worker, range.data()) != 0;
      most_steps = std::max(most_steps, counted_steps() - before);
      if (!claimed) {
        EXPECT_EQ(std::ranges::count(visits, 1), visits.size());
        working.erase(chosen);
        continue;
      }
      const int domain = members[range[0] / kEach].domain;
      EXPECT_TRUE(domain == member.domain || left_in_domain[member.domain] == 0);
      left_in_domain[domain] -= range[1] - range[0];
      for (int64_t i = range[0]; i < range[1]; ++i) ++visits[i];
    }
    // At each level two reads on the way down, and two writes on the way up.
    EXPECT_LE(most_steps, 4 * deepest(size));
    RecordProperty("steps", static_cast<int>(most_steps));
  });
}

/// A thread that runs regions, and tells which threads were in its latest.
class Caller {
 public:
  Caller(int threads, uint64_t affinity)
      : thread_([=, this](const std::stop_token& stop) {
          own_affinity = affinity;
          const Context context = make_context(threads);
          while (!stop.stop_requested()) run(context);
        }) {}

  std::set<std::thread::id> team() {
    const std::scoped_lock lock(mutex_);
    return team_;
  }

 private:
  void run(const Context& context) {
    std::set<std::thread::id> seen;
    parallel(context, 1000, [&](tw_worker* worker) {
      {
        const std::scoped_lock lock(mutex_);
        seen.insert(std::this_thread::get_id());
      }
      each_claim(worker, [](int64_t, int64_t) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      });
      return TW_OK;
    });
    const std::scoped_lock lock(mutex_);
    team_ = std::move(seen);
  }

  std::mutex mutex_;
  std::set<std::thread::id> team_;
  std::jthread thread_;
};

/// Whether the callers come to have disjoint teams of those sizes.
bool settle_at(const std::vector<std::pair<Caller*, size_t>>& expected) {
  for (int attempt = 0; attempt < 20000; ++attempt) {
    std::set<std::thread::id> all;
    size_t total = 0;
    bool sizes_agree = true;
    for (const auto& [caller, size] : expected) {
      auto team = caller->team();
      sizes_agree = sizes_agree && team.size() == size;
      all.merge(team);
      total += size;
    }
    if (sizes_agree && all.size() == total) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

constexpr uint64_t kAll = ~uint64_t{0};

TEST(Callers, ShareTheProcessorsAndTakeWhatOthersLeave) {
  Caller first(64, kAll);
  ASSERT_TRUE(settle_at({{&first, 64}}));
  {
    Caller second(64, kAll);
    ASSERT_TRUE(settle_at({{&first, 32}, {&second, 32}}));
  }
  ASSERT_TRUE(settle_at({{&first, 64}}));
  Caller modest(4, kAll);
  EXPECT_TRUE(settle_at({{&first, 60}, {&modest, 4}}));
}

TEST(Callers, OnProcessorsOfTheirOwnGetAThreadForEach) {
  Caller low(64, kAll >> 32);
  Caller high(64, kAll << 33);
  Caller pinned(64, uint64_t{1} << 32);
  EXPECT_TRUE(settle_at({{&low, 32}, {&high, 31}, {&pinned, 1}}));
}

TEST(Callers, BesideALongRegionGetTheirShareAtOnceAndMoreWhenItEnds) {
  std::latch all_taken(1);
  std::latch begun(1);
  std::jthread hog([&] {
    on_every_thread(make_context(64), 64, [&, caller = std::this_thread::get_id()](tw_worker*) {
      if (std::this_thread::get_id() == caller) all_taken.count_down();
      begun.wait();
      return TW_OK;
    });
  });
  all_taken.wait();
  std::atomic<int> present = 0;
  std::counting_semaphore<> came(0);
  std::latch whole(64);
  std::vector<int> visits(10000, 0);
  const auto caller = std::this_thread::get_id();
  parallel(make_context(64), std::ssize(visits), [&](tw_worker* worker) {
    ++present;
    if (std::this_thread::get_id() != caller) {
      came.release();
      whole.arrive_and_wait();
    } else {
      for (int others = 0; others < 31; ++others) came.acquire();
      EXPECT_EQ(present, 32);
      begun.count_down();
      hog.join();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    each_claim(worker, [&](int64_t first, int64_t end) {
      if (first == 0) whole.arrive_and_wait();
      for (int64_t i = first; i < end; ++i) ++visits[i];
    });
    return TW_OK;
  });
  EXPECT_EQ(present, 64);
  EXPECT_EQ(std::ranges::count(visits, 1), visits.size());
}

TEST(Callers, ThatComeAndGoEachGetTheirResult) {
  std::vector<std::jthread> callers(8);
  for (int seed = 0; auto& caller : callers) {
    caller = std::jthread([random = Random(++seed)]() mutable {
      for (int round = 0; round < 100; ++round) {
        const Context context = make_context(2 << random.below(8));
        ASSERT_TRUE(visits_each_once(context, 1 + random.below(3000)));
        std::this_thread::sleep_for(std::chrono::microseconds(random.below(300)));
      }
    });
  }
}

}  // namespace
}  // namespace tw
