// What a command on a kernel or model prints: a few lines for people, or one JSON object.
#pragma once

#include <string>
#include <vector>

#include "api/compilation.h"
#include "cli/console.h"
#include "report/peaks.h"
#include "report/profile.h"
#include "report/stage_shares.h"
#include "tune/timing.h"

namespace tw::cli {

struct Output {
  std::string name;
  Tensor tensor;
  std::string path;  ///< Empty if it was not written.
};

class Summary {
 public:
  Summary(const Compilation& compilation, bool json);

  void tuned(const Tuning& tuning, bool stored);
  void ran(const std::vector<Output>& outputs);
  /// `sizes` has those of the call, which may be within ranges.
  void timed(const Timing& timing, const Work& work, const SizeValues& sizes);
  void bounded(const Timing& timing, const report::Roof& roof, int64_t scratch_bytes);
  void staged(const Timing& timing, std::vector<StageShare> stages);
  void profiled(std::vector<KernelShare> kernels);
  void showed(const std::string& stage, const std::string& text);
  /// Once for each target, before `built`.
  void exported(const Plan& plan);
  void built(const std::string& library, const std::string& header);

  /// Throws an `Error` if standard output does not take it.
  void print() const { print_result(as_json_, json_, text_); }

 private:
  bool as_json_;
  std::string program_;               ///< Its name and sizes.
  std::string title_;                 ///< The same, and what it runs on.
  std::vector<std::string> targets_;  ///< A line for each that was exported.
  std::string database_;
  Json json_;
  std::string text_;
};

}  // namespace tw::cli
