#include <gmock/gmock.h>
#include <malloc.h>

#include <array>
#include <thread>

#include "api/machine.h"
#include "export/export.h"
#include "ir/build.h"
#include "scratch_folder.h"
#include "support/files.h"
#include "support/integers.h"
#include "tilewright/kernel.h"

namespace tw {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

constexpr int64_t kWidth = 8;
constexpr int64_t kMostRows = 12;
constexpr const char* kHostileName = "*/ int evil; /* \\\n?\?/\n\"%s";

/// Its constant is read only while packing.
constexpr const char* kScale = R"(kernel scale(x: f32[R, 8], w: f32[8]) -> (y: f32[R, 8]) {
  running[j < 8] = sum(w[k] if k <= j else 0 for k < 8);
  y[i, j] = x[i, j] * running[j];
})";
constexpr const char* kPick =
    "kernel pick(table: f32[4, 8], at: i32[R]) -> (y: f32[R, 8]) { y[i, j] = table[at[i], j]; }";

/// It starts a byte into its memory, as one in a mapped file may.
Tensor misaligned(Shape shape, float first, float step) {
  const Tensor values(DType::f32, shape);
  for (int64_t i = 0; i < values.size(); ++i) values.set(i, first + step * static_cast<float>(i));
  const auto memory = std::make_shared<std::vector<std::byte>>(values.bytes() + 1);
  std::copy_n(values.data(), values.bytes(), memory->data() + 1);
  return {DType::f32, std::move(shape), std::shared_ptr<std::byte>(memory, memory->data() + 1)};
}

class PlanTest : public ::testing::TestWithParam<const char*> {
 protected:
  /// y[b, t, j] = table[at[b, t], j] * (j + 1) * (2 * j + 2) * (j + 1)
  Plan make_plan() const {
    const Database database(folder / "none.db", [](const std::string&) {});
    const auto routine = [&](const char* text, const char* constant) {
      return std::make_shared<const Routine>(compile_routine(
          {KernelSource::parse(text), {{"R", {0, kMostRows}}}, {constant}, machine.target},
          database));
    };
    const auto scale = routine(kScale, "w");
    const Var batch = new_var(kHostileName);
    const Var length = new_var("t");
    const int64_t bytes = kMostRows * kWidth * 4;
    const int64_t slot = round_up(bytes, arena_alignment(machine.target));
    const std::array arena = {PlanOperand{PlanOperand::Kind::arena, 0, bytes},
                              PlanOperand{PlanOperand::Kind::arena, slot, bytes}};
    const auto constant = PlanOperand::constant;
    const std::vector<Expr> rows = {batch * length};
    return {.name = kHostileName,
            .target = machine.target,
            .sizes = {{batch, 1, 3}, {length, 0, 4}},
            .params = {{Buffer(kHostileName, DType::i32, {batch, length})},
                       {Buffer("y", DType::f32, {batch, length, kWidth}), ParamRole::output}},
            .constants = {misaligned({4, kWidth}, 0, 1), misaligned({kWidth}, 1, 0),
                          misaligned({kWidth}, 2, 0)},
            .arena_bytes = 2 * slot,
            .steps = {{"lookup",
                       routine(kPick, "table"),
                       {constant(0), PlanOperand::parameter(0), arena[0]},
                       rows},
                      {"first", scale, {arena[0], constant(1), arena[1]}, rows},
                      {"second", scale, {arena[1], constant(2), arena[0]}, rows},
                      {"third", scale, {arena[0], constant(1), PlanOperand::parameter(1)}, rows}}};
  }

  struct Call {
    Call(int64_t batch, int64_t length)
        : at(DType::i32, {batch, length}), y(DType::f32, {batch, length, kWidth}) {
      for (int64_t i = 0; i < at.size(); ++i) at.set(i, static_cast<double>((i + batch) % 4));
    }

    void expect_right() const {
      for (int64_t i = 0; i < y.size(); ++i) {
        const auto j = static_cast<double>(i % kWidth);
        ASSERT_EQ(y.get(i), (at.get(i / kWidth) * kWidth + j) * 2 * (j + 1) * (j + 1) * (j + 1));
      }
    }

    Tensor at;
    Tensor y;
  };

  void run(const LoadedPlan& plan, const Call& call, std::span<double> seconds = {}) const {
    plan.run({std::array{call.at.view()}, std::array{call.y.view()}, call.at.shape(),
              machine.device, nullptr, seconds});
  }

  ScratchFolder folder;
  Machine machine = find_machine(GetParam(), 2);
};

TEST_P(PlanTest, RunsFromManyThreadsAndNamesTheStepThatFails) {
  const LoadedPlan plan(make_plan());
  {
    std::vector<std::jthread> callers;
    for (int64_t batch = 1; batch <= 3; ++batch) {
      callers.emplace_back([&, batch] {
        for (int64_t i = 0; i < 25; ++i) {
          const Call call(batch, i % 5);
          run(plan, call);
          call.expect_right();
        }
      });
    }
  }
  EXPECT_THAT([&] { run(plan, Call(1, 5)); }, ThrowsMessage<Error>(HasSubstr("from 0 to 4")));
  const Call call(2, 3);
  std::array<double, 4> seconds = {};
  run(plan, call, seconds);
  call.expect_right();
  EXPECT_THAT(seconds, ::testing::Each(::testing::Gt(0)));
  call.at.set(5, 4);
  EXPECT_THAT([&] { run(plan, call); }, ThrowsMessage<Error>(::testing::StartsWith("lookup: ")));
}

TEST_P(PlanTest, IsExportedWhateverItsNames) {
  const std::string header = read_file(export_plan(LoadedPlan(make_plan()), folder / "libm.so"));
  const std::string summary = header.substr(2, header.find("*/") - 2);
  EXPECT_THAT(summary, HasSubstr("output  y: f32["));
  for (const char* hazard : {"/*", "??", "\\\n"}) EXPECT_THAT(summary, Not(HasSubstr(hazard)));

  const Kernel kernel = load(folder / "libm.so");
  EXPECT_EQ(kernel.inputs()[0].name, kHostileName);
  const Call call(3, 4);
  EXPECT_EQ(kernel.output_shapes(std::array{call.at.view()})[0], call.y.shape());
  kernel.run(std::array{call.at.view()}, std::array{call.y.view()});
  call.expect_right();
}

INSTANTIATE_TEST_SUITE_P(OnProcessor, PlanTest, ::testing::Values("cpu"));
#ifdef TW_WITH_OPENCL
INSTANTIATE_TEST_SUITE_P(OnDevice, PlanTest, ::testing::Values("opencl"));
#endif

class CpuPlanTest : public PlanTest {};

TEST_P(CpuPlanTest, PacksEachConstantOnceAndLetsItGo) {
  Plan given = make_plan();
  const LoadedPlan plan(given);
  EXPECT_NE(plan.plan().constants[0].data(), nullptr);
  EXPECT_EQ(plan.plan().constants[1].data(), nullptr);
  given.steps.pop_back();
  EXPECT_EQ(plan.packed()->size(), LoadedPlan(given).packed()->size());
}

TEST_P(CpuPlanTest, ASteadyCallAllocatesNothing) {
  const LoadedPlan plan(make_plan());
  const Call call(3, 4);
  run(plan, call);
  const size_t heap = mallinfo2().uordblks;
  for (int i = 0; i < 1000; ++i) run(plan, call);
  EXPECT_EQ(mallinfo2().uordblks, heap);
}

INSTANTIATE_TEST_SUITE_P(OnProcessor, CpuPlanTest, ::testing::Values("cpu"));

}  // namespace
}  // namespace tw
