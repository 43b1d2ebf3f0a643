#include "support/protected_files.h"

#include "support/error.h"
#include "support/files.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// As Linux has it.
constexpr int kMostLinks = 40;
constexpr std::string_view kSqliteStart = "SQLite format 3";

/// Unlike `weakly_canonical` alone, it also follows a link to a file that does not exist yet.
fs::path destination(const fs::path& path) {
  std::error_code ignored;
  fs::path name = fs::absolute(path, ignored);
  for (int links = 0; links < kMostLinks && fs::is_symlink(name, ignored); ++links) {
    name = name.parent_path() / fs::read_symlink(name, ignored);
  }
  const fs::path real = fs::weakly_canonical(name, ignored);
  return real.empty() ? name : real;
}

}  // namespace

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) || destination(a) == destination(b);
}

void ProtectedFiles::add(const fs::path& path, std::string what) {
  if (!path.empty()) files_.push_back({destination(path), std::move(what)});
}

void ProtectedFiles::check(const fs::path& path) const {
  const auto refuse = [&](std::string_view what) {
    fail("cannot write '{}': it is {}", path.string(), what);
  };
  std::error_code ignored;
  // A terminal or a pipe may well be both read and written.
  if (fs::is_other(path, ignored)) return;
  for (const File& file : files_) {
    if (same_file(path, file.path)) refuse(file.what);
  }
  const std::string start = start_of_file(path, kSqliteStart.size());
  if (start.empty()) return;
  if (start == kSqliteStart) refuse("a database");
  for (const fs::path& extension : {path.extension(), destination(path).extension()}) {
    if (extension == ".tw") refuse("a kernel's text");
    if (extension == ".onnx") refuse("a model");
  }
}

}  // namespace tw
