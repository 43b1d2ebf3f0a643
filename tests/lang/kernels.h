// Running small kernels on lists of numbers.
#pragma once

#include <gmock/gmock.h>

#include <limits>
#include <string>
#include <vector>

#include "front/lang/source.h"
#include "interp/interpret.h"
#include "ir/evaluate.h"
#include "ir/verify.h"
#include "runtime/tensor.h"
#include "support/lists.h"

namespace tw::test {

using Numbers = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Func instantiate(const std::string& text, const SizeValues& sizes = {}) {
  Func func = KernelSource::parse(text, "k.tw").instantiate(sizes);
  verify(func);
  return func;
}

/// A tensor for each parameter, the first ones holding `inputs`.
inline std::vector<Tensor> tensors_for(const Func& func, const std::vector<Numbers>& inputs,
                                       const std::vector<int64_t>& sizes = {}) {
  std::vector<Tensor> tensors;
  for (const Param& param : func.params) {
    const auto extent = [&](const Expr& e) { return evaluate_extent(e, func.sizes, sizes); };
    tensors.emplace_back(param.buffer->dtype, mapped(param.buffer->shape, extent));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    TW_CHECK(tensors[i].size() == std::ssize(inputs[i]));
    for (int64_t at = 0; at < tensors[i].size(); ++at) tensors[i].set(at, inputs[i][at]);
  }
  return tensors;
}

inline std::vector<TensorView> views_of(const std::vector<Tensor>& tensors) {
  return mapped(tensors, [](const Tensor& tensor) { return tensor.view(); });
}

/// The elements of the last output.
inline Numbers run(const Func& func, const std::vector<Numbers>& inputs = {},
                   const std::vector<int64_t>& sizes = {}) {
  const std::vector<Tensor> tensors = tensors_for(func, inputs, sizes);
  interpret(func, views_of(tensors), sizes);
  Numbers result;
  for (int64_t at = 0; at < tensors.back().size(); ++at) result.push_back(tensors.back().get(at));
  return result;
}

inline Numbers run(const std::string& text, const std::vector<Numbers>& inputs = {}) {
  return run(instantiate(text), inputs);
}

/// Matches numbers exactly, and a NaN with a NaN.
inline auto are(const Numbers& expected) {
  return testing::Pointwise(testing::NanSensitiveDoubleEq(), expected);
}

/// The message of the exception that `action` throws.
template <class Exception = Error, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace tw::test
