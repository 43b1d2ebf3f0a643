#include <gmock/gmock.h>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

namespace tw {
namespace {

struct Variant {
  std::string axis = "i";
  double factor = 2;
  bool transposed = false;
  Reducer reducer = Reducer::sum;
};

Func row_sums(const Variant& v = {}) {
  const Var n = new_var("N");
  const Buffer x("x", DType::f32, {n, n});
  const Buffer y("y", DType::f32, {n});
  const Axis i = {new_var(v.axis), n};
  const Axis k = {new_var("k"), n, AxisKind::reduction};
  const Expr read = v.transposed ? load(x, {k.var, i.var}) : load(x, {i.var, k.var});
  return {"f",
          {{n}},
          {{x}, {y, ParamRole::output}},
          {},
          plain_nest("y", {i, k}, y, read * float_imm(DType::f32, v.factor), v.reducer)};
}

TEST(Equality, IgnoresTheIdentitiesAndNamesOfWhatIsBound) {
  EXPECT_TRUE(equal(row_sums(), row_sums({.axis = "row"})));
  EXPECT_EQ(structural_hash(row_sums()), structural_hash(row_sums({.axis = "row"})));
}

TEST(Equality, SeesEveryOtherDifference) {
  for (const Variant& other :
       {Variant{.factor = 3}, {.transposed = true}, {.reducer = Reducer::max}}) {
    EXPECT_FALSE(equal(row_sums(), row_sums(other)));
    EXPECT_NE(structural_hash(row_sums()), structural_hash(row_sums(other)));
  }
  EXPECT_FALSE(equal(row_sums({.factor = 0.0}), row_sums({.factor = -0.0})));
}

TEST(Equality, FreeVariablesMustBeTheSame) {
  const Buffer y("y", DType::index, {4});
  const Var a = new_var("a");
  EXPECT_TRUE(equal(Stmt(Store{y, {0}, a}), Stmt(Store{y, {0}, a})));
  EXPECT_FALSE(equal(Stmt(Store{y, {0}, a}), Stmt(Store{y, {0}, new_var("a")})));
  EXPECT_FALSE(equal(int_imm(DType::i32, 1), int_imm(DType::i64, 1)));
}

TEST(Print, ShowsLoopsAndBlocks) {
  EXPECT_EQ(to_string(row_sums()),
            "func f[N](x: f32[N, N], out y: f32[N]):\n"
            "  for i < N:\n"
            "    for k < N:\n"
            "      block y(vi < N = i, reduce vk < N = k):\n"
            "        y[vi] += x[vi, vk] * 2.0\n");
}

TEST(Print, ParenthesisesAsPythonWould) {
  const Var a = new_var("a");
  const Var b = new_var("b");
  EXPECT_EQ(to_string(a - (b - a)), "a - (b - a)");
  EXPECT_EQ(to_string(a * floor_div(b, 2) + (a + b) * 3), "a * (b // 2) + (a + b) * 3");
  EXPECT_EQ(to_string(select(negation(lt(a, b)), a, min(a, b)) + 1),
            "(a if not a < b else min(a, b)) + 1");
}

TEST(Print, UnderlinesAPlace) {
  const Func func = row_sums();
  EXPECT_EQ(underline(func, func.body.as<For>()->body), "for i < N:\n  for k < N:\n  ^^^^^^^^^^\n");
}

std::string complaint(const Func& func) {
  try {
    verify(func);
  } catch (const InternalError& error) {
    return error.what();
  }
  return "none";
}

Func with_store(FunctionRef<void(Store&, const Func&)> change) {
  Func func = row_sums();
  func.body = rewrite<Store>(func.body, [&](Ref<Store> store) {
    change(store.edit(), func);
    return store;
  });
  return func;
}

TEST(Verify, FindsBrokenTrees) {
  using testing::HasSubstr;
  EXPECT_EQ(complaint(row_sums()), "none");
  EXPECT_THAT(complaint(with_store([](Store& s, const Func&) { s.value = number(DType::i32, 1); })),
              HasSubstr("wrong element type"));
  EXPECT_THAT(complaint(with_store([](Store& s, const Func&) { s.indices = {0}; })),
              HasSubstr("not at the spatial axes"));
  EXPECT_THAT(complaint(with_store([](Store& s, const Func&) { s.reducer = Reducer::none; })),
              HasSubstr("no reducer"));
  EXPECT_THAT(complaint(with_store([](Store& s, const Func& f) {
                s.value = cast(DType::f32, f.body.as<For>()->var);
              })),
              HasSubstr("out of scope: i"));
  Func twice = row_sums();
  twice.body = seq({twice.body, twice.body});
  EXPECT_THAT(complaint(twice), HasSubstr("share the identity"));
}

TEST(EvaluateExtent, RoundsDownAndRefusesOverflow) {
  const std::vector<Size> sizes = {{new_var("N")}};
  const Expr n = sizes[0].var;
  EXPECT_EQ(evaluate_extent(floor_div(n - 8, 3) + max(n, 2), sizes, std::vector<int64_t>{1}), -1);
  EXPECT_THROW(evaluate_extent(n * n, sizes, std::vector{kMaxExtent}), Error);
}

}  // namespace
}  // namespace tw
