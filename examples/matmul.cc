// Compiles a matrix product, tunes it, and schedules it by hand.
#include <tilewright/compile.h>
#include <tilewright/schedule.h>

#include <array>
#include <cstdint>
#include <iostream>
#include <vector>

int main() try {
  const auto program = tw::Program::parse(R"(
    kernel matmul(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) {
      c[i, j] = sum(a[i, k] * b[k, j] for k < K);
    })");

  constexpr int64_t n = 64;
  const std::array<int64_t, 2> shape = {n, n};
  std::vector<float> a(n * n, 1);
  std::vector<float> b(n * n, 2);
  std::vector<float> c(n * n);
  const auto view = [&](std::vector<float>& matrix) {
    return tw::TensorView{matrix.data(), tw::DType::f32, shape};
  };

  // The constant gives K and N, and leaves the call's arguments.
  const tw::Kernel tuned =
      tw::compile(program, {.sizes = {{"M", n}}, .constants = {{"b", view(b)}}, .trials = 8});
  tuned.run(std::array{view(a)}, std::array{view(c)});
  std::cout << "tuned: " << c[0] << " in " << tuned.tuning()->best_us << " us\n";

  // No size is given, so one piece of code serves them all.
  tw::experimental::Schedule s(program);
  const auto loops = s.apply("loops", {s.apply("block", {"c"})});
  s.apply("parallel", {loops[0]});
  tw::experimental::compile(s).run(std::array{view(a), view(a)}, std::array{view(c)});
  std::cout << "by hand: " << c[0] << '\n';
} catch (const tw::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
