// What a command works on: a kernel or a model.
#pragma once

#include <memory>
#include <string>

#include "cli/request.h"
#include "cli/summary.h"

namespace tw::cli {

class Subject {
 public:
  /// The request must outlive it.
  static std::unique_ptr<Subject> of(Request& request);

  Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  virtual ~Subject() = default;

  virtual const BasicJob& job() const = 0;
  /// What the other methods give is then what the search found.
  virtual void tune(Summary& summary) = 0;
  virtual Kernel compile() = 0;
  virtual std::string source(std::string_view stage) = 0;

  /// A size that has a range is that of the inputs, or else as great as it can be.
  virtual SizeValues sizes_to_time() = 0;
  /// Adds the tensors that the request lacks for a call at `sizes`.
  virtual void make_up_inputs(const SizeValues& sizes) = 0;
  /// Tells of the time of `call`, which is at `sizes`.
  virtual void account(const KernelCall& call, const SizeValues& sizes, const Timing& timing,
                       Summary& summary) = 0;
};

}  // namespace tw::cli
