#include "codegen/gpu/dialect.h"

namespace tw::gpu {
namespace {

[[noreturn]] void needs_warps(std::string_view what) {
  internal_error("{} was left in code for a device without warps", what);
}

}  // namespace

CExpr Dialect::shuffle(const CExpr& /*value*/, int /*lane_mask*/) { needs_warps("a shuffle"); }

void Dialect::copy_asynchronously(const Transfer& /*transfer*/) {
  needs_warps("an asynchronous copy");
}

void Dialect::fence(const CopyFence& /*fence*/) { needs_warps("a fence for copies"); }

void Dialect::load_matrices(const MatrixLoad& /*load*/, const Place& /*to*/,
                            const Place& /*from*/) {
  needs_warps("a matrix load");
}

void Dialect::multiply_matrices(const Intrinsic& /*intrinsic*/, const Place& /*c*/,
                                const Place& /*a*/, const Place& /*b*/) {
  needs_warps("a matrix instruction");
}

std::string type_names(std::string_view i8, std::string_view i64, bool with_f64) {
  return fmt::format(
      "typedef {0} i8;\ntypedef short i16;\ntypedef int i32;\ntypedef {1} i64;\n"
      "typedef unsigned char u8;\ntypedef unsigned short u16;\ntypedef unsigned int u32;\n"
      "typedef unsigned {1} u64;\ntypedef float f32;{2}",
      i8, i64, with_f64 ? "\ntypedef double f64;" : "");
}

}  // namespace tw::gpu
