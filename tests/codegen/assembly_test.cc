// What the speed of a kernel rests on, read from its instructions. These need not run here.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "codegen/harness.h"
#include "support/lists.h"

namespace tw::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const Target kAvx2;
const Target kZen3{.cpu = "znver3"};
const Target kAvx512{
    .cpu = "skylake-avx512", .vector_bytes = 64, .vector_registers = 32, .has_lane_masks = true};
const Target kNeon{.architecture = Architecture::aarch64,
                   .cpu = "neoverse-n1",
                   .vector_bytes = 16,
                   .vector_registers = 32};

/// A register tile of a matrix product, whose rows of `a` are `row_stride` apart.
LoweredKernel tile_module(int rows, int vectors, int lanes, int unroll, int row_stride) {
  const int columns = vectors * lanes;
  const int depth = 256;
  const Buffer a("a", DType::f32, {rows * 1024});
  const Buffer b("b", DType::f32, {depth * columns});
  const Buffer c("c", DType::f32, {rows * columns});
  const Buffer tile("tile", DType::f32, {rows * columns});
  const auto each_vector = [&](const std::function<Stmt(int, int, Expr)>& make) {
    std::vector<Stmt> stmts;
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; column += lanes) {
        stmts.push_back(make(row, column, ramp(row * columns + column, 1, lanes)));
      }
    }
    return seq(stmts);
  };
  const Stmt steps = loop(depth / unroll, [&](const Expr& outer) {
    std::vector<Stmt> stmts;
    for (int inner = 0; inner < unroll; ++inner) {
      const Expr k = outer * unroll + inner;
      stmts.push_back(each_vector([&](int row, int column, const Expr& at) {
        const Expr x =
            broadcast(load(a, {k * (row_stride == 1 ? rows : 1) + row * row_stride}), lanes);
        return store(tile, at,
                     mul_add(x, load(b, {ramp(k * columns + column, 1, lanes)}), load(tile, {at})));
      }));
    }
    return seq(stmts);
  });
  const Stmt body =
      seq({each_vector([&](int, int, const Expr& at) {
             return store(tile, at, number({DType::f32, lanes}, 0));
           }),
           steps,
           each_vector([&](int, int, const Expr& at) { return store(c, at, load(tile, {at})); })});
  return module_of({a, b, c}, Ref<Allocate>({tile, {}, {}, body}));
}

/// The lines from the first label inside a function to the jump back to it.
std::vector<std::string> first_loop(const std::string& assembly) {
  std::istringstream text(assembly.substr(assembly.find("\n.LBB") + 1));
  std::string label;
  std::getline(text, label, ':');
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line) && !line.ends_with(label);) lines.push_back(line);
  return lines;
}

size_t count(const std::vector<std::string>& lines, const std::string& part) {
  return filtered(lines,
                  [&](const std::string& line) { return line.find(part) != std::string::npos; })
      .size();
}

TEST(Assembly, ASixBySixteenTileStaysInRegisters) {
  for (const Target& target : {kAvx2, kZen3}) {
    for (const int unroll : {1, 2, 4}) {
      for (const int row_stride : {1, 1024}) {
        const auto lines =
            first_loop(emit_assembly(tile_module(6, 2, 8, unroll, row_stride), target));
        SCOPED_TRACE(target.cpu + "\n" + joined(lines, "\n"));
        EXPECT_EQ(count(lines, "vfmadd"), 12 * unroll);
        EXPECT_EQ(count(lines, "vbroadcastss"), 6 * unroll);
        EXPECT_EQ(count(lines, "vmov"), 2 * unroll);
        EXPECT_EQ(count(lines, "%rsp"), 0);
      }
    }
  }
}

TEST(Assembly, WideTilesUseWholeRegisters) {
  const auto avx512 = first_loop(emit_assembly(tile_module(6, 4, 16, 2, 1024), kAvx512));
  EXPECT_EQ(count(avx512, "vfmadd"), 48);
  EXPECT_EQ(count(avx512, "%ymm") + count(avx512, "%rsp"), 0);
  const auto neon = first_loop(emit_assembly(tile_module(8, 2, 4, 1, 1), kNeon));
  EXPECT_EQ(count(neon, "fmla"), 16);
  EXPECT_EQ(count(neon, "[sp"), 0);
}

std::string assembly_of(const Target& target, const std::function<Expr(Expr, Expr)>& formula,
                        const Expr& mask = {}) {
  const Buffer x("x", DType::f32, {16});
  const Buffer y("y", DType::f32, {8});
  const Expr value = formula(load(x, {ramp(0, 1, 8)}), load(x, {ramp(8, 1, 8)}));
  return emit_assembly(module_of({x, y}, store(y, ramp(0, 1, 8), value, mask)), target);
}

TEST(Assembly, MaximumNeedsNoBlend) {
  const auto maximum = [](const Expr& a, const Expr& b) { return max(a, b); };
  EXPECT_THAT(assembly_of(kAvx2, maximum), AllOf(HasSubstr("vmaxps"), Not(HasSubstr("blend"))));
  const auto relu = [](const Expr& a, const Expr&) { return max(a, number(a.type(), 0)); };
  EXPECT_THAT(assembly_of(kAvx2, relu), AllOf(HasSubstr("vmaxps"), Not(HasSubstr("vcmp"))));
}

TEST(Assembly, ExpAndGeluAreStraightArithmetic) {
  for (const UnaryOp op : {UnaryOp::exp, UnaryOp::gelu}) {
    EXPECT_THAT(
        assembly_of(kAvx2, [&](const Expr& a, const Expr&) { return unary(op, a); }),
        Not(AnyOf(HasSubstr("call"), HasSubstr("vcmp"), HasSubstr("blend"), HasSubstr("vdiv"))));
  }
}

TEST(Assembly, AConstantMaskNeedsNoMaskedStore) {
  const auto first = [](const Expr& a, const Expr&) { return a; };
  EXPECT_THAT(assembly_of(kAvx2, first, lt(ramp(0, 1, 8), broadcast(5, 8))),
              Not(HasSubstr("maskmov")));
}

TEST(Assembly, AnUnknownCpuIsAnError) {
  EXPECT_THROW(emit_llvm(tile_module(1, 1, 8, 1, 1), {.cpu = "abacus"}), Error);
}

}  // namespace
}  // namespace tw::testing
