// What the commands print on standard output: a few lines for people, or one JSON object.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "api/tuning.h"
#include "cli/work.h"
#include "tune/timing.h"

namespace tw::cli {

struct Output {
  std::string name;
  Tensor tensor;
  std::string path;  ///< Empty if it was not written.
};

class Report {
 public:
  Report(const Job& job, bool json);

  void tuned(const Tuned& tuned);
  void ran(const std::vector<Output>& outputs);
  /// `sizes` has those of the call, which may be within ranges.
  void timed(const Timing& timing, const Work& work, const SizeValues& sizes);
  void showed(const std::string& stage, const std::string& text);
  void built(const std::string& library, const std::string& header);

  /// Throws an `Error` if standard output does not take it.
  void print() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tw::cli
