// CUDA C++ that needs no header. What the toolkit's headers would give is written in PTX.
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/operators.h"
#include "codegen/gpu/ptx.h"
#include "ir/intrinsic.h"

namespace tw::gpu {
namespace {

// From here on there are `min.NaN` and the conversion to `bf16`.
constexpr int kAmpere = 80;
constexpr int kSharedAlignment = 1024;

// A multiprocessor can give so many threads all the registers that one can address.
constexpr int64_t kThreadsWithAllRegisters = 256;

class Cuda final : public Dialect {
 public:
  explicit Cuda(const Gpu& gpu)
      : Dialect("__device__ __forceinline__"),
        capability_(gpu.capability),
        shared_bytes_(gpu.multiprocessor_shared_bytes) {
    out.declare("types", type_names("signed char", "long long", true));
  }

  std::string entry(const DeviceFunc& kernel) const override {
    const int64_t threads = kernel.block[0] * kernel.block[1] * kernel.block[2];
    // The assembler does not know the shared memory, and would spill registers to make room for
    // blocks that cannot be resident anyway.
    const int64_t resident = shared_bytes_ / std::max<int64_t>(kernel.shared_bytes, 1);
    return fmt::format("extern \"C\" __global__ void __launch_bounds__({}{}) {}", threads,
                       resident * threads <= kThreadsWithAllRegisters ? ", 1" : "", kernel.name);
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

  std::string flushed_power_of_two() const override {
    return "f32 power;\nasm(\"ex2.approx.ftz.f32 %0, %1;\" : \"=f\"(power) : \"f\"(a));\nreturn "
           "power;";
  }

  std::string chunk_type(DType /*type*/, int bytes) override { return ptx::chunk_type(out, bytes); }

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
        bytes == kGpuVectorBytes ? "cg" : "ca", bytes, fills ? ", %2" : "",
        ptx::shared_address(out), fills ? fmt::format(", \"r\"(inside ? {} : 0)", bytes) : "");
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

  void fence(const Fence& fence) override {
    const auto instruction = [&](const std::string& text) {
      return fmt::format(R"(asm volatile("{};" : : : "memory");)", text);
    };
    const auto for_warpgroups = [&](const std::string& name, const std::string& text) {
      out.line("{}();", out.function("void", name, "", ptx::with_warpgroups(instruction(text))));
    };
    const std::string pending = std::to_string(fence.pending);
    switch (fence.kind) {
      case FenceKind::commit_copies: out.line("{}", instruction("cp.async.commit_group")); break;
      case FenceKind::await_copies:
        out.line("{}", instruction("cp.async.wait_group " + pending));
        break;
      case FenceKind::commit_products:
        for_warpgroups("tw_commit_products", "wgmma.commit_group.sync.aligned");
        break;
      case FenceKind::await_products:
        for_warpgroups("tw_await_products" + pending, "wgmma.wait_group.sync.aligned " + pending);
        break;
      case FenceKind::begin_products:
        for_warpgroups("tw_begin_products", "wgmma.fence.sync.aligned");
        break;
      case FenceKind::publish_shared:
        for_warpgroups("tw_publish_shared", "fence.proxy.async.shared::cta");
        break;
    }
  }

  void settle(const Place& registers, int64_t count) override {
    const std::string body = registers.type == DType::f32
                                 ? fmt::format(R"(asm volatile("" : {} : : "memory");)",
                                               ptx::operands("+f", "c", static_cast<int>(count)))
                                 : fmt::format(
                                       "#pragma unroll\nfor (i32 i = 0; i < {}; i += 2) {{\n"
                                       "  u32 pair = c[i] | (u32)c[i + 1] << 16;\n"
                                       "  asm volatile(\"\" : \"+r\"(pair) : : \"memory\");\n"
                                       "  c[i] = pair;\n  c[i + 1] = pair >> 16;\n}}",
                                       count);
    out.line("{}({});",
             out.function("void", fmt::format("tw_settle_{}x{}", name_of(registers.type), count),
                          fmt::format("{}* c", value_type(registers.type)), body),
             registers.pointer());
  }

  void load_matrices(const MatrixLoad& load, const Place& to, const Place& from) override {
    out.line("{}({}, {}({}));", ptx::matrix_load(out, load.count, load.transposed), to.pointer(),
             ptx::shared_address(out), from.pointer());
  }

  void multiply_matrices(const MatrixMultiply& product, const Place& c, const Place& a,
                         const Place& b) override {
    const Intrinsic& intrinsic = *product.intrinsic;
    const std::string function =
        intrinsic.is_for_warpgroups()
            ? ptx::warpgroup_product(out, product)
            : ptx::warp_product(out, intrinsic.name, intrinsic.ptx, c.type);
    out.line("{}({}, {}, {});", function, c.pointer(), a.pointer(), b.pointer());
  }

 private:
  int capability_;
  int64_t shared_bytes_;  // Of a multiprocessor.
};

}  // namespace

std::unique_ptr<Dialect> cuda_dialect(const Gpu& gpu) { return std::make_unique<Cuda>(gpu); }

}  // namespace tw::gpu
