#include "target/intrinsics.h"

#include <fmt/core.h>

#include "ir/build.h"
#include "support/dtype.h"

namespace tw {
namespace {

/// Each lane of the result takes `depth` products of its own.
struct Dots {
  DType a;
  DType b;
  int lanes;
  int depth;

  DType sum() const { return is_float(a) ? DType::f32 : DType::i32; }

  std::string description(std::string_view name) const {
    return fmt::format(
        "kernel {0}(a: {1}[{4}, {5}], b: {2}[{4}, {5}]) -> (c: {3}[{4}]) {{\n"
        "  c[i] = sum({3}(a[i, k]) * {3}(b[i, k]) for k < {5});\n}}\n",
        name, name_of(a), name_of(b), name_of(sum()), lanes, depth);
  }

  /// The function around `steps`, which leave the result in %r. In them, {c} is the type of the
  /// accumulators and {a} that of an operand.
  std::string llvm(const std::string& steps) const {
    const std::string c = fmt::format("<{} x {}>", lanes, is_float(a) ? "float" : "i32");
    const std::string operand = fmt::format("<{} x i{}>", lanes * depth, 8 * size_of(a));
    const std::string text =
        "define {c} @f({c} %c, {a} %a, {a} %b) {{\n" + steps + "\nret {c} %r}}";
    return fmt::format(fmt::runtime(text), fmt::arg("c", c), fmt::arg("a", operand));
  }
};

/// Its one overflow, of four times -32768, wraps as the sum does. `vpmaddubsw` would saturate.
IntrinsicText multiply_add_words(std::string_view name, int lanes, const std::string& builtin,
                                 const std::string& feature) {
  const Dots dots = {DType::i16, DType::i16, lanes, 2};
  // The addition is an instruction of its own, which partly runs on other units.
  return {dots.description(name),
          dots.llvm("%p = call {c} @llvm.x86." + builtin + "({a} %a, {a} %b)\n%r = add {c} %c, %p"),
          {feature},
          1.3};
}

/// Two products of an unsigned byte with a signed one of this magnitude still fit 16 bits.
constexpr int64_t kUnsaturatedBytes = 64;
/// And so do two of any signed byte with an unsigned one up to this, or sixteen with one up to
/// that.
constexpr int64_t kUnsaturatedUnsigned = 127;
constexpr int64_t kLargestNibble = 15;

/// `vpmaddubsw` adds pairs of products in 16 bits.
std::string pairs_of(const std::string& unsigned_bytes, const std::string& signed_bytes) {
  return fmt::format("call <16 x i16> @llvm.x86.avx2.pmadd.ub.sw(<32 x i8> {}, <32 x i8> {})\n",
                     unsigned_bytes, signed_bytes);
}

/// A product with ones widens those sums, and adds pairs of them.
std::string added_to_sums(const std::string& pairs) {
  return "%ones = shufflevector <1 x i16> <i16 1>, <1 x i16> poison, <16 x i32> zeroinitializer\n"
         "%p = call <8 x i32> @llvm.x86.avx2.pmadd.wd(<16 x i16> " +
         pairs + ", <16 x i16> %ones)\n%r = add <8 x i32> %c, %p";
}

/// `limited` is the type of the operand whose magnitude has to be small.
IntrinsicText multiply_add_bytes(std::string_view name, DType limited) {
  const bool limits_signed = limited == DType::i8;
  const Dots dots = {limits_signed ? DType::u8 : DType::i8, limited, 8, 4};
  const std::string pairs = limits_signed ? pairs_of("%a", "%b") : pairs_of("%b", "%a");
  return {.description = dots.description(name),
          .llvm = dots.llvm("%pairs = " + pairs + added_to_sums("%pairs")),
          .features = {"avx2"},
          .cost = 2,
          .limit = limits_signed ? kUnsaturatedBytes : kUnsaturatedUnsigned};
}

/// Eight of them, whose results are widened just once.
IntrinsicText multiply_add_nibbles() {
  constexpr int kSteps = 8;
  std::string text = "define <8 x i32> @f(<8 x i32> %c";
  for (const char operand : {'a', 'b'}) {
    for (int step = 0; step < kSteps; ++step)
      text += fmt::format(", <32 x i8> %{}{}", operand, step);
  }
  text += ") {\n%s0 = " + pairs_of("%b0", "%a0");
  for (int step = 1; step < kSteps; ++step) {
    text += fmt::format("%p{0} = {1}%s{0} = add <16 x i16> %s{2}, %p{0}\n", step,
                        pairs_of(fmt::format("%b{}", step), fmt::format("%a{}", step)), step - 1);
  }
  return {.description =
              "kernel avx2_vpmaddubsw_u4(a: i8[8, 8, 4], b: u8[8, 8, 4]) -> (c: i32[8]) {\n"
              "  c[i] = sum(i32(a[t, i, k]) * i32(b[t, i, k]) for t < 8, k < 4);\n}\n",
          .llvm = text + added_to_sums(fmt::format("%s{}", kSteps - 1)) + "\nret <8 x i32> %r}",
          .features = {"avx2"},
          .cost = 9,
          .limit = kLargestNibble,
          .steps = kSteps};
}

/// LLVM takes the operands of these as vectors of 32 bits.
IntrinsicText vnni(std::string_view set, std::string_view mnemonic, const Dots& dots,
                   const std::string& feature) {
  const std::string call = fmt::format("@llvm.x86.avx512.{}.{}", mnemonic, 32 * dots.lanes);
  return {dots.description(fmt::format("{}_{}", set, mnemonic)),
          dots.llvm("%x = bitcast {a} %a to {c}\n%y = bitcast {a} %b to {c}\n%r = call {c} " +
                    call + "({c} %c, {c} %x, {c} %y)"),
          {feature}};
}

IntrinsicText bf16_dots() {
  const Dots dots = {DType::bf16, DType::bf16, 16, 2};
  return {dots.description("avx512_vdpbf16ps"),
          dots.llvm("%x = bitcast {a} %a to <32 x bfloat>\n%y = bitcast {a} %b to <32 x bfloat>\n"
                    "%r = call {c} @llvm.x86.avx512bf16.dpbf16ps.512({c} %c, <32 x bfloat> %x, "
                    "<32 x bfloat> %y)"),
          {"avx512bf16"},
          1.5,
          /*flushes_subnormals=*/true};
}

/// AMX's eight, all at their largest shape. Loading another would clear them.
const TileRegisters& amx_tiles() {
  constexpr int kCount = 8;
  constexpr int kRows = 16;
  constexpr int kRowBytes = 64;
  static const auto* const tiles = [] {
    // The palette; from byte 16, a word for each register's row; from byte 48, each one's rows.
    std::vector<uint8_t> configuration(64);
    configuration[0] = 1;
    for (int tile = 0; tile < kCount; ++tile) {
      configuration[16 + 2 * tile] = kRowBytes;
      configuration[48 + tile] = kRows;
    }
    return new TileRegisters{.count = kCount,
                             .rows = kRows,
                             .group_bytes = 4,
                             .configuration = configuration,
                             .configure = "llvm.x86.ldtilecfg",
                             .release = "llvm.x86.tilerelease",
                             .zero = "llvm.x86.tilezero",
                             .load = "llvm.x86.tileloadd64",
                             .store = "llvm.x86.tilestored64"};
  }();
  return *tiles;
}

/// A product of 16 rows by 16 columns, over 64 bytes of each. One starts every 16 cycles.
IntrinsicText amx(const std::string& mnemonic, DType a, DType b) {
  return {.description = fmt::format(
              "kernel amx_{0}(a: {1}[16, {4}], b: {2}[{4}, 16]) -> (c: {3}[16, 16]) {{\n"
              "  c[i, j] = sum({3}(a[i, k]) * {3}(b[k, j]) for k < {4});\n}}\n",
              mnemonic, name_of(a), name_of(b), is_float(a) ? "f32" : "i32", 64 / size_of(a)),
          .llvm = "llvm.x86." + mnemonic,
          .features = {"amx-tile", is_float(a) ? "amx-bf16" : "amx-int8"},
          .cost = 32,
          .flushes_subnormals = is_float(a),
          .tiles = &amx_tiles()};
}

IntrinsicText neon_dots(const std::string& mnemonic, DType a, DType b, const std::string& feature) {
  const Dots dots = {a, b, 4, 4};
  return {dots.description("neon_" + mnemonic),
          dots.llvm("%r = call {c} @llvm.aarch64.neon." + mnemonic +
                    ".v4i32.v16i8({c} %c, {a} %a, {a} %b)"),
          {feature}};
}

/// A product of 2 x 8 by 8 x 2, in registers of the same types as the dot products'.
IntrinsicText neon_matrices(const std::string& mnemonic, DType a, DType b) {
  IntrinsicText text = neon_dots(mnemonic, a, b, "i8mm");
  text.description = fmt::format(
      "kernel neon_{}(a: {}[2, 8], b: {}[2, 8]) -> (c: i32[2, 2]) {{\n"
      "  c[i, j] = sum(i32(a[i, k]) * i32(b[j, k]) for k < 8);\n}}\n",
      mnemonic, name_of(a), name_of(b));
  return text;
}

/// A warp's product of 16 rows by 8 columns, over 32 bytes of each. The layouts are those of PTX's
/// `mma.m16n8k16` and `mma.m16n8k32`: four adjacent lanes share a row of `a` and of `c`, or a
/// column of `b`, and each has a run of it in every group.
IntrinsicText warp_matrices(std::string_view name, DType a, DType b) {
  const DType sum = is_float(a) ? DType::f32 : DType::i32;
  const int64_t run = 4 / size_of(a);
  const int64_t depth = 8 * run;
  const Var lane = new_var("lane");
  const Var group = new_var("group");
  const Var member = new_var("member");
  const std::vector<Var> from = {lane, group, member};
  const Expr line = floor_div(lane, 4);
  const auto along = [&](int64_t length) { return floor_mod(lane, 4) * length + member; };
  const auto ptx_type = [](DType type) {
    return is_signed(type) ? fmt::format("s{}", 8 * size_of(type)) : std::string(name_of(type));
  };
  return {
      .description =
          fmt::format("kernel {0}(a: {1}[16, {4}], b: {2}[{4}, 8]) -> (c: {3}[16, 8]) {{\n"
                      "  c[i, j] = sum({3}(a[i, k]) * {3}(b[k, j]) for k < {4});\n}}\n",
                      name, name_of(a), name_of(b), name_of(sum), depth),
      // PTX leaves open what becomes of them.
      .flushes_subnormals = is_float(a),
      .ptx = fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1}", depth, ptx_type(sum),
                         ptx_type(a), ptx_type(b)),
      .fragments = {
          {"result", {16, 8}, 2, {from, {line + group * 8, along(2)}}},
          {fmt::format("rows of {}", run),
           {16, depth},
           run,
           {from, {line + floor_mod(group, 2) * 8, along(run) + floor_div(group, 2) * (4 * run)}}},
          {fmt::format("columns of {}", run),
           {depth, 8},
           run,
           {from, {along(run) + group * (4 * run), line}},
           kWarpLanes,
           0}}};
}

/// A warpgroup's product of 64 rows by 8 columns, which lowering widens to as many as 256. Each
/// warp holds 16 rows of `c` as above. An `a` in registers is two such tiles, so one product's
/// result can be the next one's operand as it lies.
IntrinsicText warpgroup_matrices(DType type) {
  const Var lane = new_var("lane");
  const Var group = new_var("group");
  const Var member = new_var("member");
  const Expr row = floor_div(lane, kWarpLanes) * 16 + floor_div(floor_mod(lane, kWarpLanes), 4);
  const Fragment tile = {
      "warpgroup",
      {64, 8},
      2,
      {{lane, group, member}, {row + group * 8, floor_mod(lane, 4) * 2 + member}},
      kWarpgroupLanes};
  return {.description =
              fmt::format("kernel wgmma_{0}(a: {0}[64, 16], b: {0}[16, 8]) -> (c: f32[64, 8]) {{\n"
                          "  c[i, j] = sum(f32(a[i, k]) * f32(b[k, j]) for k < 16);\n}}\n",
                          name_of(type)),
          .flushes_subnormals = true,
          .ptx = fmt::format("wgmma.mma_async.sync.aligned.m64n{{}}k16.f32.{0}.{0}", name_of(type)),
          .fragments = {tile, tile}};
}

}  // namespace

std::span<const IntrinsicText> builtin_intrinsics() {
  using enum DType;
  static const std::vector<IntrinsicText> all = {
      multiply_add_words("sse2_pmaddwd", 4, "sse2.pmadd.wd", "sse2"),
      multiply_add_words("avx2_vpmaddwd", 8, "avx2.pmadd.wd", "avx2"),
      multiply_add_words("avx512_vpmaddwd", 16, "avx512.pmaddw.d.512", "avx512bw"),
      multiply_add_bytes("avx2_vpmaddubsw", i8),
      vnni("avxvnni", "vpdpbusd", {u8, i8, 8, 4}, "avxvnni"),
      vnni("avxvnni", "vpdpwssd", {i16, i16, 8, 2}, "avxvnni"),
      vnni("avx512", "vpdpbusd", {u8, i8, 16, 4}, "avx512vnni"),
      vnni("avx512", "vpdpwssd", {i16, i16, 16, 2}, "avx512vnni"),
      bf16_dots(),
      neon_dots("sdot", i8, i8, "dotprod"),
      neon_dots("udot", u8, u8, "dotprod"),
      neon_dots("usdot", u8, i8, "i8mm"),
      neon_matrices("smmla", i8, i8),
      neon_matrices("ummla", u8, u8),
      neon_matrices("usmmla", u8, i8),
      multiply_add_bytes("avx2_vpmaddubsw_u7", u8),
      multiply_add_nibbles(),
      amx("tdpbusd", u8, i8),
      amx("tdpbsud", i8, u8),
      amx("tdpbssd", i8, i8),
      amx("tdpbuud", u8, u8),
      amx("tdpbf16ps", bf16, bf16),
      warp_matrices("mma_f16", f16, f16),
      warp_matrices("mma_bf16", bf16, bf16),
      warp_matrices("mma_i8", i8, i8),
      warp_matrices("mma_u8", u8, u8),
      warp_matrices("mma_u8_i8", u8, i8),
      warp_matrices("mma_i8_u8", i8, u8),
      warpgroup_matrices(f16),
      warpgroup_matrices(bf16),
  };
  return all;
}

int64_t useful_limit_on_bytes(const Target& target) {
  const bool has_better = has_feature(target, "avxvnni") || has_feature(target, "avx512bw");
  return !target.gpu && has_feature(target, "avx2") && !has_better ? kUnsaturatedBytes : 0;
}

}  // namespace tw
