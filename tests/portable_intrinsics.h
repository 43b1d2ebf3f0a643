// Intrinsics that any processor runs, since their text has only LLVM's plain instructions.
#pragma once

#include "schedule/intrinsics.h"

namespace tw::test {

/// Registers "test_dots", four dot products of two, and "test_matrices", a product of 2 x 2 by
/// 2 x 2. They are so costly that no rule chooses them.
inline void register_portable_intrinsics() {
  const auto spread = [](const std::string& name, const std::string& from, const std::string& type,
                         const std::string& picks) {
    return "%" + name + " = shufflevector " + type + " %" + from + ", " + type +
           " poison, <4 x i32> <" + picks + ">\n";
  };
  const std::string sum =
      "%p = fmul <4 x float> %a0, %b0\n%q = fmul <4 x float> %a1, %b1\n"
      "%s = fadd <4 x float> %p, %q\n%r = fadd <4 x float> %c, %s\nret <4 x float> %r\n}";
  const std::string eight = "<8 x float>";
  const std::string evens = "i32 0, i32 2, i32 4, i32 6";
  const std::string odds = "i32 1, i32 3, i32 5, i32 7";
  register_intrinsic(parse_intrinsic(
      {.description = "kernel test_dots(a: f32[4, 2], b: f32[4, 2]) -> (c: f32[4]) {"
                      "  c[i] = sum(a[i, k] * b[i, k] for k < 2); }",
       .llvm = "define <4 x float> @f(<4 x float> %c, <8 x float> %a, <8 x float> %b) {\n" +
               spread("a0", "a", eight, evens) + spread("a1", "a", eight, odds) +
               spread("b0", "b", eight, evens) + spread("b1", "b", eight, odds) + sum,
       .cost = 1000}));
  const std::string four = "<4 x float>";
  register_intrinsic(parse_intrinsic(
      {.description = "kernel test_matrices(a: f32[2, 2], b: f32[2, 2]) -> (c: f32[2, 2]) {"
                      "  c[i, j] = sum(a[i, k] * b[k, j] for k < 2); }",
       .llvm = "define <4 x float> @f(<4 x float> %c, <4 x float> %a, <4 x float> %b) {\n" +
               spread("a0", "a", four, "i32 0, i32 0, i32 2, i32 2") +
               spread("a1", "a", four, "i32 1, i32 1, i32 3, i32 3") +
               spread("b0", "b", four, "i32 0, i32 1, i32 0, i32 1") +
               spread("b1", "b", four, "i32 2, i32 3, i32 2, i32 3") + sum,
       .cost = 1000}));
}

}  // namespace tw::test
