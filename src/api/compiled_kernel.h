// The `Kernel` of a source: it finds or makes the build for each call.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "api/build.h"
#include "api/kernel_impl.h"
#include "api/recent_builds.h"
#include "api/strided_builds.h"

namespace tw {

class CompiledKernel final : public KernelImpl {
 public:
  /// `first` is null, or is for what the options settle and is not prepared yet. Any other binding
  /// gets its stored or default schedules.
  explicit CompiledKernel(Compilation compilation, std::unique_ptr<Build> first = nullptr,
                          std::optional<Tuning> tuning = {});

  tilewright_state* new_state() const override;
  std::vector<Shape> output_shapes(const KernelCall& call) const override;
  int64_t scratch_bytes(const KernelCall& call) const override;
  void run(const KernelCall& call) const override;
  bool run_in_place(const KernelCall& call, std::span<const Layout> layouts) const override;
  std::string source(std::string_view stage) const override;
  std::filesystem::path export_to(const std::filesystem::path& path) const override {
    return export_to(path, [](const Plan&) {});
  }

  /// Shows `note` the plan for each target.
  std::filesystem::path export_to(const std::filesystem::path& path,
                                  FunctionRef<void(const Plan&)> note) const;
  /// Does all of `run` but the running, which it leaves to `use`.
  void dispatch(const KernelCall& call, FunctionRef<void(const Build&, const PlanCall&)> use) const;

 private:
  /// What a call is bound by.
  const Signature& signature() const {
    return serves_all_ ? usual_->signature() : compilation_.signature();
  }
  /// Whether a call at `values` is one for `usual_`.
  bool is_usual(std::span<const int64_t> values) const;
  /// For any other call.
  SharedBuild build_for(std::span<const TensorView> inputs, std::span<const int64_t> values) const;
  /// Once a model's calls differ in a size, one build takes a range of it, so that the weights are
  /// packed once. Nothing if they do not differ, or if no such build could serve this call.
  std::optional<RecentBuilds::Made> for_ranges(Binding binding, std::span<const int64_t> values,
                                               std::span<const int64_t> key,
                                               const std::vector<KeyRanges>& earlier) const;
  /// Checks where a call is to run and its inputs, and fills `values`.
  void bind(const KernelCall& call, std::span<int64_t> values) const;

  Compilation compilation_;
  /// The build that serves every call, or else all that meet what the ranges determine.
  SharedBuild usual_;
  bool serves_all_ = false;
  std::vector<int64_t> usual_key_;
  mutable RecentBuilds recent_;
  std::unique_ptr<StridedBuilds> strided_;         ///< Null if strided arguments are copied.
  mutable std::atomic<bool> was_strided_ = false;  ///< The latest call.
};

}  // namespace tw
