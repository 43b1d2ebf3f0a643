#include "differential/data.h"

#include <array>
#include <cmath>
#include <limits>

#include "interp/scalar.h"
#include "ir/evaluate.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

/// Mostly small integers, with which most results are exact in any order.
void fill(const Tensor& tensor, Random& random, bool fractions, bool specials, bool full_range) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const DType type = tensor.dtype();
  for (int64_t at = 0; at < tensor.size(); ++at) {
    auto value =
        static_cast<double>(type == DType::boolean ? random.between(0, 1)
                                                   : random.between(is_unsigned(type) ? 0 : -3, 4));
    if (is_float(type) && fractions) value += random.real();
    if (is_float(type) && specials && random.chance(0.02)) {
      value = random.pick(std::array{kInfinity, -kInfinity, std::nan("")});
    }
    tensor.set(at, value);
    if (is_integer(type) && (full_range || (specials && random.chance(0.1)))) {
      interp::write_element(tensor.data(), type, at,
                            interp::whole(static_cast<int64_t>(random.bits())));
    }
  }
}

void punch_holes(const Tensor& tensor, Random& random) {
  const int64_t first = random.between(0, tensor.size() - 1);
  const int64_t end = random.between(first, tensor.size());
  for (int64_t at = first; at < end; ++at) tensor.set(at, 0);
  if (random.chance(0.6)) tensor.set(random.between(0, tensor.size() - 1), std::nan(""));
}

void add_extremes(const Tensor& tensor, Random& random) {
  constexpr std::array kScales = {1e-30, 1e-20, 1e-10, 1e10, 1e20, 1e30};
  const double scale = random.pick(kScales);
  const double share = random.chance(0.5) ? 1 : 0.05;
  for (int64_t at = 0; at < tensor.size(); ++at) {
    if (random.chance(share)) tensor.set(at, tensor.get(at) * scale);
  }
}

/// Equal terms are all rounded the same way, so their errors add up.
void level(const Tensor& tensor, Random& random) {
  const double base = random.pick(std::array{0.1, 0.7, 1000.3});
  const double spread = random.chance(0.7) ? 0 : 0.01;
  for (int64_t at = 0; at < tensor.size(); ++at) tensor.set(at, base + spread * random.real());
}

}  // namespace

std::vector<Tensor> draw_data(const Program& program, const Func& plain,
                              const std::vector<int64_t>& sizes, Random& random) {
  const Data data = program.data;
  const bool fractions = data == Data::any ? random.chance(0.15) : data != Data::holes;
  const bool specials = data == Data::any && random.chance(0.2);
  return mapped(plain.params, [&](const Param& param) {
    const auto extent = [&](const Expr& e) { return evaluate_extent(e, plain.sizes, sizes); };
    Tensor tensor(param.buffer->dtype, mapped(param.buffer->shape, extent));
    fill(tensor, random, fractions, specials, program.full_range);
    if (!is_float(tensor.dtype()) || tensor.size() == 0) return tensor;
    if (data == Data::holes && param.role != ParamRole::constant) punch_holes(tensor, random);
    if (data == Data::extremes && random.chance(0.5)) add_extremes(tensor, random);
    if (data == Data::level) level(tensor, random);
    return tensor;
  });
}

}  // namespace tw::differential
