#include "cli/outputs.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <set>

#include "support/error.h"
#include "support/lists.h"

namespace tw::cli {

namespace fs = std::filesystem;

fs::path check_writable(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::is_directory(status)) fail("cannot write '{}': it is a folder", path);
  fs::path file = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  // A device or a pipe is written in place, and a file is replaced from within its folder.
  const fs::path needed = fs::is_other(status) ? fs::path(path) : file.parent_path() / "";
  if (access(needed.c_str(), W_OK) != 0) fail("cannot write '{}': {}", path, std::strerror(errno));
  return file;
}

void check_output_paths(const Program& program, const std::map<std::string, std::string>& paths) {
  std::vector<TensorInfo> outputs;
  std::ranges::copy_if(program.inputs(), std::back_inserter(outputs), &TensorInfo::inout);
  append(outputs, program.outputs());
  std::set<fs::path> files;
  for (const auto& [name, path] : paths) {
    const auto output = std::ranges::find(outputs, name, &TensorInfo::name);
    if (output == outputs.end()) {
      fail("'{}' has no output named '{}'; it has {}", program.name(), name,
           joined(mapped(outputs, [](const TensorInfo& info) { return info.name; })));
    }
    if (output->dtype == DType::bf16) {
      fail("cannot write '{}': output '{}' is bf16, which .npy files lack", path, name);
    }
    const fs::path file = check_writable(path);
    std::error_code ignored;
    if (!files.insert(file).second && !fs::is_character_file(file, ignored)) {
      fail("two outputs would be written to '{}'", path);
    }
  }
}

}  // namespace tw::cli
