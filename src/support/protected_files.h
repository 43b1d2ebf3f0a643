// The files that no output may replace.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// Whether writing to one would change the other, through any links. Neither need exist.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// What a piece of work was made from. Programs and databases are kept even if they are not listed.
class ProtectedFiles {
 public:
  /// `what` goes into the error, after "it is". An empty path is passed over.
  void add(const std::filesystem::path& path, std::string what);

  /// Throws an `Error` if writing to `path` would destroy one of them.
  void check(const std::filesystem::path& path) const;

 private:
  struct File {
    std::filesystem::path path;  ///< Absolute, since the working folder may change.
    std::string what;
  };

  std::vector<File> files_;
};

}  // namespace tw
