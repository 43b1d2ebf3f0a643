// What the threads of a block do together.
#include "differential/by_hand.h"

namespace tw::differential {
namespace {

Program of_rows(int64_t rows, int64_t length, const std::string& term) {
  return {.sizes = {{"M", rows}, {"N", length}},
          .tensors = {{"x", DType::f32, {"M", "N"}},
                      {"y", DType::f32, {"M"}, Role::output, "y[i] = " + term + ";"}}};
}

TEST(GpuThreads, IdleThreadsGiveTheIdentityAndReachEveryBarrier) {
  for (const Gpu& gpu : all_gpus()) {
    ByHand s(of_rows(2, 20, "max(-1 - abs(x[i, k]) for k < N)"), gpu);
    const Loops loops = s.loops("y");
    s.bind(loops[0], "blockIdx.x");
    s.bind(s->split(loops[1], {32})[1], "threadIdx.x");
    const DeviceFunc kernel = s.checked();
    EXPECT_EQ(count_of<WarpShuffle>(kernel.body), gpu.has_shuffles() ? 5 : 0);
    EXPECT_EQ(count_of<Barrier>(kernel.body), gpu.has_shuffles() ? 0 : 1);
  }
}

TEST(GpuThreads, ABarrierPartsOneRowsReadFromTheNextRowsWrite) {
  for (const Gpu& gpu : all_gpus()) {
    ByHand s(of_rows(3, 150, "sum(x[i, k] for k < N)"), gpu);
    s.bind(s->split(s.loops("y")[1], {gpu.has_shuffles() ? 64 : 16})[1], "threadIdx.x");
    EXPECT_EQ(count_of<Barrier>(s.checked().body), 2);
    s.expect_no_spare_barrier();
  }
}

TEST(GpuThreads, ReduceAlongAnyAxisOfAnyExtent) {
  for (const Gpu& gpu : {Gpu(), cuda_gpu(90)}) {
    for (const auto& [across, along] : {std::pair(1, 37), {8, 4}, {2, 48}, {4, 64}, {3, 32}}) {
      for (const bool terms_along_x : {false, true}) {
        ByHand s(of_rows(9, 70, "sum(x[i, k] for k < N)"), gpu);
        const Loops loops = s.loops("y");
        const Loops rows = s->split(loops[0], {across});
        s.bind(rows[0], "blockIdx.x");
        s.bind(rows[1], terms_along_x ? "threadIdx.z" : "threadIdx.x");
        s.bind(s->split(loops[1], {along})[1], terms_along_x ? "threadIdx.x" : "threadIdx.y");
        s.checked();
      }
    }
  }
}

TEST(GpuThreads, ManyAccumulatorsTakeTurnsInSharedMemory) {
  ByHand s(of_rows(24, 300, "sum(x[i, k] for k < N)"), Gpu());
  const Loops loops = s.loops("y");
  const Loops terms = s->split(loops[1], {256});
  s->reorder({terms[1], terms[0], loops[0]});
  s.bind(terms[1], "threadIdx.x");
  const DeviceFunc kernel = s.checked();
  EXPECT_LT(kernel.shared_bytes, 24 * 256 * 4 / 2);
  visit<Store>(kernel.body, [](const Store& store) {
    EXPECT_TRUE(store.buffer->name != "y.acc" || as_int(store.indices[0]));
  });
}

Program centred_rows(int64_t length) {
  return {
      .sizes = {{"M", 3}, {"N", length}},
      .tensors = {{"x", DType::f32, {"M", "N"}},
                  {"e", DType::f32, {}, Role::intermediate, "e[i < M, j < N] = x[i, j] * 2;"},
                  {"t", DType::f32, {}, Role::intermediate, "t[i < M] = sum(e[i, j] for j < N);"},
                  {"y", DType::f32, {"M", "N"}, Role::output, "y[i, j] = e[i, j] - t[i];"}}};
}

/// A row to a block. The last stage's threads take `last_run` adjacent elements, and the others' 4.
void fuse_rows(ByHand& s, int64_t last_run) {
  const LoopRef row = s.loops("y")[0];
  s.bind(row, "blockIdx.x");
  s->compute_at(s->block("t"), row);
  s->compute_at(s->block("e"), row);
  for (const std::string name : {"e", "t", "y"}) {
    const Loops parts = s->split(s.loops(name).back(), {32, name == "y" ? last_run : 4});
    s.bind(parts[1], "threadIdx.x");
    s.vectorize(parts[2]);
  }
}

TEST(GpuThreads, ARowThatAllStagesSplitAlikeStaysInRegisters) {
  for (const int64_t length : {256, 300, 301}) {
    ByHand s(centred_rows(length), cuda_gpu(90));
    fuse_rows(s, 4);
    const DeviceFunc kernel = s.checked();
    EXPECT_EQ(kernel.shared_bytes, 0);
    EXPECT_FALSE(has_node<For>(kernel.body) || has_node<Barrier>(kernel.body));
    EXPECT_EQ(has_node<Copy>(kernel.body), length % 2 == 0);
  }
}

TEST(GpuThreads, ARowThatThreadsExchangeGoesToSharedMemoryUnlessItIsLocal) {
  ByHand s(centred_rows(300), cuda_gpu(90));
  fuse_rows(s, 2);
  EXPECT_EQ(s.checked().shared_bytes, 300 * 4);
  s.expect_no_spare_barrier();
  s.set_scope("e", "local");
  EXPECT_THAT([&] { s.lowered(); }, refused("local tensor 'e' that another wrote"));
}

TEST(GpuThreads, EachRowOfThreadsHasItsOwnPartOfASharedTensor) {
  ByHand s(centred_rows(21), Gpu());
  const Loops rows = s->split(s.loops("y")[0], {2});
  s.bind(rows[0], "blockIdx.x");
  s.bind(rows[1], "threadIdx.y");
  s->compute_at(s->block("t"), rows[1]);
  s->compute_at(s->block("e"), rows[1]);
  s.set_scope("e", "shared");
  s.bind(s->split(s.loops("e").back(), {8})[1], "threadIdx.x");
  EXPECT_EQ(s.checked().shared_bytes, 2 * 24 * 4);
}

TEST(GpuThreads, AFailedCheckIsReportedAndTouchesNoBadAddress) {
  for (const int64_t rows : {0, 5}) {
    ByHand s({.sizes = {{"R", rows}},
              .tensors =
                  {{"x", DType::f32, {"R", "40"}},
                   {"at", DType::i32, {"3"}},
                   {"y", DType::f32, {"3"}, Role::output, "y[i] = sum(x[at[i], k] for k < 40);"}}},
             Gpu());
    s.bind(s.loops("y")[1], "threadIdx.x");
    EXPECT_THAT([&] { s.run(s.lowered(), 7); }, refused("x"));
    if (rows > 0) s.run(s.lowered(), 4);
  }
}

}  // namespace
}  // namespace tw::differential
