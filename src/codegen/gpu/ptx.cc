#include "codegen/gpu/ptx.h"

#include "ir/intrinsic.h"
#include "support/lists.h"

namespace tw::gpu::ptx {
namespace {

// A warpgroup's operands have elements of this size.
constexpr int64_t kElementBytes = 2;

// Where the elements were converted one by one, this lets the compiler convert them in pairs.
constexpr std::string_view kPackedPairs =
    "const u16* elements = (const u16*)left;\nu32 a[4];\n"
    "for (i32 i = 0; i < 4; ++i) a[i] = elements[2 * i] | (u32)elements[2 * i + 1] << 16;\n";

/// `%first, ...`
std::string numbered(int first, int count) {
  std::vector<std::string> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i) all.push_back(fmt::format("%{}", first + i));
  return joined(all);
}

/// PTX's matrix descriptor of the operand at `pointer`. Its lengths are in units of 16 bytes: the
/// start from bit 0, the distance between panels from bit 16, and that between groups of eight rows
/// from bit 32. The top two bits say whether a row has 128, 64 or 32 bytes.
std::string descriptor(Writer& out, std::string_view pointer, const SharedMatrix& matrix) {
  const auto row = static_cast<uint64_t>(matrix.row * kElementBytes);
  // The terms of one instruction never leave a row, and the field is then unused.
  const auto panel =
      static_cast<uint64_t>(matrix.is_transposed ? matrix.panel * kElementBytes : 16);
  const uint64_t swizzle = row == 128 ? 1 : (row == 64 ? 2 : 3);
  return fmt::format("\"l\"({:#x}ull << 32 | (({}({}) >> 4) + {:#x}u))",
                     (swizzle << 30) | (8 * row / 16), shared_address(out), pointer,
                     (panel / 16) << 16);
}

std::string with_wgmma(Writer& out, const MatrixMultiply& product) {
  const int results = 4 * product.count;
  const bool is_shared = product.a_layout.row != 0;
  const std::string instruction =
      fmt::format(fmt::runtime(product.intrinsic->ptx), 8 * product.count);
  const std::string left = is_shared ? numbered(results, 1) : "{" + numbered(results, 4) + "}";
  // Whether it adds, the signs of the operands, and whether those in memory are transposed.
  const std::string flags =
      fmt::format("{:d}, 1, 1, {}{:d}", !product.overwrites,
                  is_shared ? fmt::format("{:d}, ", product.a_layout.is_transposed) : "",
                  product.b_layout.is_transposed);
  return fmt::format(
      "{}asm volatile(\"{} {{{}}}, {}, %{}, {};\"\n             : {}\n             : {}, {} : "
      "\"memory\");",
      is_shared ? "" : kPackedPairs, instruction, numbered(0, results), left,
      results + (is_shared ? 1 : 4), flags,
      operands(product.overwrites ? "=f" : "+f", "c", results),
      is_shared ? descriptor(out, "left", product.a_layout) : operands("r", "a", 4),
      descriptor(out, "right", product.b_layout));
}

/// Loads `count` tiles of 8 x 8 elements, whose corner each lane gives as `line` and `term`.
std::string load_tiles(Writer& out, std::string_view to, std::string_view pointer,
                       const SharedMatrix& matrix, int count, const std::string& line,
                       const std::string& term) {
  const std::string swizzled = out.function("u32", "tw_swizzled", "u32 at, u32 chunks",
                                            "return at ^ (at >> 7) % chunks << 4;");
  const std::string element =
      matrix.is_transposed ? fmt::format("({0}) / {2} * {3} + ({0}) % {2} + ({1} + lane % 8) * {2}",
                                         line, term, matrix.row, matrix.panel)
                           : fmt::format("({} + lane % 8) * {} + {}", line, matrix.row, term);
  return fmt::format("{}({}, {}({}({}) + {} * ({}), {}));\n",
                     matrix_load(out, count, matrix.is_transposed), to, swizzled,
                     shared_address(out), pointer, kElementBytes, element, matrix.row / 8);
}

/// Each warp takes its own 16 rows, whose fragments are those of `mma.sync`.
std::string with_mma(Writer& out, const MatrixMultiply& product) {
  const std::string_view type = name_of(product.a.buffer->dtype);
  const std::string multiply = warp_product(
      out, fmt::format("mma_{}", type),
      fmt::format("mma.sync.aligned.m16n8k16.row.col.f32.{0}.{0}.f32", type), DType::f32);
  std::string text =
      fmt::format("const u32 lane = threadIdx.x % 32;\n{} a, b;\n", chunk_type(out, 16));
  if (product.a_layout.row != 0) {
    text += load_tiles(out, "&a", "left", product.a_layout, 4,
                       "threadIdx.x / 32 * 16 + lane / 8 % 2 * 8", "lane / 16 * 8") +
            "left = &a;\n";
  }
  if (product.overwrites)
    text +=
        fmt::format("#pragma unroll\nfor (i32 i = 0; i < {}; ++i) c[i] = 0;\n", 4 * product.count);
  const int tiles = product.count % 2 == 0 ? 2 : 1;
  text +=
      fmt::format("#pragma unroll\nfor (u32 j = 0; j < {}; j += {}) {{\n  ", product.count, tiles) +
      load_tiles(out, "&b", "right", product.b_layout, 2 * tiles,
                 tiles == 2 ? "(j + lane / 16) * 8" : "j * 8", "lane / 8 % 2 * 8");
  for (int tile = 0; tile < tiles; ++tile)
    text += fmt::format("  {}(c + 4 * (j + {}), left, b.words + {});\n", multiply, tile, 2 * tile);
  return text + "}";
}

}  // namespace

std::string operands(std::string_view constraint, std::string_view name, int count) {
  std::vector<std::string> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i) all.push_back(fmt::format("\"{}\"({}[{}])", constraint, name, i));
  return joined(all);
}

std::string with_warpgroups(const std::string& text, const std::string& otherwise) {
  return fmt::format("#ifdef {}\n{}\n{}#endif", kWarpgroupMacro, text,
                     otherwise.empty() ? "" : "#else\n" + otherwise + "\n");
}

std::string chunk_type(Writer& out, int bytes) {
  // The bytes let it stand for any type, and the words say how to move it.
  std::string name = fmt::format("tw_chunk{}", bytes);
  out.declare(name,
              fmt::format("\nunion __align__({0}) {1} {{\n  {2} words[{3}];\n  u8 bytes[{0}];\n}};",
                          bytes, name, bytes == 2 ? "u16" : "u32", std::max(bytes / 4, 1)));
  return name;
}

std::string shared_address(Writer& out) {
  return out.function("u32", "tw_shared_address", "const void* a",
                      "return (u32)__cvta_generic_to_shared(a);");
}

std::string matrix_load(Writer& out, int count, bool is_transposed) {
  const std::string body = fmt::format(
      "{0} parts;\nasm volatile(\"ldmatrix.sync.aligned.m8n8.x{1}{2}.shared.b16 {{{3}}}, "
      "[%{1}];\"\n"
      "             : {4} : \"r\"(from) : \"memory\");\n*({0}*)to = parts;",
      chunk_type(out, 4 * count), count, is_transposed ? ".trans" : "", numbered(0, count),
      operands("=r", "parts.words", count));
  return out.function(
      "void", fmt::format("tw_load_matrices{}{}", count, is_transposed ? "_transposed" : ""),
      "void* to, u32 from", body);
}

std::string warp_product(Writer& out, std::string_view name, std::string_view instruction,
                         DType sum) {
  const std::string body = fmt::format(
      "const {0} a = *(const {0}*)left;\nconst {1} b = *(const {1}*)right;\n"
      "asm volatile(\"{2} {{{3}}}, {{{4}}}, {{{5}}}, {{{3}}};\"\n"
      "             : {6}\n             : {7}, {8});",
      chunk_type(out, 16), chunk_type(out, 8), instruction, numbered(0, 4), numbered(4, 4),
      numbered(8, 2), operands(is_float(sum) ? "+f" : "+r", "c", 4), operands("r", "a.words", 4),
      operands("r", "b.words", 2));
  return out.function("void", fmt::format("tw_{}", name),
                      fmt::format("{}* c, const void* left, const void* right", value_type(sum)),
                      body);
}

std::string warpgroup_product(Writer& out, const MatrixMultiply& product) {
  const auto tag = [](const SharedMatrix& matrix) {
    return matrix.is_transposed ? fmt::format("{}t{}", matrix.row, matrix.panel)
                                : std::to_string(matrix.row);
  };
  const std::string name =
      fmt::format("tw_{}_x{}_{}_{}{}", product.intrinsic->name, product.count,
                  tag(product.a_layout), tag(product.b_layout), product.overwrites ? "_first" : "");
  const std::string own = with_wgmma(out, product);
  return out.function("void", name, "f32* c, const void* left, const void* right",
                      with_warpgroups(own, with_mma(out, product)));
}

}  // namespace tw::gpu::ptx
