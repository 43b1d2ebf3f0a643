#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <atomic>
#include <cstdlib>
#include <numeric>

#include "codegen/harness.h"
#include "plan/loaded_plan.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace tw::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Stmt in_arena(ContextKind kind, const Buffer& buffer, Stmt body) {
  const Var arena = new_var("arena", DType::pointer);
  return Ref<Let>({arena, context(kind), Ref<Allocate>({buffer, arena, 0, std::move(body)})});
}

/// y[i] = 2 * table[at[i]], by way of both kinds of arena and a packed copy of the table.
LoweredKernel lookup_module() {
  const Var n = new_var("n");
  const Buffer table("table", DType::i64, {4});
  const Buffer at("at", DType::i64, {n});
  const Buffer y("y", DType::i64, {n});
  const Buffer packed("packed", DType::i64, {4});
  const Buffer shared("shared", DType::i64, {n});
  const Buffer own("own", DType::i64, {1});

  const Stmt rows = loop(
      n,
      [&](const Expr& i) {
        const Expr index = checked_index(load(shared, {i}), 4, "'at' is out of range");
        return seq({store(own, 0, load(packed, {index})), store(y, i, load(own, {0}))});
      },
      LoopKind::parallel);
  const Var arena = new_var("arena", DType::pointer);
  Ref<For> parallel(rows);
  parallel.edit().body = Ref<Allocate>({own, arena, 0, parallel->body});
  const Stmt team = Ref<Team>({n, Ref<Let>({arena, context(ContextKind::worker_arena), parallel})});
  const Stmt copy = loop(n, [&](const Expr& i) { return store(shared, i, load(at, {i})); });

  LoweredKernel module =
      module_of({table, at, y}, in_arena(ContextKind::call_arena, shared, seq({copy, team})), {n});
  module.run.call_arena_bytes = n * 8;
  module.run.worker_arena_bytes = 8;
  for (Func* func : {&module.prepare, &module.run}) {
    func->params[0].role = ParamRole::constant;
    func->params.push_back({packed, ParamRole::packed});
  }
  const Expr all = ramp(0, 1, 4);
  module.prepare.body = store(packed, all, load(table, {all}) + load(table, {all}));
  return module;
}

class Lookup : public ::testing::Test {
 protected:
  void call(std::vector<int64_t>& at, std::vector<int64_t>& y) {
    const std::array<TensorView, 3> tensors = {{{}, {at.data()}, {y.data()}}};
    plan_.run({.inputs = tensors, .sizes = std::array{static_cast<int64_t>(at.size())}});
  }

  void expect_right(size_t count, int64_t shift) {
    std::vector<int64_t> at(count);
    std::vector<int64_t> y(count);
    for (size_t i = 0; i < count; ++i) at[i] = static_cast<int64_t>(i + shift) % 4;
    call(at, y);
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(y[i], 2 * table_[at[i]]);
  }

 private:
  std::array<int64_t, 4> table_ = {3, 5, 7, 11};
  LoweredKernel module_ = lookup_module();
  LoadedPlan plan_{plan_of_code(
      emit_object(module_, host_target()), host_target(3), roles_of(module_.run.params),
      views_at(std::array<void*, 3>{table_.data(), nullptr, nullptr}), 1)};
};

TEST_F(Lookup, RunsTeamsAtAnySize) {
  for (const size_t count : {0, 1, 2, 1000, 100003}) expect_right(count, 1);
}

TEST_F(Lookup, AFailedCheckInATeamFailsOnlyThatCall) {
  for (const int64_t bad : {int64_t{-1}, int64_t{4}, int64_t{1} << 32}) {
    std::vector<int64_t> at(1000);
    std::vector<int64_t> y(1000);
    at[777] = bad;
    EXPECT_THAT([&] { call(at, y); }, ThrowsMessage<Error>("'at' is out of range"));
    expect_right(1000, 0);
  }
}

TEST_F(Lookup, ASteadyStateCallAllocatesNothing) {
  std::vector<int64_t> at(1000);
  std::vector<int64_t> y(1000);
  for (int i = 0; i < 10; ++i) call(at, y);
  const int64_t before = allocations;
  const size_t heap = mallinfo2().uordblks;
  for (int i = 0; i < 100; ++i) call(at, y);
  EXPECT_EQ(mallinfo2().uordblks, heap);
  EXPECT_EQ(allocations, before);
}

TEST(Executable, ALaneThatIsOffIsNotChecked) {
  const Var n = new_var("n");
  const Buffer at("at", DType::i64, {4});
  const Buffer y("y", DType::i64, {4});
  const Expr all = ramp(0, 1, 4);
  const Expr mask = lt(all, broadcast(n, 4));
  const Expr index = checked_index(load(at, {all}), 4, "bad index", mask);
  const LoweredKernel module = module_of({at, y}, store(y, all, load(at, {index}, mask)), {n});
  const std::vector tensors = {tensor_of<int64_t>(DType::i64, {3, 0, 1, -9}),
                               Tensor(DType::i64, {4})};
  run(module, host_target(), tensors, {3});
  EXPECT_THAT(tensors[1].elements<int64_t>(), ::testing::ElementsAre(-9, 3, 0, 0));
  EXPECT_THAT([&] { run(module, host_target(), tensors, {4}); }, ThrowsMessage<Error>("bad index"));
}

TEST(Executable, BuffersMayTakeTurnsInOneArena) {
  const Buffer first("first", DType::i32, {1});
  const Buffer second("second", DType::i32, {1});
  const Buffer y("y", DType::i32, {20});
  const Var arena = new_var("arena", DType::pointer);
  const Stmt body = loop(10, [&](const Expr& i) {
    const auto through = [&](const Buffer& scratch, const Expr& at) -> Stmt {
      return Ref<Allocate>(
          {scratch, arena, 0,
           seq({store(scratch, 0, cast(DType::i32, at)), store(y, at, load(scratch, {0}))})});
    };
    return seq({through(first, i * 2), through(second, i * 2 + 1)});
  });
  LoweredKernel module = module_of({y}, Ref<Let>({arena, context(ContextKind::call_arena), body}));
  module.run.call_arena_bytes = 4;
  const Tensor result(DType::i32, {20});
  run(module, host_target(), {result});
  for (int i = 0; i < 20; ++i) EXPECT_EQ(result.get(i), i);
}

TEST(Executable, ScratchMemoryThatCannotBeHadIsAnError) {
  const Buffer y("y", DType::i32, {1});
  LoweredKernel module = module_of({y}, {});
  module.run.call_arena_bytes = int64_t{1} << 60;
  EXPECT_THAT([&] { run(module, host_target(), {Tensor(DType::i32, {1})}); },
              ThrowsMessage<Error>(HasSubstr("out of memory")));
}

TEST(Executable, DamagedCodeIsAnError) {
  EXPECT_THROW(run_code(ObjectCode{"not an object"}, 1, {}, {}), Error);
}

TEST(Host, IsDescribed) {
  const Target target = host_target();
  EXPECT_GE(target.threads, 1);
  EXPECT_EQ(host_target(7).threads, 7);
  EXPECT_THAT(target.vector_bytes, ::testing::AnyOf(16, 32, 64));
  EXPECT_LT(target.l1_bytes, target.l2_bytes);
}

}  // namespace
}  // namespace tw::testing
