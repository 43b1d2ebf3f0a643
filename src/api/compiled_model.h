// The `Kernel` of an ONNX model.
#pragma once

#include <vector>

#include "api/model_build.h"
#include "api/tuning.h"

namespace tw {

struct CompiledModel {
  Kernel kernel;
  bool stored = false;  ///< After a search, whether the database has all that it kept.
};

/// Tunes first if `options` ask for it.
CompiledModel compile_model(ModelJob job, const CompileOptions& options);

/// `model` came from `compile_model`. It runs for about `seconds`.
std::vector<KernelShare> profile_model(const Kernel& model, const KernelCall& call, double seconds);

}  // namespace tw
