#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/func.h"

namespace tw {

/// One point of a range, at which code for open sizes is checked or timed.
struct Probe {
  Func plain;                  ///< The kernel with all its sizes fixed at that point.
  std::vector<int64_t> sizes;  ///< What the code takes for its open ones.
  bool timed = false;
};

/// The values of the function's open sizes, by name.
inline std::map<std::string, int64_t> named(const Func& func, const std::vector<int64_t>& sizes) {
  std::map<std::string, int64_t> values;
  for (size_t i = 0; i < sizes.size(); ++i) values[func.sizes.at(i).var->name] = sizes[i];
  return values;
}

}  // namespace tw
