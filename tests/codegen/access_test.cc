#include <gtest/gtest.h>

#include "codegen/harness.h"
#include "support/random.h"

namespace tw::testing {
namespace {

/// An access whose lanes [first, end) are on, and span a tensor exactly.
struct Pattern {
  DType type;
  int lanes;
  int64_t stride;
  int64_t first;
  int64_t end;
  bool constant_mask;
  bool opaque_index;  ///< Not a `Ramp` to look at.

  int64_t elements() const { return std::max<int64_t>(end - first - 1, 0) * std::abs(stride) + 1; }
  int64_t base() const { return (stride < 0 ? elements() - 1 : 0) - first * stride; }
  bool on(int lane) const { return lane >= first && lane < end; }
};

Pattern random_pattern(Random& random) {
  const int lanes = random.pick(std::vector{2, 3, 4, 5, 8, 13, 16, 32});
  const bool masked = random.chance(0.7);
  const int64_t first = masked && random.chance(0.5) ? random.between(0, lanes) : 0;
  return {random.pick(std::vector{DType::u8, DType::f16, DType::f32, DType::f32, DType::i64}),
          lanes,
          random.pick(std::vector{1, 1, 1, 1, -1, 0, 2, 3, 4, -2, 7}),
          first,
          masked ? random.between(first, lanes) : lanes,
          random.chance(0.5),
          random.chance(0.15)};
}

/// Copies between the pattern and a dense vector, with a guard page at one end of the pattern.
void expect_copy(const Pattern& p, const Target& target, bool is_store, Placement placement) {
  const Var zero = new_var("zero");
  const Expr lane = ramp(p.constant_mask ? Expr(0) : Expr(zero), 1, p.lanes);
  Expr mask;
  if (p.end - p.first < p.lanes) {
    mask = binary(BinaryOp::bit_and, le(broadcast(p.first, p.lanes), lane),
                  lt(lane, broadcast(p.end, p.lanes)));
  }
  Expr index = ramp(p.base(), p.stride, p.lanes);
  if (p.opaque_index) index = binary(BinaryOp::add, index, broadcast(zero, p.lanes));

  const Buffer sparse("sparse", p.type, {p.elements()});
  const Buffer dense("dense", p.type, {p.lanes});
  const Tensor sparse_data(p.type, {p.elements()}, placement);
  const Tensor dense_data(p.type, {p.lanes}, placement);
  std::vector<double> expected_sparse;
  std::vector<double> expected_dense;
  for (int64_t i = 0; i < p.elements(); ++i)
    sparse_data.set(i, expected_sparse.emplace_back(i + 33));
  for (int i = 0; i < p.lanes; ++i) dense_data.set(i, expected_dense.emplace_back(i + 1));

  const Expr whole = ramp(0, 1, p.lanes);
  if (is_store) {
    run(module_of({dense, sparse}, store(sparse, index, load(dense, {whole}), mask), {zero}),
        target, {dense_data, sparse_data}, {0});
  } else {
    run(module_of({sparse, dense}, store(dense, whole, load(sparse, {index}, mask)), {zero}),
        target, {sparse_data, dense_data}, {0});
  }
  for (int i = 0; i < p.lanes; ++i) {
    if (!is_store) expected_dense[i] = p.on(i) ? expected_sparse[p.base() + i * p.stride] : 0;
    if (is_store && p.on(i)) expected_sparse[p.base() + i * p.stride] = expected_dense[i];
  }
  for (int64_t i = 0; i < p.elements(); ++i) ASSERT_EQ(sparse_data.get(i), expected_sparse[i]) << i;
  for (int i = 0; i < p.lanes; ++i) ASSERT_EQ(dense_data.get(i), expected_dense[i]) << i;
}

TEST(Access, RandomPatternsTouchOnlyTheirOwnElements) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Pattern pattern = random_pattern(random);
    Target target = random.pick(runnable_targets());
    // The choices made for a machine with lane masks are right on any machine.
    target.has_lane_masks = random.chance(0.3);
    const Placement placement =
        random.chance(0.5) ? Placement::before_guard : Placement::after_guard;
    expect_copy(pattern, target, false, placement);
    expect_copy(pattern, target, true, placement);
  }
}

TEST(Access, RampComparisonsHoldFarBeyondThirtyTwoBits) {
  const Var base = new_var("base");
  const Var bound = new_var("bound");
  const Buffer y("y", DType::boolean, {24});
  const Expr up = ramp(base, 3, 8);
  const Expr limit = broadcast(bound, 8);
  const LoweredKernel module = module_of({y},
                                         seq({store(y, ramp(0, 1, 8), lt(up, limit)),
                                              store(y, ramp(8, 1, 8), le(limit, ramp(base, -2, 8))),
                                              store(y, ramp(16, 1, 8), eq(up, limit))}),
                                         {base, bound});
  const Tensor result(DType::boolean, {24});
  const std::vector<void*> tensors = {result.data()};
  const ObjectCode code = emit_object(module, host_target());
  const int64_t far = int64_t{1} << 32;
  for (const int64_t b : {int64_t{0}, far}) {
    for (const int64_t n : {int64_t{-5}, int64_t{0}, int64_t{21}, int64_t{22}, far + 6, -far + 3}) {
      run_code(code, 1, roles_of(module.run.params), tensors, std::vector{b, n});
      for (int64_t i = 0; i < 8; ++i) {
        EXPECT_EQ(result.get(i) != 0, b + 3 * i < n);
        EXPECT_EQ(result.get(8 + i) != 0, n <= b - 2 * i);
        EXPECT_EQ(result.get(16 + i) != 0, b + 3 * i == n);
      }
    }
  }
}

TEST(Access, MaskedAccessesOfStackMemoryKeepTheOtherLanes) {
  const Var n = new_var("n");
  const Buffer tile("tile", DType::i32, {8});
  const Buffer y("y", DType::i32, {8});
  const Expr all = ramp(0, 1, 8);
  const Stmt body = seq({store(tile, all, number({DType::i32, 8}, 1)),
                         store(tile, all, number({DType::i32, 8}, 2), lt(all, broadcast(n, 8))),
                         store(y, all, load(tile, {all}, lt(all, broadcast(6, 8))))});
  const Tensor result(DType::i32, {8});
  run(module_of({y}, Ref<Allocate>({tile, {}, {}, body}), {n}), host_target(), {result}, {3});
  const auto got = result.elements<int32_t>();
  EXPECT_EQ(std::vector(got.begin(), got.end()), (std::vector{2, 2, 2, 1, 1, 1, 0, 0}));
}

TEST(Access, StreamingStoresWorkAtAnyAlignment) {
  const Var offset = new_var("offset");
  const Buffer y("y", DType::f32, {32});
  Ref<Store> streaming(store(y, ramp(offset, 1, 16), number({DType::f32, 16}, 5)));
  streaming.edit().streaming = true;
  const LoweredKernel module =
      module_of({y}, seq({Ref<Prefetch>({y, {int64_t{1} << 40}}), streaming}), {offset});
  for (const int64_t start : {0, 1, 4, 16}) {
    const Tensor result = tensor_of(DType::f32, std::vector<float>(32));
    run(module, host_target(), {result}, {start});
    for (int64_t i = 0; i < 32; ++i) EXPECT_EQ(result.get(i), i >= start && i < start + 16 ? 5 : 0);
  }
  const std::string assembly = emit_assembly(module, Target());
  for (const char* instruction : {"vmovntps", "vmovups", "mfence", "prefetcht0"}) {
    EXPECT_NE(assembly.find(instruction), std::string::npos) << instruction;
  }
}

TEST(Access, WhatAScalarSelectDoesNotChooseIsNotRead) {
  const Buffer x("x", DType::f32, {3});
  const Buffer y("y", DType::f32, {5});
  const Stmt body = loop(5, [&](const Expr& i) {
    // The shared load is needed again after the branch that first emitted it.
    const Expr value = load(x, {i});
    const Expr one = float_imm(DType::f32, 1);
    return store(y, i, select(lt(i, 2), value, one) + select(lt(i, 3), value, one));
  });
  const Tensor result(DType::f32, {5});
  run(module_of({x, y}, body), host_target(), {tensor_of<float>(DType::f32, {10, 20, 30}), result});
  const auto got = result.elements<float>();
  EXPECT_EQ(std::vector(got.begin(), got.end()), (std::vector<float>{20, 40, 31, 2, 2}));
}

TEST(Access, SharedNodesAreEmittedOnce) {
  const Buffer x("x", DType::i32, {2});
  const Buffer y("y", DType::i32, {2});
  Expr value = load(x, {ramp(0, 1, 2)});
  for (int level = 0; level < 61; ++level) value = shuffle(value, value, {1, 2});
  const Tensor result(DType::i32, {2});
  run(module_of({x, y}, store(y, ramp(0, 1, 2), value)), host_target(),
      {tensor_of<int32_t>(DType::i32, {4, 9}), result});
  EXPECT_EQ(result.get(0), 9);
  EXPECT_EQ(result.get(1), 4);
}

}  // namespace
}  // namespace tw::testing
