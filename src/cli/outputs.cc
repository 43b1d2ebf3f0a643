#include "cli/outputs.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "api/find_named.h"
#include "cli/npz.h"
#include "support/error.h"
#include "support/files.h"
#include "support/lists.h"

namespace tw::cli {

namespace fs = std::filesystem;

void check_writable(const std::string& path, const ProtectedFiles& kept) {
  kept.check(path);
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status)) fail("cannot write '{}': it is a folder", path);
  const fs::path file = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  // A device or a pipe is written in place, and a file is replaced from within its folder.
  const fs::path needed = fs::is_other(status) ? fs::path(path) : file.parent_path() / "";
  if (access(needed.c_str(), W_OK) != 0) fail("cannot write '{}': {}", path, std::strerror(errno));
}

std::vector<TensorInfo> written_by(const Program& program) {
  std::vector<TensorInfo> outputs;
  std::ranges::copy_if(program.inputs(), std::back_inserter(outputs), &TensorInfo::inout);
  append(outputs, program.outputs());
  return outputs;
}

void check_output_paths(const Program& program, const std::map<std::string, std::string>& paths,
                        const ProtectedFiles& kept) {
  const std::vector<TensorInfo> outputs = written_by(program);
  std::vector<std::string> earlier;
  for (const auto& [name, path] : paths) {
    const size_t output = find_named(program.name(), "output", name, outputs, &TensorInfo::name);
    if (outputs[output].dtype == DType::bf16) {
      fail("cannot write '{}': output '{}' is bf16, which .npy files lack", path, name);
    }
    if (names_npz(path) && contains(earlier, path)) continue;
    check_writable(path, kept);
    std::error_code ignored;
    if (!fs::is_character_file(path, ignored) &&
        any_of(earlier,
               [&own = path](const std::string& other) { return same_file(own, other); })) {
      fail("two outputs would be written to '{}'", path);
    }
    earlier.push_back(path);
  }
}

void check_report_path(const std::string& path, const ProtectedFiles& kept) {
  constexpr std::string_view kPageStart = "<!doctype html>";
  check_writable(path, kept);
  std::error_code ignored;
  const fs::path file = fs::canonical(path, ignored);
  if (file.extension() == ".html" || file.extension() == ".htm") return;
  if (const std::string start = start_of_file(file, kPageStart.size());
      !start.empty() && start != kPageStart) {
    fail("cannot write '{}': the file that is there is not a page", path);
  }
}

}  // namespace tw::cli
