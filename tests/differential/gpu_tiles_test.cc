// Products that are tiled through shared memory: in registers, and on tensor cores.
#include "differential/by_hand.h"

namespace tw::differential {
namespace {

struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  DType a = DType::f32;
  DType b = DType::f32;
  bool a_is_transposed = false;
  bool b_is_transposed = false;

  Program program() const {
    using Words = std::vector<std::string>;
    const DType wide = is_float(a) ? DType::f32 : DType::i32;
    const std::string sum =
        fmt::format("c[i < M, j < N] = sum({0}(a[{1}]) * {0}(b[{2}]) for k < K);", name_of(wide),
                    a_is_transposed ? "k, i" : "i, k", b_is_transposed ? "j, k" : "k, j");
    return {.sizes = {{"M", m}, {"N", n}, {"K", k}},
            .tensors = {{"a", a, a_is_transposed ? Words{"K", "M"} : Words{"M", "K"}},
                        {"b", b, b_is_transposed ? Words{"N", "K"} : Words{"K", "N"}},
                        {"c", wide, {}, Role::intermediate, sum},
                        {"y", wide, {"M", "N"}, Role::output, "y[i, j] = c[i, j] + 1;"}},
            .full_range = true};
  }
};

/// All threads, `ys` by `xs` of them, fetch a tile at `loop`, `run` elements at a time.
BlockRef fetch(ByHand& s, const std::string& tensor, LoopRef loop, int64_t ys, int64_t xs,
               int64_t run, int64_t depth) {
  const BlockRef copy = s.cache_read(s->block("c"), tensor, "shared");
  s->compute_at(copy, loop);
  const Loops parts = s->split(s->fuse(s->own_loops(copy)), {ys, xs, run});
  s.bind(parts[1], "threadIdx.y");
  s.bind(parts[2], "threadIdx.x");
  s.vectorize(parts[3]);
  s->apply<prim::PipelineFetch>(copy, depth);
  return copy;
}

/// A block of 2 x 4 threads takes 8 x 16 elements, and a thread's rows are not adjacent.
void tile_in_registers(ByHand& s, int64_t depth) {
  const auto tile = [&](const Loops& loops, const Loops& terms) {
    const Loops i = s->split(loops[0], {2, 2, 2});
    const Loops j = s->split(loops[1], {4, 4});
    Loops order = {i[0], j[0], i[2], j[1]};
    append(order, terms);
    append(order, Loops{i[1], i[3], j[2]});
    s->reorder(order);
    s.bind(i[2], "threadIdx.y");
    s.bind(j[1], "threadIdx.x");
    s.vectorize(j[2]);
    return order;
  };
  const Loops loops = s.loops("c");
  const Loops k = s->split(loops[2], {4});
  const Loops order = tile(loops, k);
  s.bind(order[0], "blockIdx.y");
  s.bind(order[1], "blockIdx.x");
  for (const char* tensor : {"a", "b"}) fetch(s, tensor, k[0], 2, 4, 4, depth);
  s->reverse_compute_at(s->block("y"), order[1]);
  tile(s.loops("y"), {});
  s.set_scope("c", "local");
}

TEST(GpuTiles, AnyShapeIsRightAtAnyDepthOfPipeline) {
  for (const Gpu& gpu : {Gpu(), cuda_gpu(90)}) {
    for (const Product& product : {Product{16, 32, 16}, {11, 20, 12}, {9, 19, 13}, {3, 5, 6}}) {
      for (const int64_t depth : {1, 2, 3}) {
        ByHand s(product.program(), gpu);
        tile_in_registers(s, depth);
        s.checked();
      }
    }
  }
}

TEST(GpuTiles, APipelineHasOneBarrierInEachIterationAndAPlainLoopTwo) {
  for (const Gpu& gpu : all_gpus()) {
    for (const int64_t depth : {1, 2, 4}) {
      ByHand s(Product{8, 16, 24}.program(), gpu);
      tile_in_registers(s, depth);
      const DeviceFunc kernel = s.lowered().kernels.back();
      EXPECT_EQ(count_of<Barrier>(kernel.body), depth == 1 ? 2 : 1);
      EXPECT_EQ(has_node<Fence>(kernel.body), depth > 1 && gpu.has_tensor_cores());
      visit<Copy>(kernel.body, [](const Copy& copy) { EXPECT_EQ(copy.count, 4); });
      s.expect_no_spare_barrier();
    }
  }
}

TEST(GpuTiles, TheSteadyLoopOfARaggedProductTestsOnlyItsFetches) {
  ByHand s(Product{21, 35, 30}.program(), cuda_gpu(90));
  tile_in_registers(s, 1);
  const Stmt body = s.lowered().kernels.back().body;
  int steady_loops = 0;
  visit<For>(body, [&](const For& loop) {
    if (!is_const(loop.extent, 7)) return;
    ++steady_loops;
    visit<If>(loop.body, [](const If& branch) {
      visit<Store>(branch.then_body,
                   [](const Store& store) { EXPECT_NE(store.buffer->name, "c.acc"); });
    });
  });
  EXPECT_EQ(steady_loops, 1) << to_string(body);
}

/// Two warps take 32 x 32 elements.
void tile_on_tensor_cores(ByHand& s, const Product& product, const std::string& intrinsic,
                          bool swizzles = true) {
  const int64_t run = kGpuVectorBytes / size_of(product.a);
  const BlockRef c = s->block("c");
  const Loops loops = s.loops("c");
  const Loops i = s->split(loops[0], {2, 16});
  const Loops j = s->split(loops[1], {2, 2, 8});
  const Loops k = s->split(loops[2], {2, 2 * run});
  s->reorder({i[0], j[0], j[1], k[0], k[1], i[1], j[2], i[2], j[3], k[2]});
  s.bind(i[0], "blockIdx.y");
  s.bind(j[0], "blockIdx.x");
  s.bind(j[1], "threadIdx.y");
  for (const std::string tensor : {"a", "b"}) {
    const BlockRef copy = fetch(s, tensor, k[0], 2, 32, run, 3);
    if (swizzles) s->apply<prim::SwizzleRows>(copy);
    s->compute_at(s.cache_read(c, tensor + "_shared", "warp"), k[1]);
  }
  s->reverse_compute_at(s->block("y"), j[1]);
  s.set_scope("c", "warp");
  s->apply<prim::Tensorize>(c, intrinsic);
}

TEST(GpuTensorCores, AnyShapeIsRight) {
  using enum DType;
  const std::vector<std::pair<Product, std::string>> cases = {
      {{17, 24, 328, f16, f16}, "mma_f16"},
      {{33, 9, 41, f16, f16}, "mma_f16"},
      {{1, 40, 72, bf16, bf16, false, true}, "mma_bf16"},
      {{40, 1, 1, bf16, bf16, true, false}, "mma_bf16"},
      {{34, 32, 40, f16, f16, true, true}, "mma_f16"},
      {{5, 33, 80, u8, i8, false, true}, "mma_u8_i8"},
      {{33, 7, 67, i8, i8}, "mma_i8"},
  };
  for (const auto& [product, intrinsic] : cases) {
    ByHand s(product.program(), cuda_gpu(80));
    tile_on_tensor_cores(s, product, intrinsic);
    EXPECT_TRUE(has_node<MatrixMultiply>(s.checked().body));
  }
}

TEST(GpuTensorCores, OperandsComeByAsynchronousCopiesAndMatrixLoadsWithNoBankConflict) {
  using enum DType;
  for (const Product& product : {Product{32, 32, 96, f16, f16},
                                 {40, 32, 96, f16, f16, true, true},
                                 {32, 32, 192, u8, u8, false, true}}) {
    for (const bool swizzles : {true, false}) {
      ByHand s(product.program(), cuda_gpu(90));
      tile_on_tensor_cores(s, product, product.a == f16 ? "mma_f16" : "mma_u8", swizzles);
      const LoweredKernel module = s.lowered();
      const Stmt& body = module.kernels.back().body;
      visit<Load>(body, [](const Load& read) { EXPECT_TRUE(read.buffer->name.starts_with("c")); });
      visit<MatrixLoad>(body, [](const MatrixLoad& read) { EXPECT_EQ(read.count, 4); });
      visit<Copy>(body, [](const Copy& copy) {
        EXPECT_EQ(copy.asynchronous, copy.to.buffer->name != "y");
      });
      EXPECT_EQ(s.run(module) == 0, swizzles);
    }
  }
}

TEST(GpuTensorCores, AnInstructionNeedsFragmentsAndAFragmentAnInstruction) {
  const Product product = {16, 8, 16, DType::f16, DType::f16};
  ByHand direct(product.program(), cuda_gpu(90));
  direct->apply<prim::Tensorize>(direct->block("c"), std::string("mma_f16"));
  direct.bind(direct.loops("y")[0], "blockIdx.x");
  EXPECT_THAT([&] { direct.lowered(); }, refused("cache_read both of them in the scope 'warp'"));

  ByHand unused(product.program(), cuda_gpu(90));
  const LoopRef row = unused.loops("y")[0];
  unused.bind(row, "blockIdx.x");
  unused->compute_at(unused->block("c"), row);
  unused.set_scope("c", "warp");
  EXPECT_THAT([&] { unused.lowered(); }, refused("neither an operand nor a result of a matrix"));

  ByHand old(product.program(), cuda_gpu(75));
  EXPECT_THAT([&] { old->apply<prim::Tensorize>(old->block("c"), std::string("mma_f16")); },
              refused("this target lacks 'mma_f16'"));
}

}  // namespace
}  // namespace tw::differential
