// The host's side of a GPU kernel, and the shape of its launches.
#include "differential/by_hand.h"
#include "lower/gpu/passes.h"

namespace tw::differential {
namespace {

using enum ThreadAxis;
using testing::ElementsAre;

Program doubling(int64_t rows, int64_t columns) {
  return {.sizes = {{"M", rows}, {"N", columns}},
          .tensors = {{"x", DType::i32, {"M", "N"}},
                      {"y",
                       DType::i32,
                       {"M", "N"},
                       Role::output,
                       "y[i, j] = 2 * x[i, j] + i32(i) - 3 * i32(j);"}}};
}

void bind_both(ByHand& s, const char* rows, const char* columns) {
  const Loops loops = s.loops("y");
  s.bind(loops[0], rows);
  s.bind(loops[1], columns);
}

std::vector<int64_t> grid_of(const DeviceFunc& kernel) {
  return mapped(kernel.grid, [](const Expr& extent) { return *as_int(extent); });
}

std::vector<ThreadAxis> axes_read(const DeviceFunc& kernel) {
  std::vector<ThreadAxis> axes;
  visit<ThreadIndex>(kernel.body, [&](const ThreadIndex& index) { axes.push_back(index.axis); });
  return axes;
}

DeviceFunc lowered_with(const char* rows, const char* columns) {
  ByHand s(doubling(3, 5), cuda_gpu(90));
  bind_both(s, rows, columns);
  return s.lowered().kernels.back();
}

TEST(RemapThreadAxes, ASwapChangesTheLaunchAndTheBodyAtOnce) {
  const DeviceFunc blocks = gpu::remap_thread_axes(lowered_with("blockIdx.x", "blockIdx.y"),
                                                   {{block_x, block_y}, {block_y, block_x}});
  EXPECT_THAT(grid_of(blocks), ElementsAre(5, 3, 1));
  EXPECT_THAT(axes_read(blocks), ElementsAre(block_y, block_x));

  const DeviceFunc threads =
      gpu::remap_thread_axes(lowered_with("threadIdx.x", "threadIdx.y"), {{thread_x, thread_z}});
  EXPECT_THAT(threads.block, ElementsAre(1, 5, 3));
  EXPECT_THAT(axes_read(threads), ElementsAre(thread_z, thread_y));
}

TEST(RemapThreadAxes, RefusesAMapThatIsNotOneToOne) {
  const DeviceFunc kernel = lowered_with("blockIdx.x", "blockIdx.y");
  const auto remap = [&](const std::map<ThreadAxis, ThreadAxis>& map) {
    return [&kernel, map] { gpu::remap_thread_axes(kernel, map); };
  };
  EXPECT_THAT(remap({{block_x, block_z}, {block_y, block_z}}), refused("cannot both become"));
  EXPECT_THAT(remap({{block_y, block_x}}), refused("cannot both become blockIdx.x"));
  EXPECT_THAT(remap({{block_y, thread_x}}), refused("blockIdx.y cannot become threadIdx.x"));
}

TEST(RemapThreadAxes, MovesBlocksButNotThreadsUnderWarpOperations) {
  ByHand s({.tensors = {{"x", DType::f32, {"4", "32"}},
                        {"y", DType::f32, {"4"}, Role::output, "y[i] = sum(x[i, k] for k < 32);"}}},
           cuda_gpu(90));
  bind_both(s, "blockIdx.x", "threadIdx.x");
  const DeviceFunc kernel = s.lowered().kernels.back();
  EXPECT_THAT([&] { gpu::remap_thread_axes(kernel, {{thread_x, thread_y}}); }, refused("lanes"));
  EXPECT_THAT(grid_of(gpu::remap_thread_axes(kernel, {{block_x, block_z}})), ElementsAre(1, 1, 4));
}

TEST(GpuLaunch, ALongAxisMovesToX) {
  ByHand s(doubling(65537, 1), cuda_gpu(90));
  bind_both(s, "blockIdx.y", "blockIdx.x");
  EXPECT_THAT(grid_of(s.checked()), ElementsAre(65537, 1, 1));
}

TEST(GpuLaunch, TwoLongAxesAreFolded) {
  ByHand real(doubling(70001, 66000), cuda_gpu(90));
  bind_both(real, "blockIdx.y", "blockIdx.z");
  EXPECT_THAT(grid_of(real.lowered().kernels.back()), ElementsAre(70001 * 22000, 3, 1));

  // Those are too many to run, so the same on a device with less room.
  Gpu small = cuda_gpu(90);
  small.max_grid = {20, 4, 4};
  for (const bool is_open : {false, true}) {
    Program program = doubling(11, 13);
    if (is_open) program.open = {"M", "N"};
    ByHand s(program, small);
    bind_both(s, "blockIdx.y", "blockIdx.z");
    const DeviceFunc kernel = s.checked();
    if (!is_open) {
      EXPECT_THAT(grid_of(kernel), ElementsAre(18, 4, 2));
    }
  }
}

TEST(GpuLaunch, ConstantsArePackedOnceAndScratchIsAskedForOnce) {
  ByHand s({.tensors = {{"x", DType::f32, {"9"}},
                        {"w", DType::f32, {"9"}, Role::constant},
                        {"p", DType::f32, {}, Role::intermediate, "p[i < 9] = w[8 - i];"},
                        {"q", DType::f32, {}, Role::intermediate, "q[i < 9] = p[i] * x[i];"},
                        {"r", DType::f32, {}, Role::intermediate, "r[i < 9] = q[8 - i];"},
                        {"y", DType::f32, {"9"}, Role::output, "y[i] = r[8 - i];"}}},
           Gpu());
  for (const char* name : {"p", "q", "r", "y"}) s.bind(s.loops(name)[0], "threadIdx.x");
  s.checked();
  const LoweredKernel module = s.lowered();
  EXPECT_EQ(count_of<Launch>(module.prepare.body), 1);
  EXPECT_EQ(count_of<Launch>(module.run.body), 3);
  EXPECT_EQ(module.run.params.back().role, ParamRole::packed);
  EXPECT_EQ(count_of<Context>(module.run.body), 2);  // The arena and the stream.
  EXPECT_TRUE(is_const(module.run.call_arena_bytes, 8192));
}

TEST(GpuLaunch, WhatADeviceCannotRunIsRefusedBeforeCompiling) {
  ByHand unbound(doubling(3, 5), Gpu());
  EXPECT_THAT([&] { unbound.lowered(); }, refused("no loop of 'y' is bound"));

  ByHand inside_out(doubling(3, 5), Gpu());
  bind_both(inside_out, "threadIdx.x", "blockIdx.x");
  EXPECT_THAT([&] { inside_out.lowered(); }, refused("must be the outermost"));

  ByHand crowded(doubling(32, 64), cuda_gpu(90));
  bind_both(crowded, "threadIdx.y", "threadIdx.x");
  EXPECT_THAT([&] { crowded.lowered(); },
              refused("2048 threads in a block, but the device allows 1024"));

  ByHand large(doubling(2, 9000), Gpu());
  const LoopRef row = large.loops("y")[0];
  large.bind(row, "blockIdx.x");
  const BlockRef copy = large.cache_read(large->block("y"), "x", "shared");
  large.bind(large.loops("x_shared")[0], "blockIdx.x");
  EXPECT_THAT([&] { large.lowered(); }, refused("'x_shared' would have to outlive this launch"));
  large->compute_at(copy, row);
  EXPECT_THAT([&] { large.lowered(); }, refused("36000 bytes of shared memory (for x_shared)"));
  large.set_scope("x_shared", "local");
  EXPECT_THAT([&] { large.lowered(); }, refused("36000 bytes for the tensors of each thread"));
}

TEST(GpuLaunch, BindRefusesWhatCouldRace) {
  ByHand twice(doubling(3, 5), Gpu());
  EXPECT_THAT([&] { bind_both(twice, "threadIdx.x", "threadIdx.x"); },
              refused("would depend on two loops bound to threadIdx.x"));

  ByHand sums({.tensors = {{"x", DType::f32, {"600"}},
                           {"y", DType::f32, {}, Role::output, "y = sum(x[k] for k < 600);"}}},
              Gpu());
  const LoopRef terms = sums.loops("y")[0];
  EXPECT_THAT([&] { sums.bind(terms, "blockIdx.x"); }, refused("rfactor it first"));
  EXPECT_THAT([&] { sums.bind(terms, "threadIdx.x"); }, refused("at most 256"));
  EXPECT_THAT([&] { sums.bind(terms, "vthread.x"); }, refused("there is no axis 'vthread.x'"));
  EXPECT_THAT([&] { sums->apply<prim::Parallel>(terms); }, refused("the target is a GPU"));
}

}  // namespace
}  // namespace tw::differential
