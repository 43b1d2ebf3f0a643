#include "tune/check/outputs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "interp/scalar.h"
#include "support/lists.h"
#include "support/random.h"
#include "tune/check/inputs.h"

namespace tw {
namespace {

constexpr size_t kMostSamples = 96;
constexpr size_t kFewSamples = 4;
// In operations of the reference, for one output.
constexpr int64_t kSamplingWork = 2'000'000;
constexpr int64_t kMostWork = 20'000'000;
// For one point, which may have to go through all the arguments, as that of a scatter does.
constexpr int64_t kWorkForEachElement = 16;
constexpr int kMostPoisonQueries = 32;

/// What a rewrite may add to the rounding of the definitions, as a share of the largest output.
constexpr double allowance_of(Arithmetic level) {
  // Winograd's 4 x 4 tiles are off by about a tenth of this.
  if (level == Arithmetic::approximate) return 1e-4;
  // Its 2 x 2 tiles only round, but terms that cancel or have no weight too: 64 roundings' worth.
  return level == Arithmetic::standard ? 0x1p-18 : 0;
}

/// A boolean is read as its byte, since a kernel writes only 0 and 1.
interp::Scalar element(const void* data, DType type, int64_t position) {
  return interp::read_element(data, type == DType::boolean ? DType::u8 : type, position);
}

double real_element(const void* data, DType type, int64_t position) {
  if (type == DType::f32) return static_cast<const float*>(data)[position];
  return element(data, type, position).real;
}

bool within(double a, double b, double tolerance) {
  if (std::isfinite(a) && std::isfinite(b)) return std::abs(a - b) <= tolerance;
  return a == b || (std::isnan(a) && std::isnan(b));
}

bool is_informative(const Reference::Point& point) {
  return std::isfinite(point.value) && std::isfinite(point.error_bound);
}

/// The two ends, and then in turn a random corner and two random elements.
int64_t sample_position(const Shape& shape, size_t ordinal, Random& random) {
  int64_t position = 0;
  for (const int64_t extent : shape) {
    const bool last = ordinal < 2 ? ordinal == 0 : random.chance(0.5);
    const bool corner = ordinal < 2 || ordinal % 3 == 0;
    position = position * extent + (!corner ? random.between(0, extent - 1)
                                    : last  ? extent - 1
                                            : 0);
  }
  return position;
}

double largest_magnitude(const void* data, DType type, int64_t size) {
  double largest = 0;
  for (int64_t i = 0; is_float(type) && i < size; ++i) {
    const double magnitude = std::abs(real_element(data, type, i));
    if (magnitude > largest && std::isfinite(magnitude)) largest = magnitude;
  }
  return largest;
}

std::map<size_t, Tensor> old_values_of(const Func& plain, std::span<const TensorView> tensors) {
  std::map<size_t, Tensor> copies;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (plain.params[i].role == ParamRole::inout) copies.emplace(i, Tensor::copy_of(tensors[i]));
  }
  return copies;
}

std::vector<TensorView> with_old_values(std::span<const TensorView> tensors,
                                        const std::map<size_t, Tensor>& old_values) {
  std::vector<TensorView> views(tensors.begin(), tensors.end());
  for (const auto& [param, copy] : old_values) views[param] = copy.view();
  return views;
}

}  // namespace

bool OutputChecker::Output::matches(const void* elements, int64_t position,
                                    const Reference::Point& point, Arithmetic level) const {
  if (std::isinf(point.error_bound)) return true;
  if (!is_float(dtype)) return element(elements, dtype, position).whole == point.bits;
  return within(real_element(elements, dtype, position), point.value,
                point.error_bound + allowance_of(level) * largest);
}

Fault OutputChecker::Output::mismatch(int64_t position, const Reference::Point& point) const {
  std::vector<std::string> indices(shape.size());
  int64_t rest = position;
  for (size_t i = shape.size(); i-- > 0; rest /= shape[i])
    indices[i] = std::to_string(rest % shape[i]);
  return {Fault::Kind::wrong,
          fmt::format("{}[{}] is {}, but should be within {:.3g} of {}", name, joined(indices),
                      interp::to_double(dtype, element(data, dtype, position)), point.error_bound,
                      point.value)};
}

OutputChecker::OutputChecker(const Func& plain, std::span<const TensorView> tensors, Poll poll)
    : old_values_(old_values_of(plain, tensors)),
      reference_(plain, with_old_values(tensors, old_values_)),
      poll_(std::move(poll)) {
  for (const Param& param : plain.params)
    work_for_point_ += kWorkForEachElement * byte_size(DType::u8, fixed_shape(param.buffer));
  for (size_t i = 0; i < plain.params.size(); ++i) {
    const Buffer& buffer = plain.params[i].buffer;
    const Shape shape = fixed_shape(buffer);
    if (!is_written(plain.params[i].role) || contains(shape, 0)) continue;
    outputs_.push_back(
        {i, buffer->name, buffer->dtype, shape, byte_size(DType::u8, shape), tensors[i].data});
    sample(outputs_.back());
  }
}

std::optional<Reference::Point> OutputChecker::ask(Output& output, int64_t position) {
  poll_();
  if (output.is_too_slow) return std::nullopt;
  const auto point = reference_.at(output.param, position, 4 * kMostWork + work_for_point_);
  output.is_too_slow = !point;
  return point;
}

void OutputChecker::sample(Output& output) {
  Random random(output.param);
  const int64_t start = reference_.work();
  for (size_t i = 0; i < kMostSamples; ++i) {
    if (reference_.work() - start > (i < kFewSamples ? kMostWork : kSamplingWork)) break;
    const int64_t position = sample_position(output.shape, i, random);
    if (const auto point = ask(output, position)) output.points.emplace(position, *point);
  }

  // The tolerances stand in for the bounds of the elements not sampled. They err on the tight side,
  // which costs only a question to the reference.
  std::vector<double> bounds;
  std::vector<double> ratios;
  for (const auto& [position, point] : output.points) {
    if (!is_informative(point)) continue;
    output.largest = std::max(output.largest, std::abs(point.value));
    if (point.error_bound == 0) continue;
    bounds.push_back(point.error_bound);
    ratios.push_back(point.error_bound / std::max(std::abs(point.value), point.error_bound));
  }
  if (bounds.empty()) return;
  std::sort(bounds.begin(), bounds.end());
  // Two right results may lie on either side of the true one.
  output.absolute_tolerance = 2 * bounds[bounds.size() / 2];
  output.relative_tolerance = 2 * std::min(*std::min_element(ratios.begin(), ratios.end()), 0x1p-8);
}

double OutputChecker::informative_share() const {
  double least = 1;
  for (const Output& output : outputs_) {
    if (output.points.empty()) continue;
    const auto count =
        std::count_if(output.points.begin(), output.points.end(),
                      [](const auto& entry) { return is_informative(entry.second); });
    least = std::min(least, static_cast<double>(count) / static_cast<double>(output.points.size()));
  }
  return least;
}

void OutputChecker::restore() const {
  for (const Output& output : outputs_) {
    const auto old = old_values_.find(output.param);
    if (old != old_values_.end()) std::memcpy(output.data, old->second.data(), old->second.bytes());
  }
}

void OutputChecker::poison() {
  for (Output& output : outputs_) {
    if (old_values_.contains(output.param)) continue;
    // All ones is a NaN. Any integer could be right, so theirs differs from one run to the next.
    output.poison = is_float(output.dtype) ? 0xff : 0x80 + (output.poison + 1) % 0x40;
    std::memset(output.data, output.poison, output.size * size_of(output.dtype));
  }
}

std::optional<Fault> OutputChecker::check(Arithmetic level) {
  try {
    for (Output& output : outputs_) {
      for (const auto& [position, point] : output.points) {
        if (!output.matches(output.data, position, point, level))
          return output.mismatch(position, point);
      }
      const auto fault =
          baseline_ ? compare_with_baseline(output, level) : look_for_poison(output, level);
      if (fault) return fault;
    }
  } catch (const Error& error) {
    return Fault{Fault::Kind::wrong, fmt::format("it missed a failing check: {}", error.what())};
  }
  if (!baseline_ || level < *baseline_) {
    for (Output& output : outputs_) {
      output.baseline = Tensor::copy_of({output.data, output.dtype, output.shape});
      output.largest =
          std::max(output.largest, largest_magnitude(output.data, output.dtype, output.size));
    }
    baseline_ = level;
  }
  return {};
}

std::optional<Fault> OutputChecker::look_for_poison(Output& output, Arithmetic level) {
  if (old_values_.contains(output.param)) return {};
  const int width = size_of(output.dtype);
  const auto* bytes = static_cast<const uint8_t*>(output.data);
  const auto is_poison = [&](uint8_t byte) { return byte == output.poison; };
  int queries = 0;
  for (int64_t i = 0; i < output.size && queries < kMostPoisonQueries; ++i) {
    if (!std::all_of(bytes + i * width, bytes + (i + 1) * width, is_poison)) continue;
    const auto point = ask(output, i);
    if (point && !output.matches(output.data, i, *point, level)) return output.mismatch(i, *point);
    ++queries;
  }
  return {};
}

std::optional<Fault> OutputChecker::compare_with_baseline(Output& output, Arithmetic level) {
  const void* baseline = output.baseline.data();
  if (std::memcmp(output.data, baseline, output.baseline.bytes()) == 0) return {};
  const double allowance = allowance_of(std::max(level, *baseline_)) * output.largest;
  const auto agrees = [&](int64_t i) {
    if (!is_float(output.dtype))
      return element(output.data, output.dtype, i).whole ==
             element(baseline, output.dtype, i).whole;
    const double known = real_element(baseline, output.dtype, i);
    const double tolerance =
        std::max(output.absolute_tolerance, output.relative_tolerance * std::abs(known));
    return within(real_element(output.data, output.dtype, i), known, tolerance + allowance);
  };

  const int64_t start = reference_.work();
  for (int64_t i = 0; i < output.size; ++i) {
    if (agrees(i)) continue;
    const auto asked = reference_.work() - start > kMostWork ? std::nullopt : ask(output, i);
    if (!asked) {
      return Fault{Fault::Kind::unverifiable,
                   fmt::format("too many elements of '{}' are in doubt", output.name)};
    }
    const Reference::Point& point = *asked;
    if (!output.matches(baseline, i, point, *baseline_)) {
      output.points.emplace(i, point);
      baseline_.reset();
      ++reversals_;
    }
    if (!output.matches(output.data, i, point, level)) return output.mismatch(i, point);
    if (!baseline_) return look_for_poison(output, level);
  }
  return {};
}

}  // namespace tw
