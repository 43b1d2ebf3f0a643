// Kernels and data on which arithmetic that is nearly right goes plainly wrong. With `examine`,
// they hold the rules of docs/numbers.md as properties.
#include <array>

#include "differential/program.h"
#include "support/lists.h"
#include "support/random.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;
using Words = std::vector<std::string>;

/// Adds a product of one of the program's tensors that has several readers, and outputs that are 0
/// only if they all see one value.
void add_witnesses(Program& program, Random& random) {
  const TensorText source = random.pick(program.tensors);
  const DType type = source.dtype == DType::f64 ? DType::f64 : DType::f32;
  Words indices;
  Words ranges;
  for (const std::string& extent : source.shape) {
    indices.push_back(fmt::format("i{}", indices.size()));
    ranges.push_back(indices.back() + " < " + extent);
  }
  const std::string at = indices.empty() ? "" : "[" + joined(indices) + "]";
  const std::string over = indices.empty() ? "" : "[" + joined(ranges) + "]";
  const std::string all = indices.empty() ? "k < 1" : joined(ranges);
  const auto define = [&](const std::string& name, bool is_whole, Role role, std::string value) {
    program.tensors.push_back({name, type, is_whole ? source.shape : Words(), role,
                               fmt::format("{}{} = {};", name, is_whole ? over : "", value),
                               role == Role::output});
  };
  const std::string product = fmt::format(
      fmt::runtime(
          random.pick(Words{"({0} * 0.1)", "(0.7 * {0})", "({0} * {0})", "({0} ** 2)",
                            "({0} * 0.3 if {0} > 0 else {0} * 0.9)", "({0} * 0.3 + 0.1)"})),
      fmt::format("{}({}{})", name_of(type), source.name, at));
  define("p_", true, Role::intermediate, product);
  // An expression that is written twice has one value too.
  const std::string value = random.chance(0.7) ? "p_" + at : product;
  define("least_", false, Role::intermediate, fmt::format("min({} for {})", value, all));
  const std::string gap = fmt::format(
      fmt::runtime(random.pick(Words{"{} - least_", "{} + -least_", "-(least_ - {})"})), value);
  define("gap_", true, Role::intermediate, gap);
  // Of no elements, the least is infinite.
  define("touch_", false, Role::output,
         fmt::format("min(gap_{} for {}) if least_ < inf else 0", at, all));
  define("cancel_", true, Role::output,
         fmt::format("sum(p_{0} if k == {1} else -p_{0} for k < 2)", at, random.below(2)));
}

Program with_shared_products(uint64_t seed, Random& random) {
  Program program = draw_program(seed);
  program.data =
      random.pick(std::array{Data::fractions, Data::fractions, Data::holes, Data::extremes});
  add_witnesses(program, random);
  return program;
}

/// Of whole numbers, so that the result is exact, and large enough for Winograd's rewrite to pay.
Program convolution(Random& random) {
  const bool channels_last = random.chance(0.5);
  const auto image = [&](const char* channel, const char* row, const char* column) {
    return channels_last ? Words{row, column, channel} : Words{channel, row, column};
  };
  Program program{.sizes = {{"C", random.between(7, 17)},
                            {"F", random.between(7, 17)},
                            {"H", random.between(3, 9)},
                            {"W", random.between(3, 9)}},
                  .data = Data::holes,
                  .arithmetic = Arithmetic::standard};
  program.tensors = {
      {"x_", DType::f32, image("C", "H + 2", "W + 2")},
      {"w_", DType::f32, {"F", "C", "3", "3"}, Role::constant},
      {"y_", DType::f32, image("F", "H", "W"), Role::output,
       fmt::format("y_[{}] = sum(x_[{}] * w_[f, c, r, s] for c < C, r < 3, s < 3);",
                   joined(image("f", "i", "j")), joined(image("c", "i + r", "j + s")))}};
  return program;
}

/// A mean of values that a softmax weighs, under a mask that may leave a row no terms.
Program softmax(Random& random) {
  const char* mask = random.pick(std::array{"0 <= j", "j < i", "i - 3 < j <= i", "n_[j] > 0"});
  const char* weight = random.pick(std::array{"e_[i, j]", "e_[i, j] / total_[i]"});
  Program program{.sizes = {{"M", random.between(1, 20)},
                            {"N", random.between(1, 30)},
                            {"D", random.between(1, 9)}},
                  .data = random.pick(std::array{Data::fractions, Data::holes}),
                  .arithmetic = Arithmetic::standard};
  if (random.chance(0.3)) program.open = {"N"};
  program.tensors = {
      {"x_", DType::f32, {"M", "N"}},
      {"v_", DType::f32, {"N", "D"}},
      {"n_", DType::i32, {"N"}},
      {"top_",
       DType::f32,
       {"M"},
       Role::intermediate,
       fmt::format("top_[i < M] = max(x_[i, j] if {} else -inf for j < N);", mask)},
      {"e_",
       DType::f32,
       {"M", "N"},
       Role::intermediate,
       "e_[i < M, j < N] = exp(x_[i, j] - top_[i]);"},
      {"total_",
       DType::f32,
       {"M"},
       Role::output,
       fmt::format("total_[i < M] = sum(e_[i, j] if {} else 0 for j < N);", mask)},
      {"y_",
       DType::f32,
       {"M", "D"},
       Role::output,
       fmt::format("y_[i < M, d < D] = sum({} * v_[j, d] if {} else 0 for j < N);", weight, mask)}};
  return program;
}

// Each defines y[A, B] from x[N, B], z[N, B] and n[N], with thousands of terms for some element.
const Words kLongSums = {
    "y_[a < A, b < B] = sum(x_[k, b] for k < N);",
    "y_[a < A, b < B] = sum(x_[k, b] * z_[k, b] for k < N);",
    "y_[a < A, b < B] = sum(x_[k, l] for k < N, l < B);",
    "y_[a < A, b < B] = sum(x_[k, l] ** 2 for l < B, k < N);",
    "y_[a < A, b < B] = sum(x_[k, b] for a <= k < N - n_[a] % 5);",
    "y_[a < A, b < B] = sum(x_[k, b] if n_[k] > 0 else 0 for k < N);",
    "y_[n_[k] % A, b] += x_[k, b] for k < N, b < B;",
    "y_[n_[k] % A, b] += x_[k, b] * z_[k, b] for b < B, k < N;",
    "y_[n_[k] % A, n_[N - 1 - k] % B] += x_[k, 0] for k < N;",
};

Program long_sum(Random& random) {
  const std::string definition = random.pick(kLongSums);
  const bool scatters = definition.find("+=") != std::string::npos;
  const DType type = random.chance(0.8) ? DType::f32 : DType::f64;
  const int64_t columns = random.pick(std::array{1, 1, 2, 3, 8, 11});
  const bool reads_all = definition.find("l < B") != std::string::npos;
  const int64_t terms = random.between(30'000, 50'000) / columns / (reads_all ? columns : 1);
  Program program{.sizes = {{"A", scatters ? random.pick(std::array{1, 2, 5}) : 1},
                            {"B", columns},
                            {"N", terms}},
                  .data = Data::level};
  if (random.chance(0.3)) program.open = {"N"};
  const Role role = scatters && random.chance(0.5) ? Role::inout : Role::output;
  program.tensors = {{"x_", type, {"N", "B"}},
                     {"z_", type, {"N", "B"}},
                     {"n_", DType::i32, {"N"}},
                     {"y_", type, {"A", "B"}, role, definition}};
  return program;
}

}  // namespace

Program draw_hazard(uint64_t seed) {
  Random random(hash_combine(seed, 2));
  const size_t kind = random.weighted(std::array{7.0, 1.5, 1.5, 1.5});
  Program program = kind == 0   ? with_shared_products(seed, random)
                    : kind == 1 ? convolution(random)
                    : kind == 2 ? long_sum(random)
                                : softmax(random);
  program.seed = seed;
  return program;
}

}  // namespace tw::differential
