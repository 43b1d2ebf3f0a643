#include <gtest/gtest.h>

#include <cmath>

#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "rules/fallback.h"
#include "rules/rules.h"
#include "search/mutators.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

const Target kHopper = gpu_target(cuda_gpu(90));

/// With no fallback, so that a refused step fails the test.
void strict_rules(Schedule& s) { apply_rules(s, OnRefusal::fail); }

std::vector<DeviceFunc> launches(const Schedule& plain) {
  return lower(run_space(plain, strict_rules, {}).schedule.func(), plain.target()).kernels;
}

std::vector<DeviceFunc> launches(const std::string& kernel, const SizeValues& sizes,
                                 const Target& target = kHopper) {
  return launches(test::workload(kernel, sizes, {}, target));
}

int64_t blocks(const DeviceFunc& kernel) {
  return as_int(kernel.grid[0]).value() * as_int(kernel.grid[1]).value() *
         as_int(kernel.grid[2]).value();
}

/// Whether every access to the device's memory takes 16 bytes.
bool moves_whole_vectors(const DeviceFunc& kernel) {
  bool whole = true;
  const auto is_global = [&](const Buffer& buffer) {
    return any_of(kernel.params, [&](const Param& param) { return param.buffer == buffer; });
  };
  visit<Load>(kernel.body, [&](const Load& read) { whole = whole && !is_global(read.buffer); });
  visit<Store>(kernel.body, [&](const Store& store) { whole = whole && !is_global(store.buffer); });
  visit<Copy>(kernel.body, [&](const Copy& copy) {
    if (is_global(copy.to.buffer) || is_global(copy.from.buffer))
      whole = whole && copy.count * size_of(copy.to.buffer->dtype) == kGpuVectorBytes;
  });
  return whole;
}

TEST(GpuRules, AProductGoesThroughSharedMemoryInWholeVectors) {
  const auto kernels = launches("dense_gelu", {{"M", 4096}, {"N", 4096}, {"K", 4096}});
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(kernels[0].shared.size(), 2);
  EXPECT_TRUE(has_node<Fence>(kernels[0].body));
  EXPECT_TRUE(moves_whole_vectors(kernels[0]));
}

TEST(GpuRules, AProductsGridIsCrossedInGroupsThatTheMutatorVaries) {
  const Schedule plain =
      test::workload("matmul", {{"M", 4096}, {"N", 8192}, {"K", 256}}, {}, kHopper);
  const auto grid_with = [&](const Pins& pins) {
    const Schedule s = run_space(plain, strict_rules, pins).schedule;
    const DeviceFunc kernel = lower(s.func(), kHopper).kernels.at(0);
    return mapped(kernel.grid, [](const Expr& extent) { return as_int(extent).value(); });
  };
  const auto usual = grid_with({});
  EXPECT_EQ(usual[0], 8);
  const int64_t rows = usual[0] * usual[2];
  EXPECT_EQ(grid_with({{"c.group", {2}}}), (std::vector<int64_t>{2, usual[1], rows / 2}));
  EXPECT_EQ(grid_with({{"c.group", {1}}, {"c.rows_first", {1}}}),
            (std::vector<int64_t>{1, rows, usual[1]}));

  const SpacePoint parent = run_space(plain, strict_rules, {});
  Random random(1);
  Pins pins;
  for (int draw = 0; draw < 20; ++draw) rebind_threads(parent.schedule.trace(), pins, random);
  EXPECT_TRUE(pins.contains("c.group"));
}

TEST(GpuRules, MoreBatchesThanAnAxisOfTheGridTakesAreRemapped) {
  const auto kernels = launches("batch_matmul", {{"B", 70000}, {"M", 512}, {"N", 512}, {"K", 8}});
  EXPECT_GE(as_int(kernels.at(0).grid[0]).value(), 70000);
  EXPECT_GT(as_int(kernels.at(0).grid[1]).value(), 1);
}

TEST(GpuRules, TensorCoresAreUsedWhereTheDeviceHasThem) {
  const SizeValues sizes = {{"M", 197}, {"N", 509}, {"K", 131}};
  for (const char* kernel : {"matmul_f16", "matmul_int8"}) {
    EXPECT_TRUE(has_node<MatrixMultiply>(launches(kernel, sizes).at(0).body)) << kernel;
    EXPECT_FALSE(
        has_node<MatrixMultiply>(launches(kernel, sizes, gpu_target(cuda_gpu(75))).at(0).body));
  }
  EXPECT_FALSE(has_node<MatrixMultiply>(launches("matmul", sizes).at(0).body));
}

TEST(GpuRules, ARowIsReadOnceAndStaysInRegisters) {
  for (const char* name : {"softmax", "add_layernorm", "unseen/rmsnorm"}) {
    const auto kernels = launches(name, {{"M", 8192}, {"N", 1024}});
    ASSERT_EQ(kernels.size(), 1) << name;
    EXPECT_TRUE(moves_whole_vectors(kernels[0])) << name;
    EXPECT_FALSE(has_node<Barrier>(kernels[0].body)) << name;
  }
}

TEST(GpuRules, ALongReductionWithFewResultsStillFillsTheDevice) {
  for (const auto& kernels : {launches("total", {{"N", 100000007}}),
                              launches("unseen/column_sums", {{"M", 1000000}, {"N", 40}}),
                              launches("matmul", {{"M", 64}, {"N", 64}, {"K", 65536}})}) {
    ASSERT_EQ(kernels.size(), 2);
    EXPECT_GE(2 * blocks(kernels[0]), kHopper.gpu->multiprocessors);
  }
}

TEST(GpuRules, ATransposeTurnsTilesInSharedMemory) {
  EXPECT_EQ(launches("transpose", {{"M", 1000}, {"N", 3000}}).at(0).shared.size(), 1);
}

TEST(GpuRules, TheDefaultFitsEvenATinyDevice) {
  const Target tiny =
      gpu_target({.max_threads = 8, .max_block = {8, 2, 1}, .shared_bytes = 128, .warp_size = 4});
  Fallbacks fallbacks;  // It has too little shared memory for tiles.
  for (const char* name : {"softmax", "transpose", "add_layernorm"}) {
    const Schedule made =
        default_point(test::workload(name, {{"M", 300}, {"N", 500}}, {}, tiny), fallbacks).schedule;
    EXPECT_FALSE(lower(made.func(), tiny).kernels.empty()) << name;
  }
  const Schedule made =
      default_point(test::workload("matmul", {{"M", 64}, {"N", 64}, {"K", 64}}, {}, tiny),
                    fallbacks)
          .schedule;
  EXPECT_EQ(lower(made.func(), tiny).kernels.size(), 1);
}

TEST(GpuRules, OpenSizesGetLaunchesToo) {
  for (const char* name : {"matmul", "softmax", "total", "transpose", "stencil"})
    EXPECT_EQ(launches(name, {}).size(), 1) << name;
}

TEST(GpuRules, TensorCoresAreUsedWhereTheRowsMayBeNone) {
  const auto source = KernelSource::parse(read_file(TW_SOURCE_DIR "/workloads/matmul_f16.tw"));
  const Func func = source.instantiate({{"N", 4096}, {"K", 4096}}, {"b"}, {{"M", {0, 256}}});
  EXPECT_TRUE(has_node<MatrixMultiply>(launches({func, kHopper}).at(0).body));
}

TEST(GpuRules, InstancesReplayFromJson) {
  Random random(0);
  for (const char* name : {"matmul", "matmul_f16"}) {
    const Schedule plain = test::workload(name, {{"M", 300}, {"N", 512}, {"K", 200}}, {}, kHopper);
    for (int i = 0; i < 3; ++i) {
      const SpacePoint point = run_space(plain, strict_rules, {}, &random);
      Schedule replayed = plain;
      replayed.replay(Trace::from_json(point.schedule.trace().to_json()));
      EXPECT_TRUE(equal(replayed.func(), point.schedule.func()));
    }
  }
}

}  // namespace
}  // namespace tw
