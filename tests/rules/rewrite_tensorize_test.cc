#include "rules/rewrite_tensorize.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "analysis/blocks.h"
#include "codegen/host.h"
#include "front/lang/source.h"
#include "ir/equal.h"
#include "lower/lower.h"
#include "plan/lone_code.h"
#include "portable_intrinsics.h"
#include "rules/script.h"
#include "runtime/tensor.h"
#include "search/search.h"

namespace tw {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kRows = 5;
constexpr int kColumns = 11;
constexpr int kTerms = 7;

/// A product whose block has the name of its result.
Schedule product(const std::string& function, const std::string& result) {
  test::register_portable_intrinsics();
  const std::string text = fmt::format(
      "kernel {0}(a: f32[{2}, {4}], b: f32[{4}, {3}]) -> ({1}: f32[{2}, {3}]) {{"
      "  {1}[i, j] = sum(a[i, k] * b[k, j] for k < {4}); }}",
      function, result, kRows, kColumns, kTerms);
  return {KernelSource::parse(text).instantiate(), host_target(1)};
}

/// Tiles a product by `rows` x `columns` x 2, marks it, and returns the loop over tiles of terms.
LoopRef tile_and_mark(Schedule& schedule, const std::string& name, const std::string& intrinsic,
                      int64_t rows, int64_t columns) {
  Script s(schedule);
  const BlockRef block = s.block(name);
  const Loops loops = s.own_loops(block);
  const Loops i = s.split(loops[0], {rows});
  const Loops j = s.split(loops[1], {columns});
  const Loops k = s.split(loops[2], {2});
  s.reorder({i[0], j[0], k[0], i[1], j[1], k[1]});
  s.apply<prim::Annotate>(block, kTensorizeMark, intrinsic);
  return k[0];
}

void expect_the_product(const Schedule& s) {
  const Tensor a(DType::f32, {kRows, kTerms}, Placement::before_guard);
  const Tensor b(DType::f32, {kTerms, kColumns}, Placement::before_guard);
  const Tensor c(DType::f32, {kRows, kColumns}, Placement::before_guard);
  for (int at = 0; at < a.size(); ++at) a.set(at, at * 7 % 13 - 6);
  for (int at = 0; at < b.size(); ++at) b.set(at, at * 5 % 17 - 8);
  for (int at = 0; at < c.size(); ++at) c.set(at, 1e9);
  const LoweredKernel module = lower(s.func(), s.target());
  EXPECT_TRUE(has_node<Instruction>(module.run.body));
  const std::vector<void*> tensors = {a.data(), b.data(), c.data()};
  run_code(emit_object(module, s.target()), 1, roles_of(module.run.params), tensors);
  for (int at = 0; at < c.size(); ++at) {
    double sum = 0;
    for (int k = 0; k < kTerms; ++k)
      sum += a.get(at / kColumns * kTerms + k) * b.get(k * kColumns + at % kColumns);
    EXPECT_EQ(c.get(at), sum) << at;
  }
}

bool has_marks(const Schedule& s) {
  bool found = false;
  visit<Block>(s.func().body, [&](const Block& b) { found |= tensorize_mark(b).has_value(); });
  return found;
}

/// The kinds of the loops around a block.
std::vector<LoopKind> kinds_around(const Schedule& s, const std::string& name) {
  const Outline outline(s.func());
  std::vector<LoopKind> kinds;
  for (const Site* stage : outline.stages()) {
    if (stage->name() != name) continue;
    for (const Site* loop : loops_around(stage)) kinds.push_back(loop->loop->kind);
  }
  return kinds;
}

TEST(RewriteTensorize, TakesEachMarkedFunctionOfAModuleThoughTheirBlocksShareAName) {
  std::vector<Schedule> module = {product("first", "c"), product("plain", "c"),
                                  product("second", "c")};
  tile_and_mark(module[0], "c", "test_dots", 3, 4);
  tile_and_mark(module[2], "c", "test_matrices", 2, 2);
  rewrite_tensorize(module);
  EXPECT_THAT(intrinsics_in(module[0].func().body), ElementsAre("test_dots"));
  EXPECT_TRUE(module[1].trace().steps.empty());
  EXPECT_THAT(intrinsics_in(module[2].func().body), ElementsAre("test_matrices"));
  for (const size_t marked : {0, 2}) {
    EXPECT_FALSE(has_marks(module[marked]));
    EXPECT_THAT(module[marked].trace().to_python(), HasSubstr("s.tensorize("));
    expect_the_product(module[marked]);
  }
}

TEST(RewriteTensorize, ABlockNamedInitialIsNoInitialiser) {
  Schedule s = product("f", "initial");
  tile_and_mark(s, "initial", "test_dots", 1, 4);
  rewrite_tensorize({&s, 1});
  EXPECT_THAT(intrinsics_in(s.func().body), ElementsAre("test_dots"));
  EXPECT_THAT(s.trace().to_python(), testing::Not(HasSubstr("s.vectorize(")));
  expect_the_product(s);
}

TEST(RewriteTensorize, VectorizesTheLastLoopOfATwoDimensionalInitialiser) {
  using enum LoopKind;
  for (const bool vectorizes : {false, true}) {
    Schedule s = product("f", "c");
    const LoopRef terms = tile_and_mark(s, "c", "test_matrices", 2, 2);
    const TraceValue init =
        s.apply("decompose_reduction", {s.apply("block", {std::string("c")}), terms});
    rewrite_tensorize({&s, 1}, vectorizes);
    EXPECT_FALSE(has_marks(s));
    EXPECT_THAT(kinds_around(s, s.get(*init.as<BlockRef>())->name),
                ElementsAre(serial, serial, serial, vectorizes ? vectorized : serial));
    expect_the_product(s);
  }
}

TEST(RewriteTensorize, AMismatchChangesNoFunction) {
  std::vector<Schedule> module = {product("fits", "c"), product("misfits", "c")};
  tile_and_mark(module[0], "c", "test_dots", 1, 4);
  tile_and_mark(module[1], "c", "test_dots", 1, 8);
  const std::vector<Schedule> before = module;
  EXPECT_THAT([&] { rewrite_tensorize(module); },
              ThrowsMessage<ScheduleError>(HasSubstr(
                  "takes loops of 4 (spatial) and 2 (reduction), but these are of 8 (spatial)")));
  for (const size_t i : {0, 1}) EXPECT_TRUE(equal(module[i].func(), before[i].func()));
}

TEST(RewriteTensorize, TheSearchRejectsAndCountsAMismatch) {
  const Space space = [](Schedule& s) {
    tile_and_mark(s, "c", "test_dots", 1, Script(s).decide("columns", 4, {3, 8}).value);
  };
  Search search(product("f", "c"), {.space = space});
  const std::vector<Candidate> candidates = search.propose(10, [] { return false; });
  ASSERT_EQ(candidates.size(), 1);
  expect_the_product(candidates[0].schedule);
  EXPECT_GE(search.rejected().at("tensorize refused"), 2);
}

}  // namespace
}  // namespace tw
