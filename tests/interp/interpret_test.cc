// Hand-built nests: what blocks mean, and the faults that the interpreter must catch.
#include <functional>

#include "ir/build.h"
#include "lang/kernels.h"

namespace tw::test {
namespace {

using testing::HasSubstr;

class Interpret : public testing::Test {
 protected:
  /// A block that stores `value(axis)` at `binding`.
  static Stmt block(const Buffer& to, const Expr& binding, const std::function<Expr(Expr)>& value) {
    const Var v = new_var("v");
    return Block{.name = to->name,
                 .axes = {{v, to->shape[0], AxisKind::spatial, binding}},
                 .body = Store{to, {v}, value(v)}};
  }

  static Stmt copy(const Buffer& to, const Buffer& from, const Expr& binding) {
    return block(to, binding, [&](const Expr& v) { return load(from, {v}); });
  }

  /// `y[row] += x[column]`
  Stmt sum(const Expr& row, const Expr& column, BlockRole role = BlockRole::compute,
           std::vector<Expr> guard = {}) const {
    const Var v = new_var("v");
    const Var r = new_var("r");
    return Block{.name = "y",
                 .role = role,
                 .axes = {{v, 3, AxisKind::spatial, row}, {r, 3, AxisKind::reduction, column}},
                 .guard = std::move(guard),
                 .body = Store{y, {v}, load(x, {r}), Reducer::sum}};
  }

  static Stmt loop(const Var& var, int extent, Stmt body, LoopKind kind = LoopKind::serial) {
    return For{var, extent, kind, std::move(body)};
  }

  Numbers result(Stmt body) const {
    return run(Func{.params = {{x}, {y, ParamRole::output}}, .body = std::move(body)}, {{1, 2, 4}});
  }

  std::string fault(const Stmt& body) const {
    return message_of<InternalError>([&] { result(body); });
  }

  Buffer x{"x", DType::f32, {3}};
  Buffer y{"y", DType::f32, {3}};
  Buffer t{"t", DType::f32, {3}};
  Var i = new_var("i");
  Var j = new_var("j");
  Var k = new_var("k");
};

TEST_F(Interpret, ABlockRunsOnlyInItsDomain) {
  EXPECT_THAT(result(loop(i, 9, copy(y, x, i - 2))), are({1, 2, 4}));
}

TEST_F(Interpret, AReductionStartsBeforeItsOutermostLoop) {
  EXPECT_THAT(result(loop(i, 3, loop(k, 3, sum(i, k)))), are({7, 7, 7}));
  EXPECT_THAT(result(loop(k, 2, loop(i, 4, loop(j, 2, sum(i, k * 2 + j))))), are({7, 7, 7}));
  EXPECT_THAT(result(loop(i, 9, sum(floor_div(i, 3), floor_mod(i, 3)))), are({7, 7, 7}));
  EXPECT_THAT(result(loop(j, 2, loop(i, 3, loop(k, 3, sum(i, k))))), are({7, 7, 7}));
  EXPECT_THAT(result(loop(i, 3, sum(i, 1))), are({2, 2, 2}));
  EXPECT_THAT(result(loop(k, 0, loop(i, 3, sum(i, k)))), are({0, 0, 0}));
}

TEST_F(Interpret, TheInitialiserKeepsOnlyTheSpatialGuards) {
  const Stmt part = sum(i, k, BlockRole::compute, {lt(i, 2), lt(0, k)});
  EXPECT_THAT(result(seq({loop(j, 3, copy(y, x, j)), loop(k, 3, loop(i, 3, part))})),
              are({6, 6, 4}));
}

TEST_F(Interpret, AnUpdateReducesOntoWhatIsThere) {
  const Stmt update = loop(i, 3, loop(k, 3, sum(i, k, BlockRole::update)));
  EXPECT_THAT(result(seq({loop(j, 3, copy(y, x, j)), update})), are({8, 9, 11}));
  EXPECT_THAT(fault(update), HasSubstr("y[0] is read, but was never written"));
}

TEST_F(Interpret, CatchesStrayAndMissingAccesses) {
  EXPECT_THAT(fault(loop(i, 2, copy(y, x, i))), HasSubstr("the output y[2] is never written"));
  EXPECT_THAT(fault(loop(i, 3, block(y, i, [&](const Expr& v) { return load(x, {v + 1}); }))),
              HasSubstr("index 3 is out of bounds in dimension 0 of 'x'"));
  EXPECT_THAT(fault(loop(i, 3, copy(x, x, i))), HasSubstr("the input 'x' is written"));
  EXPECT_THAT(fault(loop(i, 3, copy(y, x, i * (int64_t{1} << 62) * 4))), HasSubstr("overflows"));
}

TEST_F(Interpret, AnAllocationStartsUnwritten) {
  const Stmt body = seq({copy(t, x, i), block(y, i, [&](const Expr&) { return load(t, {0}); })});
  EXPECT_THAT(result(loop(i, 3, body)), are({1, 1, 1}));
  EXPECT_THAT(fault(loop(i, 3, Allocate{.buffer = t, .body = body})), HasSubstr("t[0] is read"));
}

TEST_F(Interpret, CatchesRaces) {
  const Stmt staged = seq({loop(j, 3, copy(t, x, j)), copy(y, t, i)});
  const Stmt read_then_write =
      seq({block(y, i, [&](const Expr&) { return load(t, {2}); }), copy(t, x, i)});
  for (const LoopKind kind : {LoopKind::parallel, LoopKind::vectorized}) {
    EXPECT_THAT(fault(loop(i, 3, staged, kind)), HasSubstr("loop 'i' race on t[0]"));
    EXPECT_THAT(result(loop(i, 3, Allocate{.buffer = t, .body = staged}, kind)), are({1, 2, 4}));
    EXPECT_THAT(fault(seq({loop(j, 3, copy(t, x, j)), loop(i, 3, read_then_write, kind)})),
                HasSubstr("race on t[2]"));
  }
}

TEST_F(Interpret, OnlyLanesMayShareAReduction) {
  EXPECT_THAT(result(loop(i, 3, loop(k, 3, sum(i, k), LoopKind::vectorized), LoopKind::parallel)),
              are({7, 7, 7}));
  EXPECT_THAT(fault(loop(i, 3, loop(k, 3, sum(i, k), LoopKind::parallel))),
              HasSubstr("race on y[0]"));
}

TEST_F(Interpret, RefusesWrongArguments) {
  const Func func = instantiate("kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i]; }");
  const std::vector<Tensor> tensors = tensors_for(func, {{1, 2}}, {2});
  EXPECT_EQ(message_of([&] { interpret(func, views_of(tensors), {{3}}); }),
            "'x' must be f32[3], not f32[2]");
  EXPECT_THAT(message_of([&] { interpret(func, views_of(tensors)); }), HasSubstr("and 1 sizes"));
}

}  // namespace
}  // namespace tw::test
