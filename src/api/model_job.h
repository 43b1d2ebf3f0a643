// An ONNX model and the options that it is compiled with, checked and resolved.
#pragma once

#include <span>
#include <string_view>

#include "api/job.h"
#include "onnx/model.h"

namespace tw {

/// Its signature has no outputs, and only the inputs whose rank the model states. The rest is known
/// once the model is translated.
struct ModelJob : BasicJob {
  ModelJob(const onnx::Model& model, const CompileOptions& options);

  /// What a call takes: all of the model's inputs but the constants.
  std::vector<onnx::Port> inputs() const;
  /// Whether one translation serves every call.
  bool is_settled() const;

  /// What the options settle. Throws an `Error` that says that `purpose` needs what they leave
  /// open.
  onnx::Binding binding(std::string_view purpose) const;
  /// What a call settles. Throws an `Error` if its inputs do not fit the model.
  onnx::Binding binding(std::span<const TensorView> call) const;

  onnx::Model model;
  /// Those of the sample inputs that decide a shape, or whose rank only they can tell.
  std::map<std::string, Tensor> telling_samples;
};

std::vector<TensorInfo> infos_of(const std::vector<onnx::Port>& ports);

}  // namespace tw
