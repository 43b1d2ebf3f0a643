// CUDA C++ that needs no header. What the toolkit's headers would give is written in PTX.
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/operators.h"
#include "ir/intrinsic.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// From here on there are `min.NaN` and the conversion to `bf16`.
constexpr int kAmpere = 80;
constexpr int kSharedAlignment = 128;

/// `"constraint"(name[0]), "constraint"(name[1]), ...`
std::string operands(std::string_view constraint, std::string_view name, int count) {
  std::vector<std::string> all;
  all.reserve(count);
  for (int i = 0; i < count; ++i) all.push_back(fmt::format("\"{}\"({}[{}])", constraint, name, i));
  return joined(all);
}

class Cuda final : public Dialect {
 public:
  explicit Cuda(const Gpu& gpu)
      : Dialect("__device__ __forceinline__"), capability_(gpu.capability) {
    out.declare("types", type_names("signed char", "long long", true));
  }

  std::string entry(const DeviceFunc& kernel) const override {
    return fmt::format("extern \"C\" __global__ void __launch_bounds__({}) {}",
                       kernel.block[0] * kernel.block[1] * kernel.block[2], kernel.name);
  }

  std::string_view qualifier(Memory /*memory*/) const override { return ""; }
  std::string_view restrict_keyword() const override { return "__restrict__"; }
  std::string aligned(int bytes) const override { return fmt::format("__align__({})", bytes); }

  std::string declare_shared(int64_t /*bytes*/) override {
    // Only what the launch sizes may pass 48 KiB.
    out.declare("tw_shared", fmt::format("\nextern __shared__ {} unsigned char tw_shared[];",
                                         aligned(kSharedAlignment)));
    return "tw_shared";
  }

  void assume_aligned(const std::string& pointer, std::string_view type) override {
    out.line("{0} = ({1})__builtin_assume_aligned({0}, {2});", pointer, type, kGpuVectorBytes);
  }

  std::string thread_index(ThreadAxis axis) const override { return std::string(name_of(axis)); }
  std::string barrier(bool /*orders_global*/) const override { return "__syncthreads()"; }
  std::string_view atomic_max() const override { return "atomicMax"; }

  std::string math(std::string_view name, DType type) const override {
    return fmt::format("{}{}", name, type == DType::f32 ? "f" : "");
  }

  std::string bits_of(DType type, std::string_view real) const override {
    return fmt::format("{}({})",
                       type == DType::f32 ? "__float_as_uint" : "(u64)__double_as_longlong", real);
  }

  std::string from_bits(DType type, std::string_view bits) const override {
    return fmt::format(
        "{}{})", type == DType::f32 ? "__uint_as_float(" : "__longlong_as_double((i64)", bits);
  }

  std::string_view popcount(DType type) const override {
    return type == DType::u32 ? "__popc" : "__popcll";
  }

  std::string f16_widening() const override {
    return "f32 wide;\nasm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(wide) : \"h\"(a));\nreturn wide;";
  }

  std::string narrowing(DType type) const override {
    if (type == DType::bf16 && capability_ < kAmpere) return {};
    return fmt::format(
        "u16 bits;\nasm(\"cvt.rn.{}.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(a));\nreturn bits;",
        name_of(type));
  }

  std::string extreme_instruction(std::string_view min_or_max) const override {
    if (capability_ < kAmpere) return {};
    return fmt::format(
        "f32 result;\nasm(\"{}.NaN.f32 %0, %1, %2;\" : \"=f\"(result) : \"f\"(a), "
        "\"f\"(b));\nreturn result;",
        min_or_max);
  }

  std::string chunk_type(DType /*type*/, int bytes) override {
    // The bytes let it stand for any type, and the words say how to move it.
    std::string name = fmt::format("tw_chunk{}", bytes);
    out.declare(
        name, fmt::format("\nunion {} {} {{\n  {} words[{}];\n  u8 bytes[{}];\n}};", aligned(bytes),
                          name, bytes == 2 ? "u16" : "u32", std::max(bytes / 4, 1), bytes));
    return name;
  }

  std::string zero_of(const std::string& chunk_type) const override { return chunk_type + "{}"; }

  CExpr shuffle(const CExpr& value, int lane_mask) override {
    const CExpr word = size_of(value.type) < 4 ? converted(DType::i32, value) : value;
    return converted(
        value.type,
        {fmt::format("__shfl_xor_sync(0xffffffffu, {}, {})", word.text, lane_mask), word.type});
  }

  void copy_asynchronously(const Transfer& transfer) override {
    const auto& [to, from, bytes, condition] = transfer;
    const bool fills = !condition.empty();
    // Only whole 16 bytes can go past the first cache, where a tile would be of no use.
    const std::string body = fmt::format(
        "asm volatile(\"cp.async.{}.shared.global [%0], [%1], {}{};\" : : \"r\"({}(to)), "
        "\"l\"(from){} : \"memory\");",
        bytes == kGpuVectorBytes ? "cg" : "ca", bytes, fills ? ", %2" : "", shared_address(),
        fills ? fmt::format(", \"r\"(inside ? {} : 0)", bytes) : "");
    if (!fills) {
      out.line("{}({}, {});",
               out.function("void", fmt::format("tw_fetch{}", bytes), "void* to, const void* from",
                            body),
               to.pointer(), from.pointer());
      return;
    }
    const std::string inside = out.bind({condition, DType::boolean}, "inside").text;
    out.line("{0}({1}, {2} ? {3} : {4}, {2});",
             out.function("void", fmt::format("tw_fetch{}_or_zeros", bytes),
                          "void* to, const void* from, bool inside", body),
             to.pointer(), inside, from.pointer(), from.array);
  }

  void fence(const CopyFence& fence) override {
    out.line(R"(asm volatile("cp.async.{};" : : : "memory");)",
             fence.kind == FenceKind::commit ? "commit_group"
                                             : fmt::format("wait_group {}", fence.pending));
  }

  void load_matrices(const MatrixLoad& load, const Place& to, const Place& from) override {
    const std::string_view registers = load.count == 4   ? "%0, %1, %2, %3"
                                       : load.count == 2 ? "%0, %1"
                                                         : "%0";
    const std::string chunk = chunk_type(to.type, 4 * load.count);
    const std::string body = fmt::format(
        "{0} parts;\nasm volatile(\"ldmatrix.sync.aligned.m8n8.x{1}{2}.shared.b16 {{{3}}}, "
        "[%{1}];\"\n"
        "             : {4} : \"r\"({5}(from)) : \"memory\");\n*({0}*)to = parts;",
        chunk, load.count, load.transposed ? ".trans" : "", registers,
        operands("=r", "parts.words", load.count), shared_address());
    const std::string name =
        fmt::format("tw_load_matrices{}{}", load.count, load.transposed ? "_transposed" : "");
    out.line("{}({}, {});", out.function("void", name, "void* to, const void* from", body),
             to.pointer(), from.pointer());
  }

  void multiply_matrices(const Intrinsic& intrinsic, const Place& c, const Place& a,
                         const Place& b) override {
    const std::string body = fmt::format(
        "const {0} a = *(const {0}*)left;\nconst {1} b = *(const {1}*)right;\n"
        "asm volatile(\"{2} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, "
        "%3}};\"\n"
        "             : {3}\n             : {4}, {5});",
        chunk_type(a.type, 16), chunk_type(b.type, 8), intrinsic.ptx,
        operands(is_float(c.type) ? "+f" : "+r", "c", 4), operands("r", "a.words", 4),
        operands("r", "b.words", 2));
    const std::string parameters =
        fmt::format("{}* c, const void* left, const void* right", value_type(c.type));
    out.line("{}({}, {}, {});", out.function("void", "tw_" + intrinsic.name, parameters, body),
             c.pointer(), a.pointer(), b.pointer());
  }

 private:
  std::string shared_address() {
    return out.function("u32", "tw_shared_address", "const void* a",
                        "return (u32)__cvta_generic_to_shared(a);");
  }

  int capability_;
};

}  // namespace

std::unique_ptr<Dialect> cuda_dialect(const Gpu& gpu) { return std::make_unique<Cuda>(gpu); }

}  // namespace tw::gpu
