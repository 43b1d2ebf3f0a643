#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "runtime/core/core.h"
#include "runtime/core/os.h"
#include "scratch_folder.h"

namespace tw {
namespace {

class CpuQuota : public testing::Test {
 protected:
  int32_t quota() const { return tw_os_cpu_quota(root.path().c_str()); }
  ScratchFolder root;
};

TEST_F(CpuQuota, IsAbsentWithoutControlGroups) {
  EXPECT_EQ(quota(), INT32_MAX);
  root.put("proc/self/mountinfo", "nonsense\n - \n - cgroup2\n1 - cgroup x cpu\n");
  root.put("proc/self/cgroup", "\n:\n0::/\n");
  EXPECT_EQ(quota(), INT32_MAX);
}

TEST(FreeMemory, IsWhatTheMachineHasAndTheContainerAllows) {
  const ScratchFolder root;
  const auto bytes = [&] { return tw_os_free_memory(root.path().c_str()); };
  root.put("proc/meminfo", "MemFree: 1 kB\nSwapFree: 2 kB\n");
  EXPECT_EQ(bytes(), INT64_MAX);
  root.put("proc/meminfo", "MemAvailable: 8 kB\nSwapFree: 2 kB\n");
  EXPECT_EQ(bytes(), 10 * 1024);
  root.put("proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
  root.put("proc/self/cgroup", "0::/pod/box\n");
  root.put("cg/pod/box/memory.max", "max\n");
  root.put("cg/pod/memory.max", "4096\n");
  EXPECT_EQ(bytes(), 4096);
}

TEST_F(CpuQuota, IsTheTightestOfNestedVersion2Groups) {
  root.put("proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
  root.put("proc/self/cgroup", "0::/pod/box/job\n");
  root.put("cg/pod/box/job/cpu.max", "max 100000\n");
  root.put("cg/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(quota(), INT32_MAX);
  root.put("cg/pod/box/cpu.max", "800000 100000\n");
  EXPECT_EQ(quota(), 8);
  root.put("cg/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(quota(), 3);
  root.put("cg/cpu.max", "1000 100000\n");
  EXPECT_EQ(quota(), 1);
}

TEST_F(CpuQuota, ReadsVersion1WhereOnlyTheContainerIsMounted) {
  root.put("proc/self/mountinfo",
           "38 36 0:34 /docker/a /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
           "37 36 0:33 /docker/a /cg/cpu ro - cgroup cgroup rw,cpuacct,cpu\n");
  root.put("proc/self/cgroup", "3:cpuset:/elsewhere\n2:cpu,cpuacct:/docker/a/job\n0::/\n");
  root.put("cg/cpu/job/cpu.cfs_quota_us", "-1\n");
  root.put("cg/cpu/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota(), INT32_MAX);
  root.put("cg/cpu/cpu.cfs_quota_us", "100000\n");
  root.put("cg/cpu/cpu.cfs_period_us", "50000\n");
  EXPECT_EQ(quota(), 2);
  root.put("proc/self/cgroup", "2:cpu,cpuacct:/docker/ab\n");
  EXPECT_EQ(quota(), INT32_MAX);
}

TEST(AvailableThreads, FollowTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(tw_available_threads(), 1);
  }).join();
}

}  // namespace
}  // namespace tw
