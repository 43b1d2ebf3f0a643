// The shape of the IR that schedules rely on.
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lang/kernels.h"
#include "program/limits.h"

namespace tw::test {
namespace {

using testing::ElementsAre;

Func with_body(const std::string& body, const std::string& type = "f32") {
  return instantiate(fmt::format("kernel f(x: {0}[4, 6]) -> (y: {0}[4, 6]) {{ {1} }}", type, body));
}

/// For example "y.0: f32[i] sum[k]".
std::vector<std::string> stages_of(const Func& func) {
  std::vector<std::string> stages;
  visit<Block>(func.body, [&](const Block& block) {
    const auto names = [&](AxisKind kind) {
      const auto own = filtered(block.axes, [&](const Axis& axis) { return axis.kind == kind; });
      return joined(mapped(own, [](const Axis& axis) { return axis.var->name; }));
    };
    const Store& store = store_of(block);
    stages.push_back(fmt::format("{}: {}[{}]", block.name, name_of(store.buffer->dtype),
                                 names(AxisKind::spatial)));
    if (store.reducer == Reducer::none) return;
    stages.back() += fmt::format(" {}[{}]", name_of(store.reducer), names(AxisKind::reduction));
  });
  return stages;
}

TEST(Stages, AWholeReductionIsOneBlock) {
  EXPECT_THAT(stages_of(with_body("y[i, j] = sum(x[k, l] for k < 4, l < 6);")),
              ElementsAre("y: f32[i, j] sum[k, l]"));
}

TEST(Stages, EmbeddedReductionsAreNumberedInSourceOrderAndKeepOnlyTheirAxes) {
  EXPECT_THAT(stages_of(with_body("y[i, j] = sum(x[k, j] * min(x[k, l] for l < 6) for k < 4) "
                                  "if max(x[i, k] for k < 6) > 0 else 0;")),
              ElementsAre("y.2: f32[i] max[k]", "y.1: f32[k] min[l]", "y.0: f32[j] sum[k]",
                          "y: f32[i, j]"));
  EXPECT_THAT(stages_of(with_body("y[i, j] = sum(min(x[k, l] for l < 6) for k < 4);")),
              ElementsAre("y.0: f32[k] min[l]", "y: f32[i, j] sum[k]"));
}

TEST(Stages, NarrowFloatsAreOnlyStorage) {
  EXPECT_THAT(stages_of(with_body("h[i < 4] = bf16(x[i, 0]); w[i < 4] = h[i];"
                                  "y[i, j] = sum(w[k] * x[i, j] for k < 4);",
                                  "f16")),
              ElementsAre("h: bf16[i]", "w: f32[i]", "y.0: f32[i, j] sum[k]", "y: f16[i, j]"));
}

TEST(Stages, APositionTakesTwo) {
  EXPECT_THAT(stages_of(with_body("y[i, j] = argmax(x[i, k] for k < 6) + j;", "i64")),
              ElementsAre("y.0.max: i64[i] max[k]", "y.0: i64[i] min[k]", "y: i64[i, j]"));
}

TEST(Stages, AReductionIsGuardedOnlyIfItsReadsNeedIt) {
  const auto is_guarded = [](const std::string& row) {
    const Func func = with_body("y[i, j] = sum(x[" + row + ", k] for k < 6) if i > 0 else 0;");
    return has_node<Select>(func.body.as<Seq>()->stmts[0]);
  };
  EXPECT_FALSE(is_guarded("i"));
  EXPECT_TRUE(is_guarded("i - 1"));
}

TEST(Stages, ConditionsAreLazyOnlyIfTheyMustBe) {
  const auto selects = [](const std::string& condition) {
    int count = 0;
    visit<Select>(with_body("y[i, j] = f32(" + condition + ");").body,
                  [&](const Select&) { ++count; });
    return count;
  };
  EXPECT_EQ(selects("1 <= i < 3 and (j > 2 or x[i, j] > 0)"), 0);
  EXPECT_EQ(selects("i > 0 and x[i - 1, j] > 0"), 1);
  EXPECT_EQ(selects("x[9, 9] if i > 0 and j > 5 else 0"), 0);
}

TEST(Stages, ProvedReadsHaveNoCheck) {
  for (const char* value :
       {"x[3 - i, (i + j) % 6]", "x[i >> 1, j & 3]", "x[abs(i - 2), clamp(j - 2, 0, 5)]",
        "x[i + 1 if i < 3 else 5 - i, j]", "x[i, j - i] if j >= i else 0",
        "0 if i == 0 or j == 5 else x[i - 1, j + 1]"}) {
    EXPECT_FALSE(has_node<CheckedIndex>(with_body(fmt::format("y[i, j] = {};", value)).body))
        << value;
  }
}

TEST(Stages, TheSignatureLeavesEverySizeOpen) {
  const KernelSource source =
      KernelSource::parse("kernel f[P = 2](x: f32[M * N, N]) -> (y: f32[N + P]) { y[i] = 0; }");
  const Func& signature = source.signature();
  EXPECT_THAT(mapped(signature.sizes, [](const Size& size) { return size.var->name; }),
              ElementsAre("P", "M", "N"));
  EXPECT_EQ(evaluate_extent(signature.params[0].buffer->shape[0], signature.sizes, {{1, 3, 5}}),
            15);
  EXPECT_EQ(source.defaults(), (SizeValues{{"P", 2}}));
  EXPECT_EQ(to_string(source.instantiate({{"N", 1}}).params[1].buffer->shape[0]), "3");
}

TEST(Stages, TheLongestChainWorks) {
  std::string text = "kernel f(t0: i32[2]) -> (y: i32[2]) {";
  for (size_t i = 1; i < kMaxDefinitions; ++i) {
    text += fmt::format("t{}[i < 2] = t{}[1 - i] + 1;", i, i - 1);
  }
  EXPECT_THAT(run(text + "y[i] = t4095[i]; }", {{0, 10}}), are({4105, 4095}));
}

}  // namespace
}  // namespace tw::test
