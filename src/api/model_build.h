// A model at one binding of its sizes and of the inputs that decide its shapes.
#pragma once

#include <atomic>
#include <memory>

#include "api/model_job.h"
#include "plan/blueprint.h"
#include "runtime/safe_points.h"

namespace tw {

/// A translation of the job's model, as far as it goes without compiling.
Blueprint blueprint_of(const ModelJob& job, const program::Program& graph);

/// The text of each distinct kernel, under a comment with its label. With no `routines`, it is that
/// of the stored or default schedules.
std::string model_source(std::string_view stage, const Blueprint& blueprint, const Machine& machine,
                         const Database& database, const Routines& routines);

/// One of a model's distinct kernels, in a profile.
struct KernelShare {
  std::string label;  ///< Of the first step that runs it.
  int runs = 0;
  double seconds = 0;  ///< Of all its runs in one call.
  Func plain;          ///< At the call's sizes.
};

/// Its calls leave out the inputs that the binding made constants. Safe from many threads.
class ModelBuild {
 public:
  /// With no `routines`, it compiles the stored or default ones, at once or as a `Build` would.
  ModelBuild(const BasicJob& job, Blueprint blueprint, Routines routines = {});

  const Signature& signature() const { return signature_; }
  /// There is none under the interpreter.
  const LoadedPlan& plan() const;

  std::vector<Shape> output_shapes(std::span<const TensorView> inputs) const;
  void run(const KernelCall& call) const;
  /// Runs for about `seconds`.
  std::vector<KernelShare> profile(const KernelCall& call, double seconds) const;
  std::string source(std::string_view stage) const;

 private:
  const Machine machine_;
  const Database database_;
  const Signature signature_;

  mutable ForkSafeMutex mutex_;
  mutable Blueprint blueprint_;  ///< Its constants go to the plan.
  mutable Routines routines_;
  mutable std::unique_ptr<LoadedPlan> plan_;
  mutable std::atomic<const LoadedPlan*> ready_ = nullptr;
};

}  // namespace tw
