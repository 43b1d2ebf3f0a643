#include "codegen/gpu/dialect.h"

namespace tw::gpu {
void Dialect::needs_warps(std::string_view what) {
  internal_error("{} was left in code for a device without warps", what);
}

std::string type_names(std::string_view i8, std::string_view i64, bool with_f64) {
  return fmt::format(
      "typedef {0} i8;\ntypedef short i16;\ntypedef int i32;\ntypedef {1} i64;\n"
      "typedef unsigned char u8;\ntypedef unsigned short u16;\ntypedef unsigned int u32;\n"
      "typedef unsigned {1} u64;\ntypedef float f32;{2}",
      i8, i64, with_f64 ? "\ntypedef double f64;" : "");
}

}  // namespace tw::gpu
