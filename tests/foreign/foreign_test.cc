#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "codegen/host.h"
#include "default_schedule.h"
#include "differential/program.h"
#include "foreign/harness.h"
#include "ir/intrinsic.h"
#include "rules/rules.h"
#include "rules/space.h"
#include "support/lists.h"
#include "workloads.h"

namespace tw::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Workload {
  std::string kernel;
  SizeValues sizes;
  std::set<std::string> constants;
};

const SizeValues kProduct = {{"M", 29}, {"N", 37}, {"K", 43}};
const SizeValues kImage = {{"N", 1},  {"C", 17}, {"H", 12}, {"W", 13},
                           {"F", 20}, {"R", 3},  {"S", 3},  {"PAD", 1}};

const std::vector<Workload> kWorkloads = {
    {"add_layernorm", {{"M", 19}, {"N", 77}}},
    {"attention", {{"H", 2}, {"L", 21}, {"D", 12}}},
    {"batch_matmul", {{"B", 2}, {"M", 9}, {"N", 21}, {"K", 11}}},
    {"conv2d", kImage},
    {"conv2d", kImage, {"w", "bias"}},
    {"conv2d_int8", kImage, {"w"}},
    {"dense_gelu", kProduct, {"w", "bias"}},
    {"depthwise",
     {{"N", 1}, {"C", 5}, {"H", 19}, {"W", 21}, {"R", 3}, {"S", 3}, {"PAD", 1}},
     {"w"}},
    {"gemv_int4", {{"N", 37}, {"G", 3}}, {"w", "scale"}},
    {"matmul", {{"M", 67}, {"N", 70}, {"K", 71}}},
    {"matmul_f16", kProduct, {"b"}},
    {"matmul_int8", kProduct, {"b"}},
    {"min_plus", kProduct},
    {"pairwise_distance", kProduct},
    {"softmax", {{"M", 19}, {"N", 77}}},
    {"stencil", {{"H", 23}, {"W", 41}}},
    {"total", {{"N", 30011}}},
    {"transpose", {{"M", 45}, {"N", 38}}},
};

void expect_workloads_right(const std::string& cpu) {
  const Target target = named_target(cpu, 2);
  ForeignMachine machine(target.architecture);
  for (const auto& [kernel, sizes, constants] : kWorkloads) {
    SCOPED_TRACE(kernel);
    const Schedule plain = workload(kernel, sizes, constants, target);
    machine.expect_right(plain.func(), default_schedule(plain));
  }
}

TEST(Foreign, WorkloadsAreRightOnNeoverseV1) { expect_workloads_right("neoverse-v1"); }
TEST(Foreign, WorkloadsAreRightWithTheVectorsOfAvx512) { expect_workloads_right("cascadelake"); }

TEST(Foreign, ANamedProcessorHasItsOwnRegistersAndAllThatItsFeaturesImply) {
  for (const auto& [cpu, bytes, registers, feature] : {std::tuple("x86-64", 16, 16, "sse2"),
                                                       {"x86-64-v3", 32, 16, "avx"},
                                                       {"alderlake", 32, 16, "avx2"},
                                                       {"x86-64-v4", 64, 32, "fma"},
                                                       {"znver4", 64, 32, "sse2"},
                                                       {"neoverse-v1", 16, 32, "neon"}}) {
    const Target target = named_target(cpu);
    EXPECT_EQ(target.vector_bytes, bytes) << cpu;
    EXPECT_EQ(target.vector_registers, registers) << cpu;
    EXPECT_TRUE(has_feature(target, feature) && target.has_fma == (target.cpu != "x86-64")) << cpu;
  }
  EXPECT_EQ(named_target("sapphirerapids").l2_bytes, 2 << 20);
}

/// A plain product, and the intrinsic that its default schedule should find.
struct Expectation {
  std::string cpu;
  std::string a;
  std::string b;
  std::string intrinsic;
  int rows = 24;
};

void expect_found(const std::vector<Expectation>& expectations) {
  ForeignMachine machine(named_target(expectations[0].cpu).architecture);
  for (const auto& [cpu, a, b, intrinsic, rows] : expectations) {
    SCOPED_TRACE(fmt::format("{} by {} on {}", a, b, cpu));
    const std::string text = fmt::format(
        "kernel f(a: {0}[M, K], b: {1}[K, N]) -> (c: {2}[M, N]) {{"
        "  c[i, j] = sum({2}(a[i, k]) * {2}(b[k, j]) for k < K); }}",
        a, b, a == "bf16" ? "f32" : "i32");
    const Schedule plain(
        KernelSource::parse(text).instantiate({{"M", rows}, {"N", 61}, {"K", 63}}, {"b"}),
        named_target(cpu, 2));
    const Schedule made = default_schedule(plain);
    EXPECT_THAT(intrinsics_in(made.func().body), ElementsAre(intrinsic));
    const std::string assembly = assembly_of(made);
    EXPECT_THAT(assembly, HasSubstr(intrinsic.substr(intrinsic.find('_') + 1) + "\t"));
    // Any other multiplication of vectors would be a part that fell back to plain code.
    if (a == "u8" && b == "i8") {
      EXPECT_THAT(assembly, testing::Not(HasSubstr("vpmulld")));
    }
    machine.expect_right(plain.func(), made);
  }
}

TEST(Foreign, EachArmIntrinsicIsFoundAndRight) {
  expect_found({{"neoverse-n1", "i8", "i8", "neon_sdot"},
                {"neoverse-n1", "u8", "u8", "neon_udot"},
                {"neoverse-n1", "u8", "i8", "neon_sdot"},
                {"neoverse-v1", "u8", "i8", "neon_usdot", 1},
                {"neoverse-v1", "i8", "i8", "neon_smmla"},
                {"neoverse-v1", "u8", "u8", "neon_ummla", 23},
                {"neoverse-v1", "u8", "i8", "neon_usmmla"},
                {"neoverse-v1", "i8", "u8", "neon_usmmla"}});
}

TEST(Foreign, EachX86IntrinsicIsFoundAndRightUnderEmulation) {
  expect_found({{"skylake-avx512", "u8", "i8", "avx512_vpmaddwd"},
                {"alderlake", "u8", "i8", "avxvnni_vpdpbusd"},
                {"alderlake", "i16", "i16", "avxvnni_vpdpwssd"},
                {"cascadelake", "u8", "i8", "avx512_vpdpbusd"},
                {"cascadelake", "i8", "u8", "avx512_vpdpbusd"},
                {"cascadelake", "i8", "i8", "avx512_vpdpbusd"},
                {"cascadelake", "u8", "u8", "avx512_vpdpbusd"},
                {"cascadelake", "i16", "i8", "avx512_vpdpwssd"},
                {"znver4", "bf16", "bf16", "avx512_vdpbf16ps"}});
}

TEST(Foreign, StrictKeepsSubnormalsAwayFromAnInstructionThatFlushesThem) {
  const Func func = KernelSource::parse(
                        "kernel f(a: bf16[32, 64], b: bf16[64, 32]) -> (c: f32[32, 32]) {"
                        "  c[i, j] = sum(a[i, k] * b[k, j] for k < 64); }")
                        .instantiate();
  for (const bool strict : {false, true}) {
    const Schedule made = default_schedule(
        {func, named_target("znver4"), 0, strict ? Arithmetic::strict : Arithmetic::standard});
    EXPECT_EQ(intrinsics_in(made.func().body).empty(), strict);
  }
}

/// Zero points, windows, any order of dimensions, requantization; and random decisions.
void expect_random_products_right(const std::vector<std::string>& cpus, uint64_t first_seed) {
  const char* wanted = std::getenv("TILEWRIGHT_FOREIGN_PRODUCTS");
  const uint64_t count = wanted != nullptr ? std::stoul(wanted) : 16;
  ForeignMachine machine(named_target(cpus[0]).architecture);
  uint64_t tensorized = 0;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    differential::Program program = differential::draw_product(seed);
    program.open.clear();
    Random random(seed);
    const Schedule plain(program.instantiate(), named_target(random.pick(cpus), 2));
    const Space rules = [](Schedule& s) { apply_rules(s, OnRefusal::carry_on); };
    const Schedule made = run_space(plain, rules, {}, seed % 2 == 0 ? &random : nullptr).schedule;
    SCOPED_TRACE(fmt::format("seed {} on {}\n{}# {}\n{}", seed, plain.target().cpu, program.text(),
                             program.settings(), made.trace().to_python()));
    tensorized += intrinsics_in(made.func().body).size();
    machine.expect_right(plain.func(), made);
  }
  EXPECT_GE(tensorized, count / 4);
}

TEST(Foreign, RandomProductsAreRightOnArm) {
  expect_random_products_right({"neoverse-n1", "neoverse-v1"}, 0);
}

TEST(Foreign, RandomProductsAreRightUnderEmulation) {
  expect_random_products_right({"alderlake", "cascadelake", "znver4"}, 100000);
}

}  // namespace
}  // namespace tw::test
