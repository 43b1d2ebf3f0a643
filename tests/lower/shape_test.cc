// What lowering makes of real kernels. That the values are right is the differential test's job.
#include <gtest/gtest.h>

#include "default_schedule.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw {
namespace {

LoweredKernel lowered(const Schedule& plain) {
  return lower(default_schedule(plain).func(), plain.target());
}

/// The bodies of the loops that hold no loop and add up products.
std::vector<Stmt> inner_loops(const Func& func) {
  std::vector<Stmt> bodies;
  visit<For>(func.body, [&](const For& loop) {
    if (has_node<MulAdd>(loop.body) && !has_node<For>(loop.body)) bodies.push_back(loop.body);
  });
  return bodies;
}

TEST(Lowering, NoReductionLoopOfARaggedMatmulHasABranchOrAMask) {
  const LoweredKernel module =
      lowered(test::workload("matmul", {{"M", 509}, {"N", 1021}, {"K", 257}}, {"b"}));
  const std::vector<Stmt> bodies = inner_loops(module.run);
  ASSERT_GE(bodies.size(), 2);
  for (const Stmt& body : bodies) {
    EXPECT_FALSE(has_node<If>(body) || has_node<Select>(body));
    visit<Load>(body, [](const Load& read) { EXPECT_FALSE(read.mask.defined()); });
    visit<Store>(body, [](const Store& store) {
      EXPECT_EQ(store.value.lanes(), 8);
      // A constant place on the stack is a register.
      EXPECT_TRUE(as_int(store.indices[0].as<Ramp>()->base));
    });
  }
}

TEST(Lowering, AConstantIsPackedOnceAndNotReadAgain) {
  const LoweredKernel module =
      lowered(test::workload("dense_gelu", {{"M", 64}, {"N", 96}, {"K", 80}}, {"w", "bias"}));
  ASSERT_EQ(module.run.params.back().role, ParamRole::packed);
  visit<Load>(module.run.body, [](const Load& read) { EXPECT_NE(read.buffer->name, "w"); });
  visit<Store>(module.prepare.body, [&](const Store& store) {
    EXPECT_EQ(store.buffer, module.run.params.back().buffer);
  });
  EXPECT_TRUE(has_node<Store>(module.prepare.body));
}

TEST(Lowering, ATransposeMovesWholeVectors) {
  const LoweredKernel module = lowered(test::workload("transpose", {{"M", 256}, {"N", 256}}));
  EXPECT_TRUE(has_node<Shuffle>(module.run.body));
  visit<Ramp>(module.run.body, [](const Ramp& lanes) { EXPECT_TRUE(is_const(lanes.stride, 1)); });
}

int64_t scratch_bytes(const Schedule& plain) {
  const Func run = lowered(plain).run;
  return *as_int(run.call_arena_bytes) + *as_int(run.worker_arena_bytes);
}

TEST(Lowering, AttentionsScratchDoesNotGrowWithTheSquareOfItsLength) {
  for (const int64_t heads : {1, 12}) {
    for (const int64_t length : {1024, 4096, 16384}) {
      EXPECT_LT(
          scratch_bytes(test::workload("attention", {{"H", heads}, {"L", length}, {"D", 64}})),
          length * 2048)
          << heads << " heads of " << length;
    }
  }
}

TEST(Lowering, AConvolutionHasNoIm2colBuffer) {
  const SizeValues sizes = {{"N", 1},  {"C", 32}, {"H", 112}, {"W", 112},
                            {"F", 32}, {"R", 5},  {"S", 5},   {"PAD", 2}};
  EXPECT_LT(scratch_bytes(test::workload("conv2d", sizes, {"w", "bias"})), 2 * 32 * 112 * 112 * 4);
}

TEST(Lowering, ScratchIsAskedForOncePerTask) {
  const Func run = lowered(test::workload("attention", {{"H", 12}, {"L", 512}, {"D", 64}})).run;
  int requests = 0;
  int buffers = 0;
  visit<Context>(run.body, [&](const Context&) { ++requests; });
  visit<Allocate>(run.body,
                  [&](const Allocate& memory) { buffers += memory.arena.defined() ? 1 : 0; });
  EXPECT_EQ(requests, 1);
  EXPECT_GT(buffers, 1);
  ASSERT_NE(run.body.as<Team>(), nullptr);
  EXPECT_NE(run.body.as<Team>()->body.as<Let>(), nullptr);
}

TEST(Lowering, EditsARealKernelInPlace) {
  const Schedule plain = test::workload("dense_gelu", {{"M", 127}, {"N", 509}, {"K", 257}}, {"w"});
  Func func = default_schedule(plain).func();
  const MutationCounts before = mutation_counts();
  lower(std::move(func), plain.target());
  EXPECT_GT(mutation_counts().in_place - before.in_place, 100);
}

}  // namespace
}  // namespace tw
