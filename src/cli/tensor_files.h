// The files that --in, --const and --out name.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace tw::cli {

/// The items of one flag.
struct TensorFiles {
  /// Throws a `UsageError` for a malformed item. With `file_optional`, "NAME" alone has no path.
  TensorFiles(std::string_view flag, const std::vector<std::string>& items,
              bool file_optional = false);

  std::map<std::string, std::string> by_name;  ///< From "NAME=FILE".
  std::vector<std::string> archives;           ///< From "FILE.npz".
};

using Tensors = std::map<std::string, Tensor>;

/// Each file is a .npy, or a .npz that has an array of that name or just one.
Tensors read_named(const std::map<std::string, std::string>& paths);
/// The arrays that are `wanted`, or else all. Each archive must have one, and no two may have the
/// same.
Tensors read_archives(const std::vector<std::string>& paths,
                      const std::optional<std::set<std::string>>& wanted);

}  // namespace tw::cli
