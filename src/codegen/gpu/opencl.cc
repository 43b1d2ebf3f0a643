// OpenCL C 1.2, with no extension but that for `f64`.
#include <array>
#include <bit>

#include "codegen/gpu/dialect.h"

namespace tw::gpu {
namespace {

class OpenCl final : public Dialect {
 public:
  explicit OpenCl(const Gpu& gpu) : Dialect("static inline") {
    out.declare("contraction", "#pragma OPENCL FP_CONTRACT OFF");
    if (gpu.has_f64) out.declare("f64", "#pragma OPENCL EXTENSION cl_khr_fp64 : enable");
    out.declare("types", type_names("char", "long", gpu.has_f64));
  }

  std::string entry(const DeviceFunc& kernel) const override {
    return fmt::format("__kernel __attribute__((reqd_work_group_size({}, {}, {}))) void {}",
                       kernel.block[0], kernel.block[1], kernel.block[2], kernel.name);
  }

  std::string_view qualifier(Memory memory) const override {
    if (memory == Memory::thread) return "";
    return memory == Memory::global ? "__global " : "__local ";
  }

  std::string_view restrict_keyword() const override { return "restrict"; }

  std::string aligned(int bytes) const override {
    return fmt::format("__attribute__((aligned({})))", bytes);
  }

  std::string declare_shared(int64_t bytes) override {
    out.line("__local u8 tw_shared[{}] {};", bytes, aligned(kGpuVectorBytes));
    return "tw_shared";
  }

  std::string thread_index(ThreadAxis axis) const override {
    return fmt::format("get_{}_id({})", is_grid_axis(axis) ? "group" : "local", dimension_of(axis));
  }

  std::string barrier(bool orders_global) const override {
    return fmt::format("barrier(CLK_LOCAL_MEM_FENCE{})",
                       orders_global ? " | CLK_GLOBAL_MEM_FENCE" : "");
  }

  std::string_view atomic_max() const override { return "atomic_max"; }

  std::string math(std::string_view name, DType /*type*/) const override {
    return std::string(name);
  }

  std::string bits_of(DType type, std::string_view real) const override {
    return fmt::format("as_{}({})", type == DType::f32 ? "uint" : "ulong", real);
  }

  std::string from_bits(DType type, std::string_view bits) const override {
    return fmt::format("as_{}({})", type == DType::f32 ? "float" : "double", bits);
  }

  std::string_view popcount(DType /*type*/) const override { return "popcount"; }

  std::string f16_widening() const override { return "return vload_half(0, (const half*)&a);"; }

  std::string narrowing(DType type) const override {
    return type == DType::f16 ? "u16 bits;\nvstore_half_rte(a, 0, (half*)&bits);\nreturn bits;"
                              : "";
  }

  std::string chunk_type(DType type, int bytes) override {
    const std::string_view element = memory_type(type);
    const int count = bytes / size_of(type);
    if (count == 1) return std::string(element);
    constexpr std::array kIntegers = {"char", "short", "int", "long"};
    const std::string_view whole =
        kIntegers.at(std::countr_zero(static_cast<unsigned>(size_of(type))));
    if (element.starts_with('f'))
      return fmt::format("{}{}", type == DType::f32 ? "float" : "double", count);
    return fmt::format("{}{}{}", element.starts_with('u') ? "u" : "", whole, count);
  }

  std::string zero_of(const std::string& chunk_type) const override {
    return fmt::format("({})(0)", chunk_type);
  }
};

}  // namespace

std::unique_ptr<Dialect> opencl_dialect(const Gpu& gpu) { return std::make_unique<OpenCl>(gpu); }

}  // namespace tw::gpu
