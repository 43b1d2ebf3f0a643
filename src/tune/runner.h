// Runs one kernel's candidates in a worker, to check them or to time them.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tune/check/outputs.h"
#include "tune/options.h"
#include "tune/task.h"
#include "tune/worker/worker_process.h"

namespace tw {

/// What a ranking asks of the machine.
class CandidateRunner {
 public:
  CandidateRunner() = default;
  CandidateRunner(const CandidateRunner&) = delete;
  CandidateRunner& operator=(const CandidateRunner&) = delete;
  virtual ~CandidateRunner() = default;

  /// Runs the code between guard pages on both sets of inputs, and checks all that it wrote.
  /// `level` is the one that its schedule needs.
  virtual std::optional<Fault> check(const ObjectCode& code, Arithmetic level,
                                     double timeout_seconds) = 0;
  /// It changes when the checks passed so far have become void.
  virtual int epoch() const = 0;
  virtual WorkerProcess::Outcome time(int64_t id, const ObjectCode& code, TimingPlan plan,
                                      double timeout_seconds) = 0;
  /// From now on it checks at another of its points, and times nothing. The constants stay as they
  /// are. Throws an `Error` if no inputs suit the kernel there.
  virtual void move_to(const SizePoint& point, const ObjectCode& any_code) = 0;
};

class Runner : public CandidateRunner {
 public:
  /// Settles on inputs that the kernel accepts; it tries them on `any_code` for it. Throws
  /// an `Error` if there are none, or if the reference on them is mostly NaN.
  Runner(const Task& task, const TuneOptions& options, const Poll& poll,
         const ObjectCode& any_code);

  std::optional<Fault> check(const ObjectCode& code, Arithmetic level,
                             double timeout_seconds) override;
  int epoch() const override;
  WorkerProcess::Outcome time(int64_t id, const ObjectCode& code, TimingPlan plan,
                              double timeout_seconds) override;
  void move_to(const SizePoint& point, const ObjectCode& any_code) override;

  /// The open sizes of each call that it times.
  const std::vector<std::vector<int64_t>>& timed_at() const { return timed_; }

 private:
  void settle(const ObjectCode& any_code);
  void repeat_inputs();
  std::vector<int64_t> bytes() const;
  std::vector<TensorView> views(DataSet set) const;
  WorkerRequest guarded_run(const ObjectCode& code, DataSet set) const;
  bool is_kept(const Param& param) const { return has_moved_ && param.role == ParamRole::constant; }
  OutputChecker& checker(DataSet set) { return *checkers_[static_cast<size_t>(set)]; }
  /// Makes the set's checker, and gives its informative share.
  double try_inputs(DataSet set, const ObjectCode& any_code);
  void choose_ordinary_inputs(const ObjectCode& any_code);
  void choose_exact_inputs(const ObjectCode& any_code);

  Func plain_;
  Poll poll_;
  std::map<std::string, TensorView> given_;
  bool has_points_;
  bool has_moved_ = false;
  std::vector<int64_t> sizes_;               ///< The open ones, where it checks now.
  std::vector<std::vector<int64_t>> timed_;  ///< The same for each call that it times.
  std::vector<Shape> shapes_;
  SharedTensors tensors_;
  WorkerProcess worker_;
  std::array<std::optional<OutputChecker>, kDataSets.size()> checkers_;
};

}  // namespace tw
