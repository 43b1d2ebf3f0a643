// Messages about a fused kernel, put in the words of the model that it came from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/partition/groups.h"

namespace tw::program {

/// The name of each such kernel, and the file that its text is parsed as.
inline constexpr std::string_view kUnitName = "fused";
inline constexpr std::string_view kFusedFile = "<fused>";

/// Equal kernels share their text, and so their messages. Each has a glossary of its own.
class Glossary {
 public:
  Glossary() = default;
  /// `kernel` is the group as it is printed.
  Glossary(const Program& program, const Group& group, const Program& kernel, std::string label);

  /// It begins with an op's label, and has no place in the kernel's text and no name from it.
  std::string reword(std::string_view message) const;

 private:
  /// A subscript that is data.
  struct Lookup {
    std::vector<std::string> names;  ///< Of the tensor in the kernel, if it is an input.
    std::string failure;
  };

  std::string failed_lookups(std::string_view message) const;
  std::string without_own_names(std::string_view message) const;

  std::string label_;
  std::vector<Lookup> lookups_;
  /// For each name in the kernel's text: what to say in its place.
  std::map<std::string, std::string, std::less<>> words_;
};

}  // namespace tw::program
