// Runs one kernel's candidates in a worker, to check them or to time them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tune/check/checker.h"
#include "tune/referee.h"

namespace tw {

class Examiner : public Referee {
 public:
  struct Setup {
    std::vector<std::string> worker;
    int threads = 1;
    std::map<std::string, TensorView> tensors;  ///< The inputs and constants that are given.
    Poll poll = [] {};
    Device device;
    /// For code with open sizes. The first is where the examiner starts, and has its `plain`.
    std::span<const Probe> probes;
  };

  /// Settles on inputs that the kernel accepts; `probe` is any code for it, to try them on. Throws
  /// an `Error` if there are none, or if the reference on them is mostly NaN.
  Examiner(const Func& plain, const Setup& setup, const ObjectCode& probe);

  std::optional<Fault> check(const ObjectCode& code, bool approximate,
                             double timeout_seconds) override;
  int epoch() const override;
  WorkerProcess::Outcome time(int64_t id, const ObjectCode& code, TimingPlan plan,
                              double timeout_seconds) override;
  void move_to(const Probe& point, const ObjectCode& probe) override;

  /// The open sizes of each call that it times.
  const std::vector<std::vector<int64_t>>& timed_at() const { return timed_; }

 private:
  void settle(const ObjectCode& probe);
  void repeat_inputs();
  std::vector<int64_t> bytes() const;
  std::vector<TensorView> views(DataSet set) const;
  WorkOrder guarded_run(const ObjectCode& code, DataSet set) const;
  bool is_kept(const Param& param) const { return has_moved_ && param.role == ParamRole::constant; }
  Checker& checker(DataSet set) { return *checkers_[static_cast<size_t>(set)]; }
  /// Makes the set's checker, and gives its informative share.
  double try_inputs(DataSet set, const ObjectCode& probe);
  void choose_ordinary_inputs(const ObjectCode& probe);
  void choose_exact_inputs(const ObjectCode& probe);

  Func plain_;
  Poll poll_;
  std::map<std::string, TensorView> given_;
  bool has_probes_;
  bool has_moved_ = false;
  std::vector<int64_t> sizes_;               ///< The open ones, where it checks now.
  std::vector<std::vector<int64_t>> timed_;  ///< The same for each call that it times.
  std::vector<Shape> shapes_;
  SharedTensors tensors_;
  WorkerProcess worker_;
  std::array<std::optional<Checker>, kDataSets.size()> checkers_;
};

}  // namespace tw
