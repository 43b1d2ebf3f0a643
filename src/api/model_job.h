// An ONNX model and the options that it is compiled with, checked and resolved.
#pragma once

#include <span>
#include <string_view>

#include "api/job.h"
#include "front/onnx/model.h"

namespace tw {

/// Its signature has no outputs, and only the inputs whose rank the model states. The rest is known
/// once the model is translated.
struct ModelJob : BasicJob {
  ModelJob(const onnx::Model& model, const CompileOptions& options);

  /// What a call takes: all of the model's inputs but the constants.
  std::vector<onnx::Port> inputs() const;
  /// Whether one translation serves every call.
  bool is_settled() const;
  /// Whether there are ranges, and the model's shapes determine all that the options leave open.
  /// One translation then serves every call but those that broadcast where it does not.
  bool is_determined() const { return is_determined_; }

  /// What the options settle. Throws an `Error` that says that `purpose` needs what they leave
  /// open and the model does not determine.
  onnx::Binding binding(std::string_view purpose) const;
  /// What a call settles. Throws an `Error` if its inputs do not fit the model.
  onnx::Binding binding(std::span<const TensorView> call) const;

  /// The translation for `binding(call)`. Throws an `Error` that names the call's sizes if it could
  /// not serve them.
  program::Program translate(const onnx::Binding& binding, std::span<const TensorView> call) const;

  onnx::Model model;
  /// Those of the sample inputs that decide a shape, or whose rank only they can tell.
  std::map<std::string, Tensor> telling_samples;

 private:
  void relate_to_ranges(const CompileOptions& options);
  /// The values of the signature's sizes.
  std::vector<int64_t> sizes_of(std::span<const TensorView> call) const;

  /// The sizes with no range that follow from those with one, in calls that meet `related_`.
  std::set<std::string> varying_;
  std::optional<Signature> related_;
  bool is_determined_ = false;
};

std::vector<TensorInfo> infos_of(const std::vector<onnx::Port>& ports);

}  // namespace tw
