// Kernel text to IR.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "ir/func.h"
#include "program/stages/to_func.h"

namespace tw {

/// One parsed kernel. Errors in its text read "file:line:column: message", with the line and a
/// caret under it.
class KernelSource {
 public:
  KernelSource() = default;
  /// The program was written as a kernel.
  explicit KernelSource(program::Program program);
  /// `kernel` names the one to take where the text holds several.
  static KernelSource parse(std::string text, std::string file = "<kernel>",
                            const std::optional<std::string>& kernel = std::nullopt);

  const program::Program& program() const;
  /// The parameters, with every size open and no body.
  const Func& signature() const;
  /// The sizes that are declared with a default.
  const SizeValues& defaults() const;
  /// Kernel text that is the same however the kernel was laid out or commented. Stored results
  /// are keyed by it, so its form is a versioned format.
  const std::string& canonical_text() const;
  /// The file's name and its text as written, which the messages of run-time checks quote.
  std::string origin() const;

  /// A size that is neither in `sizes` nor has a default stays open, and so does one in `ranges`.
  program::Instance instance(const SizeValues& sizes = {},
                             const std::set<std::string>& constants = {},
                             const SizeRanges& ranges = {}) const;
  /// The plain loop nests of that instance, one for each stage.
  Func instantiate(const SizeValues& sizes = {}, const std::set<std::string>& constants = {},
                   const SizeRanges& ranges = {}) const {
    return to_func(instance(sizes, constants, ranges));
  }

 private:
  struct Parsed;
  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace tw
