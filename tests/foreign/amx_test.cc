#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <sstream>

#include "codegen/host.h"
#include "default_schedule.h"
#include "differential/program.h"
#include "foreign/harness.h"
#include "ir/intrinsic.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "rules/rules.h"
#include "rules/script.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

using Lines = std::vector<std::string>;

Target with_amx(int threads = 2) { return named_target("sapphirerapids", threads); }

Schedule product(const std::string& a, const std::string& b, const SizeValues& sizes,
                 const std::set<std::string>& constants = {"b"}, int threads = 2,
                 Arithmetic arithmetic = Arithmetic::standard) {
  const std::string text = fmt::format(
      "kernel f(a: {0}[M, K], b: {1}[K, N]) -> (c: {2}[M, N]) {{"
      "  c[i, j] = sum({2}(a[i, k]) * {2}(b[k, j]) for k < K); }}",
      a, b, a == "bf16" ? "f32" : "i32");
  return {KernelSource::parse(text).instantiate(sizes, constants), with_amx(threads), 0,
          arithmetic};
}

Lines intrinsics_of(const Schedule& s) { return intrinsics_in(s.func().body); }

/// The instructions and the labels of an assembly.
Lines lines_of(const std::string& assembly) {
  Lines lines;
  std::istringstream stream(assembly);
  for (std::string line; std::getline(stream >> std::ws, line);) lines.push_back(line);
  return lines;
}

int count_of(const Lines& lines, std::string_view start) {
  return static_cast<int>(std::ranges::count_if(
      lines, [&](const std::string& line) { return line.starts_with(start); }));
}

/// The loops with no label inside that multiply tiles.
std::vector<Lines> product_loops(const Schedule& s) {
  std::vector<Lines> loops;
  std::string label;
  Lines block;
  for (const std::string& line : lines_of(assembly_of(s))) {
    block.push_back(line);
    if (line.starts_with(".LBB")) {
      label = line.substr(0, line.find(':'));
      block.clear();
    } else if (line.starts_with('j') && line.ends_with(label) && count_of(block, "tdp") > 0) {
      loops.push_back(block);
    }
  }
  return loops;
}

/// Each step is two loads of each operand and four products, each into a register of its own.
void expect_two_by_two(const Lines& loop) {
  SCOPED_TRACE(joined(loop, "\n"));
  std::set<char> accumulators;
  for (const std::string& line : loop) {
    if (line.starts_with("tdp")) accumulators.insert(line.back());
    if (line.starts_with("tileloadd")) {
      EXPECT_GE(line.back(), '4');
    }
    EXPECT_THAT(line, Not(testing::ContainsRegex("[xyz]mm|%rsp|tilestored|tilezero|tilecfg|call")));
  }
  EXPECT_THAT(accumulators, ElementsAre('0', '1', '2', '3'));
  EXPECT_EQ(count_of(loop, "tileloadd"), count_of(loop, "tdp"));
}

TEST(Amx, EachInstructionIsFoundAndRightAtEveryEdge) {
  ForeignMachine machine(Architecture::x86_64);
  for (const auto& [a, b, name] : {std::tuple("u8", "i8", "amx_tdpbusd"),
                                   {"i8", "u8", "amx_tdpbsud"},
                                   {"i8", "i8", "amx_tdpbssd"},
                                   {"u8", "u8", "amx_tdpbuud"},
                                   {"bf16", "bf16", "amx_tdpbf16ps"}}) {
    SCOPED_TRACE(name);
    const Schedule plain = product(a, b, {{"M", 45}, {"N", 59}, {"K", 151}});
    const Schedule made = default_schedule(plain);
    EXPECT_THAT(intrinsics_of(made), ElementsAre(name));
    machine.expect_right(plain.func(), made);
  }
}

TEST(Amx, TheInnerLoopIsFourLoadsAndFourProducts) {
  for (const char* type : {"i8", "bf16"}) {
    for (const auto& constants : {std::set<std::string>{"b"}, std::set<std::string>{}}) {
      const Schedule made =
          default_schedule(product(type, type, {{"M", 256}, {"N", 512}, {"K", 768}}, constants));
      const std::vector<Lines> loops = product_loops(made);
      ASSERT_EQ(loops.size(), 1);
      expect_two_by_two(loops[0]);
      EXPECT_EQ(count_of(lines_of(assembly_of(made)), "tilezero"), 4);
    }
  }
}

TEST(Amx, AConvolutionAndARangeOfRowsHaveThatLoopToo) {
  const SizeValues image = {{"N", 1},   {"C", 256}, {"H", 32}, {"W", 32},
                            {"F", 128}, {"R", 1},   {"S", 1}};
  for (const Schedule& plain : {workload("conv2d_int8", image, {"w"}, with_amx()),
                                product("u8", "i8", {{"N", 512}, {"K", 768}})}) {
    const std::vector<Lines> loops = product_loops(default_schedule(plain));
    ASSERT_THAT(loops, Not(IsEmpty()));
    expect_two_by_two(*std::ranges::max_element(
        loops, {}, [](const Lines& loop) { return count_of(loop, "tdp"); }));
  }
}

TEST(Amx, AThreadConfiguresItsTilesBeforeAnyLoopAndReleasesThem) {
  for (const int threads : {1, 2}) {
    const Schedule made =
        default_schedule(product("u8", "i8", {{"M", 256}, {"N", 512}, {"K", 768}}, {"b"}, threads));
    const Lines lines = lines_of(assembly_of(made));
    EXPECT_EQ(count_of(lines, "ldtilecfg"), 1);
    EXPECT_EQ(count_of(lines, "tilerelease"), 1);
    const auto starts = [](const char* text) {
      return [=](const std::string& line) { return line.starts_with(text); };
    };
    const auto configure = std::ranges::find_if(lines, starts("ldtilecfg"));
    const auto entry = std::find_if(std::reverse_iterator(configure), lines.rend(),
                                    starts(threads == 1 ? "tw_run:" : "task"));
    EXPECT_EQ(count_of({entry.base(), configure}, ".LBB"), 0);
  }
}

TEST(Amx, OneRowAndTinyProductsKeepToVectors) {
  for (const SizeValues& sizes : {SizeValues{{"M", 1}, {"N", 1024}, {"K", 1024}},
                                  {{"M", 16}, {"N", 16}, {"K", 64}},
                                  {{"M", 512}, {"N", 512}, {"K", 8}}}) {
    EXPECT_THAT(intrinsics_of(default_schedule(product("u8", "i8", sizes))),
                ElementsAre("avx512_vpdpbusd"));
  }
}

TEST(Amx, OneRowSharesTheWeightsThatWerePackedForMany) {
  for (const auto& [a, b, name] : {std::tuple("u8", "i8", "avx512_vpdpbusd"),
                                   {"bf16", "bf16", "avx512_vdpbf16ps"},
                                   {"i8", "i8", "amx_tdpbssd"}}) {
    const Schedule general = default_schedule(product(a, b, {{"N", 128}, {"K", 256}}));
    EXPECT_THAT(intrinsics_of(general), ElementsAre(StartsWith("amx_")));
    const Schedule plain = product(a, b, {{"M", 1}, {"N", 128}, {"K", 256}});
    Fallbacks fallbacks;
    const auto one = default_schedule(plain, packing_of(general), fallbacks);
    ASSERT_TRUE(one && fallbacks.empty()) << a;
    EXPECT_THAT(intrinsics_of(*one), ElementsAre(name));
  }
}

TEST(Amx, SoDoesOneRowWhereAZeroPointNeedsTheSumsOfTheWeights) {
  const auto source = KernelSource::parse(
      "kernel f(a: u8[M, 384], zero: u8, b: i8[384, 512]) -> (c: i32[M, 512]) {"
      "  c[i, j] = sum((i32(a[i, k]) - i32(zero)) * i32(b[k, j]) for k < 384); }");
  const Schedule general = default_schedule({source.instantiate({}, {"b"}), with_amx()});
  EXPECT_THAT(intrinsics_of(general), ElementsAre("amx_tdpbusd"));
  Fallbacks fallbacks;
  const auto one = default_schedule({source.instantiate({{"M", 1}}, {"b"}), with_amx()},
                                    packing_of(general), fallbacks);
  ASSERT_TRUE(one);
  EXPECT_THAT(intrinsics_of(*one), ElementsAre("avx512_vpdpbusd"));
}

TEST(Amx, StrictForbidsTheInstructionThatFlushesSubnormals) {
  const SizeValues sizes = {{"M", 64}, {"N", 64}, {"K", 128}};
  const auto strictly = [&](const char* type) {
    return intrinsics_of(default_schedule(product(type, type, sizes, {}, 2, Arithmetic::strict)));
  };
  EXPECT_THAT(strictly("bf16"), IsEmpty());
  EXPECT_THAT(strictly("i8"), ElementsAre("amx_tdpbssd"));
}

TEST(Amx, OpenSizesAreRightAndANanReachesOnlyItsRowOrColumn) {
  ForeignMachine machine(Architecture::x86_64);
  const Schedule plain = product("bf16", "bf16", {}, {});
  const Schedule made = default_schedule(plain);
  ASSERT_THAT(intrinsics_of(made), ElementsAre("amx_tdpbf16ps"));
  std::vector<SizeValues> calls;
  for (const auto& [m, n, k] :
       {std::tuple(1, 1, 1), {3, 40, 0}, {17, 33, 31}, {32, 32, 64}, {49, 15, 33}})
    calls.push_back({{"M", m}, {"N", n}, {"K", k}});
  // A row's first term follows the last of the row before.
  machine.expect_right(plain.func(), made, calls, [](const std::vector<Tensor>& tensors) {
    for (const Tensor& input : {tensors[0], tensors[1]}) {
      if (input.shape()[0] > 1 && input.size() > 0) input.set(input.shape()[1], NAN);
    }
  });
}

/// Tiles of `rows` x `columns` registers, on the operands as they lie.
Schedule by_hand(Schedule schedule, int64_t rows, int64_t columns, int64_t depth,
                 const char* name) {
  Script s(schedule);
  const Loops loops = s.own_loops(s.block("c"));
  const Loops i = s.split(loops[0], {rows, 16});
  const Loops j = s.split(loops[1], {columns, 16});
  const Loops k = s.split(loops[2], {depth});
  s.reorder({i[0], j[0], k[0], i[1], j[1], i[2], j[2], k[1]});
  s.unroll(i[1]);
  s.unroll(j[1]);
  s.apply<prim::Tensorize>(i[2], name);
  return schedule;
}

TEST(Amx, AHandScheduleIsRightWithAnyLayoutAndTooFewRegisters) {
  ForeignMachine machine(Architecture::x86_64);
  const Schedule plain = product("i8", "u8", {{"M", 37}, {"N", 65}, {"K", 70}}, {});
  // All fit; only the accumulators fit; those stay in memory.
  for (const auto& [rows, columns] : {std::pair(1, 3), {2, 3}, {2, 4}})
    machine.expect_right(plain.func(), by_hand(plain, rows, columns, 64, "amx_tdpbsud"));
}

TEST(Amx, ALongSumIsTakenInBlocks) {
  const Schedule plain = product("bf16", "bf16", {{"M", 2}, {"N", 3}, {"K", 33000}}, {});
  const Schedule made = by_hand(plain, 1, 1, 32, "amx_tdpbf16ps");
  ForeignMachine(Architecture::x86_64)
      .expect_right(plain.func(), made, {{}}, [](const std::vector<Tensor>& tensors) {
        for (int64_t at = 0; at < tensors[0].size(); ++at) tensors[0].set(at, at % 7 + 1.0);
      });
  EXPECT_THAT(to_string(lower(made.func(), made.target()).run.body), HasSubstr("c.acc.total"));
}

TEST(Amx, ConvolutionsAreRight) {
  ForeignMachine machine(Architecture::x86_64);
  for (const int stride : {1, 2}) {
    const SizeValues sizes = {{"N", 1}, {"C", 64}, {"H", stride + 1}, {"W", 14 * stride}, {"F", 30},
                              {"R", 3}, {"S", 3},  {"PAD", 1},        {"STRIDE", stride}};
    const Schedule plain = workload("conv2d_int8", sizes, {"w"}, with_amx());
    const Schedule made = default_schedule(plain);
    EXPECT_THAT(intrinsics_of(made), ElementsAre(StartsWith("amx_")));
    machine.expect_right(plain.func(), made);
  }
}

/// Zero points, windows, batches, any order of dimensions, requantization and open sizes; and
/// random decisions.
TEST(Amx, RandomProductsAreRight) {
  const char* wanted = std::getenv("TILEWRIGHT_FOREIGN_PRODUCTS");
  const uint64_t count = wanted != nullptr ? std::stoul(wanted) : 10;
  ForeignMachine machine(Architecture::x86_64);
  uint64_t on_tiles = 0;
  for (uint64_t seed = 200000; seed < 200000 + count; ++seed) {
    differential::Program program = differential::draw_product(seed);
    Random random(seed);
    program.sizes = {{"A", random.between(20, 50)},
                     {"B", random.between(20, 50)},
                     {"C", random.pick(std::array{61, 64, 65, 100, 128, 131})}};
    const Schedule plain(program.instantiate(), with_amx());
    const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::fail); };
    SCOPED_TRACE(fmt::format("seed {}\n{}# {}", seed, program.text(), program.settings()));
    const Schedule made = run_space(plain, rules, {}, seed % 2 == 0 ? &random : nullptr).schedule;
    SCOPED_TRACE(made.trace().to_python());
    std::vector<std::string> unused;
    on_tiles += has_node<TileStep>(lower(made.func(), made.target(), unused).run.body) ? 1 : 0;
    EXPECT_THAT(unused, IsEmpty());
    machine.expect_right(plain.func(), made, {program.sizes});
  }
  EXPECT_GE(on_tiles, count / 3);
}

}  // namespace
}  // namespace tw::test
