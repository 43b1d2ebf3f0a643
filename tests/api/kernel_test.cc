#include "tilewright/kernel.h"

#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "scratch_folder.h"
#include "tilewright/compile.h"

namespace tw {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kDifferences =
    "kernel diff(x: f32[N], scale: f32) -> (y: f32[N - 1]) { y[i] = scale * (x[i + 1] - x[i]); }";

struct Vector {
  explicit Vector(std::vector<float> items)
      : values(std::move(items)), extent(static_cast<int64_t>(values.size())) {}
  TensorView view() { return {values.data(), DType::f32, {&extent, 1}}; }

  std::vector<float> values;
  int64_t extent;
};

class KernelTest : public testing::Test {
 protected:
  Kernel compile_differences(CompileOptions options = {}) {
    options.db = folder / "tuning.db";
    return compile(Program::parse(kDifferences), options);
  }

  void expect_refused(std::vector<TensorView> inputs, std::vector<TensorView> outputs,
                      const char* message) {
    EXPECT_THAT([&] { compile_differences().run(inputs, outputs); },
                ThrowsMessage<Error>(HasSubstr(message)));
  }

  ScratchFolder folder;
  Vector x{{1, 4, 9, 16}};
  Vector y{{0, 0, 0}};
  float two = 2;
  TensorView scale{&two};
};

TEST_F(KernelTest, FindsTheInstanceOfAGenericKernel) {
  const Program program =
      Program::parse("kernel twice[T: number](x: T[...]) -> (y: T[...]) { y[...] = 2 * x[...]; }");
  EXPECT_EQ(program.inputs()[0].generic, "T");
  EXPECT_EQ(program.inputs()[0].rank, -1);
  EXPECT_THAT(program.specialize({{{"T", DType::u8}}, 1}).text(), HasSubstr("x: u8[B0]"));

  const Kernel kernel = compile(program, {.db = folder / "tuning.db"});
  std::array<int16_t, 2> numbers = {21, 0};
  const std::array input = {TensorView{numbers.data(), DType::i16}};
  EXPECT_EQ(kernel.instance(input).outputs()[0].dtype, DType::i16);
  kernel.run(input, std::array{TensorView{&numbers[1], DType::i16}});
  EXPECT_EQ(numbers[1], 42);
  Vector doubled({0, 0, 0, 0});
  kernel.run(std::array{x.view()}, std::array{doubled.view()});
  EXPECT_THAT(doubled.values, ElementsAre(2, 8, 18, 32));
}

TEST_F(KernelTest, TakesStrides) {
  const Kernel kernel = compile_differences();
  std::array<float, 7> memory = {16, 0, 9, 0, 4, 0, 1};
  const std::array<int64_t, 2> strides = {-2, 2};
  const StridedView input = {{&memory[6], DType::f32, {&x.extent, 1}}, {strides.data(), 1}};
  const auto run = [&](float* first, std::span<const int64_t> own) {
    kernel.run_strided(std::array{input, StridedView{scale}},
                       std::array{StridedView{{first, DType::f32, {&y.extent, 1}}, own}});
  };
  run(&memory[1], {&strides[1], 1});
  EXPECT_THAT(memory, ElementsAre(16, 6, 9, 10, 4, 14, 1));
  EXPECT_THAT([&] { run(&memory[2], {&strides[1], 1}); },
              ThrowsMessage<Error>(HasSubstr("overlaps input 'x'")));
  EXPECT_THAT([&] { run(&memory[1], strides); },
              ThrowsMessage<Error>(HasSubstr("has rank 1, but 2 strides")));
  EXPECT_THAT([&] { run(nullptr, {&strides[1], 1}); },
              ThrowsMessage<Error>(HasSubstr("null pointer")));
}

TEST_F(KernelTest, DescribesItsTensors) {
  const Kernel kernel = compile_differences({.constants = {{"scale", scale}}});
  EXPECT_EQ(kernel.name(), "diff");
  ASSERT_EQ(kernel.inputs().size(), 1);
  EXPECT_THAT(kernel.inputs()[0], testing::FieldsAre("x", DType::f32, 1, false, "", ""));
  EXPECT_THAT(kernel.outputs()[0], testing::FieldsAre("y", DType::f32, 1, false, "", ""));
  EXPECT_THAT(kernel.output_shapes(std::array{x.view()}), ElementsAre(ElementsAre(3)));
  EXPECT_FALSE(kernel.tuning());
}

TEST_F(KernelTest, RunsOnEachTarget) {
  for (const char* target : {"cpu", "interp"}) {
    Vector out({0, 0, 0});
    compile_differences({.target = target})
        .run(std::array{x.view(), scale}, std::array{out.view()});
    EXPECT_THAT(out.values, ElementsAre(6, 10, 14)) << target;
  }
}

TEST_F(KernelTest, CopiesConstants) {
  const Kernel kernel = compile_differences({.constants = {{"scale", scale}}});
  two = 0;
  kernel.run(std::array{x.view()}, std::array{y.view()});
  EXPECT_THAT(y.values, ElementsAre(6, 10, 14));
}

TEST_F(KernelTest, RefusesWrongCounts) {
  expect_refused({x.view()}, {y.view()}, "takes 2 inputs (x, scale), but the call has 1");
  expect_refused({x.view(), scale}, {}, "gives 1 output (y), but the call has 0");
}

TEST_F(KernelTest, RefusesBadMemory) {
  TensorView out = y.view();
  out.data = nullptr;
  expect_refused({x.view(), scale}, {out}, "output 'y' is a null pointer");
  out.data = reinterpret_cast<char*>(y.values.data()) + 1;
  expect_refused({x.view(), scale}, {out}, "not aligned to 4 bytes");
  out.data = &x.values[1];
  expect_refused({x.view(), scale}, {out}, "overlaps input 'x'");
}

TEST_F(KernelTest, RefusesBadExtents) {
  x.extent = -2;
  expect_refused({x.view(), scale}, {y.view()}, "has the extent -2");
  x.extent = 0;
  expect_refused({x.view(), scale}, {y.view()}, "negative extent");
}

TEST_F(KernelTest, CompilesOnDemandFromManyThreads) {
  const Kernel kernel = compile_differences();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t n = 2; n < 6; ++n) {
        Vector in{std::vector<float>(n, 1)};
        Vector out{std::vector<float>(n - 1, -1)};
        in.values.back() = 4;
        kernel.run(std::array{in.view(), scale}, std::array{out.view()});
        EXPECT_EQ(out.values.back(), 6);
      }
    });
  }
}

TEST_F(KernelTest, AnInterruptedSearchStillGivesAKernel) {
  const Kernel kernel =
      compile_differences({.sizes = {{"N", 4}}, .tune = 600, .interrupted = [] { return true; }});
  EXPECT_TRUE(kernel.tuning());
  kernel.run(std::array{x.view(), scale}, std::array{y.view()});
  EXPECT_THAT(y.values, ElementsAre(6, 10, 14));
}

}  // namespace
}  // namespace tw
