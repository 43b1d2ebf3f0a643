// What OpenCL C and CUDA C++ spell differently. All else is written once, for both.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codegen/gpu/writer.h"
#include "ir/func.h"
#include "target/gpu.h"

namespace tw::gpu {

enum class Memory : uint8_t { global, shared, thread };

/// An element of an array.
struct Place {
  std::string array;
  std::string index;
  DType type;
  Memory memory;

  std::string element() const { return fmt::format("{}[{}]", array, index); }
  std::string pointer() const { return fmt::format("({} + {})", array, index); }
};

/// A `Copy` in the terms of the text.
struct Transfer {
  Place to;
  Place from;
  int bytes;
  std::string condition;  ///< Empty if there is none.
};

class Dialect {
 public:
  explicit Dialect(std::string_view helper_qualifiers) : out(helper_qualifiers) {}
  Dialect(const Dialect&) = delete;
  Dialect& operator=(const Dialect&) = delete;
  virtual ~Dialect() = default;

  /// All that stands before the parameters.
  virtual std::string entry(const DeviceFunc& kernel) const = 0;
  /// What a pointer's type starts with.
  virtual std::string_view qualifier(Memory memory) const = 0;
  virtual std::string_view restrict_keyword() const = 0;
  virtual std::string aligned(int bytes) const = 0;
  /// Declares the bytes of a block's shared memory, and returns their name.
  virtual std::string declare_shared(int64_t bytes) = 0;
  /// Tells the compiler that a parameter is a multiple of `kGpuVectorBytes`, where that helps it.
  virtual void assume_aligned(const std::string& /*pointer*/, std::string_view /*type*/) {}

  virtual std::string thread_index(ThreadAxis axis) const = 0;
  virtual std::string barrier(bool orders_global) const = 0;
  virtual std::string_view atomic_max() const = 0;

  /// The library's function of that name in C, for `f32` or `f64`.
  virtual std::string math(std::string_view name, DType type) const = 0;
  virtual std::string bits_of(DType type, std::string_view real) const = 0;
  virtual std::string from_bits(DType type, std::string_view bits) const = 0;
  /// The function that counts the set bits of a `u32` or a `u64`.
  virtual std::string_view popcount(DType type) const = 0;
  // The bodies of functions of `a`, and `b`. An empty one says that there is no instruction.
  virtual std::string f16_widening() const = 0;
  virtual std::string narrowing(DType type) const = 0;
  virtual std::string extreme_instruction(std::string_view /*min_or_max*/) const { return {}; }
  /// 2 to the power of `a`, or 0 where that is subnormal.
  virtual std::string flushed_power_of_two() const {
    return fmt::format("return a < -126 ? 0 : {}(a);", math("exp2", DType::f32));
  }

  /// A type that holds that many bytes of elements, and is loaded and stored in one access.
  virtual std::string chunk_type(DType type, int bytes) = 0;
  virtual std::string zero_of(const std::string& chunk_type) const = 0;

  // What only a warp can do. Lowering asks for none of it where the device has no warps.
  virtual CExpr shuffle(const CExpr& /*value*/, int /*lane_mask*/) { needs_warps("a shuffle"); }
  virtual void copy_asynchronously(const Transfer&) { needs_warps("an asynchronous copy"); }
  virtual void fence(const Fence&) { needs_warps("a fence"); }
  virtual void settle(const Place& /*registers*/, int64_t /*count*/) { needs_warps("a fence"); }
  virtual void load_matrices(const MatrixLoad&, const Place& /*to*/, const Place& /*from*/) {
    needs_warps("a matrix load");
  }
  virtual void multiply_matrices(const MatrixMultiply&, const Place& /*c*/, const Place& /*a*/,
                                 const Place& /*b*/) {
    needs_warps("a matrix instruction");
  }

  Writer out;

 private:
  [[noreturn]] static void needs_warps(std::string_view what);
};

std::unique_ptr<Dialect> opencl_dialect(const Gpu& gpu);
std::unique_ptr<Dialect> cuda_dialect(const Gpu& gpu);

/// The names of "codegen/gpu/writer.h" for the types of C, given those that the dialects differ in.
std::string type_names(std::string_view i8, std::string_view i64, bool with_f64);

}  // namespace tw::gpu
