// Lowered functions built by hand, so that code generation is tested on its own.
#pragma once

#include <functional>
#include <vector>

#include "codegen/host.h"
#include "ir/build.h"
#include "plan/lone_code.h"
#include "runtime/tensor.h"

namespace tw::testing {

/// This machine, and on x86 also the oldest one, which has no FMA, F16C or masked accesses.
inline std::vector<Target> runnable_targets() {
  std::vector<Target> targets = {host_target(1)};
  if (targets[0].architecture == Architecture::x86_64) {
    targets.push_back({.cpu = "x86-64", .vector_bytes = 16, .has_fma = false});
  }
  return targets;
}

inline Stmt store(const Buffer& buffer, Expr index, Expr value, Expr mask = {}) {
  return Ref<Store>({buffer, {std::move(index)}, std::move(value), Reducer::none, std::move(mask)});
}

inline Stmt loop(Expr extent, const std::function<Stmt(Expr)>& body,
                 LoopKind kind = LoopKind::serial) {
  const Var var = new_var("i");
  return Ref<For>({var, std::move(extent), kind, body(var)});
}

inline Expr lanes_at(Expr base, int lanes) {
  return lanes == 1 ? base : ramp(std::move(base), 1, lanes);
}

/// The last buffer is the output.
inline LoweredKernel module_of(const std::vector<Buffer>& buffers, Stmt body,
                               const std::vector<Var>& sizes = {}) {
  Func func{.name = "test"};
  for (const Var& size : sizes) func.sizes.push_back({size});
  for (const Buffer& buffer : buffers) func.params.push_back({buffer});
  func.params.back().role = ParamRole::output;
  LoweredKernel module{func, func};
  module.run.body = std::move(body);
  return module;
}

inline std::vector<void*> addresses(const std::vector<Tensor>& tensors) {
  std::vector<void*> result;
  result.reserve(tensors.size());
  for (const Tensor& tensor : tensors) result.push_back(tensor.data());
  return result;
}

inline void run(const LoweredKernel& module, const Target& target,
                const std::vector<Tensor>& tensors, const std::vector<int64_t>& sizes = {}) {
  run_code(emit_object(module, target), target.threads, roles_of(module.run.params),
           addresses(tensors), sizes);
}

using Formula = std::function<Expr(const std::vector<Expr>&)>;

/// Applies `formula` to the elements of `inputs`, in vectors with a scalar edge.
inline Tensor map_elements(const Target& target, int lanes, std::vector<Tensor> inputs,
                           const Formula& formula) {
  const int64_t count = inputs[0].size();
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size() + 1);
  for (const Tensor& input : inputs)
    buffers.emplace_back("x", input.dtype(), std::vector<Expr>{count});
  const auto value_at = [&](const Expr& index) {
    std::vector<Expr> operands;
    operands.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) operands.push_back(load(buffers[i], {index}));
    return formula(operands);
  };
  const Buffer y("y", value_at(0).dtype(), {count});
  const auto sweep = [&](int64_t first, int64_t steps, int width) {
    return loop(steps, [&](const Expr& i) {
      const Expr index = lanes_at(i * width + first, width);
      return store(y, index, value_at(index));
    });
  };
  const Stmt body =
      seq({sweep(0, count / lanes, lanes), sweep(count / lanes * lanes, count % lanes, 1)});
  buffers.push_back(y);
  inputs.emplace_back(y->dtype, Shape{count}, Placement::before_guard);
  run(module_of(buffers, body), target, inputs);
  return inputs.back();
}

template <class T>
Tensor tensor_of(DType type, const std::vector<T>& values) {
  const Tensor tensor(type, {static_cast<int64_t>(values.size())}, Placement::before_guard);
  std::copy(values.begin(), values.end(), tensor.elements<T>().begin());
  return tensor;
}

}  // namespace tw::testing
