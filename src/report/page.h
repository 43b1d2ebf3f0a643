// One self-contained page on what was tuned. It has no script, and loads nothing.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/peaks.h"
#include "store/records.h"

namespace tw::report {

struct TunedKernel {
  std::string name;
  Entry entry;
};

struct Contents {
  std::string source;  ///< The database's name.
  std::vector<TunedKernel> kernels;
  bool is_cut = false;  ///< The database has older records too.
  std::vector<ModelProfile> models;
  /// For each target and number of threads of the kernels. Nothing where that is not this machine.
  std::map<std::pair<std::string, int>, std::optional<Peaks>> peaks;
};

std::string render_page(const Contents& contents);

}  // namespace tw::report
