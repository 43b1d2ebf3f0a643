#include "support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <list>
#include <new>
#include <optional>
#include <string_view>
#include <system_error>

#include "support/descriptor.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(std::string_view verb, const std::string& path, int error = errno) {
  fail("cannot {} '{}': {}", verb, path,
       error == EISDIR ? "it is a folder" : std::generic_category().message(error));
}

/// Both steps can report a full disk. Sets `errno` if it returns false.
bool write_and_close(Descriptor file, const Pieces& pieces) {
  return all_of(pieces, [&](std::string_view piece) { return file.write_all(piece); }) &&
         close(file.release()) == 0;
}

/// The name that a rename must replace to change what `path` leads to. There is none for a pipe,
/// a device, or a file that is reached as an open descriptor (/dev/stdout, redirected).
std::optional<fs::path> name_to_replace(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) cannot("write", path, EISDIR);
    if (access(path.c_str(), W_OK) != 0) cannot("write", path);
    if (!S_ISREG(status.st_mode)) return std::nullopt;
  } else if (errno != ENOENT || path.empty()) {
    cannot("write", path);
  }

  // The last link may dangle, so they are followed one at a time. `stat` has ruled out a cycle.
  for (fs::path name = path;;) {
    std::error_code error;
    const fs::path folder = fs::canonical(fs::absolute(name).parent_path(), error);
    if (error) cannot("write", path, error.value());
    if (folder.native().starts_with("/proc/")) return std::nullopt;
    const fs::path target = fs::read_symlink(name, error);
    if (error) return folder / name.filename();
    name = folder / target;
  }
}

/// A file's new contents, under a temporary name until `commit`.
class Replacement {
 public:
  Replacement(std::string path, fs::path name) : path_(std::move(path)), name_(std::move(name)) {}
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  const fs::path& name() const { return name_; }

  void write(const Pieces& pieces) {
    Descriptor file(create_temporary());
    struct stat old = {};
    if (stat(name_.c_str(), &old) == 0) fchmod(file.get(), old.st_mode & 0777);
    if (!write_and_close(std::move(file), pieces)) cannot("write", path_);
  }

  void commit() {
    if (rename(temporary_.c_str(), name_.c_str()) != 0) cannot("write", path_);
    temporary_.clear();
  }

 private:
  /// Unlike `mkstemp`, this gives the permissions that the umask asks for.
  int create_temporary() {
    static std::atomic<unsigned> count;
    while (true) {
      fs::path name = name_.parent_path() / fmt::format(".tilewright-{}-{}", getpid(), count++);
      const int number = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (number >= 0) {
        temporary_ = std::move(name);
        return number;
      }
      if (errno != EEXIST) cannot("write", path_);
    }
  }

  std::string path_;  ///< As the user wrote it.
  fs::path name_;
  fs::path temporary_;
};

}  // namespace

std::string read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) cannot("read", path);
  // Such as /dev/zero, which has no end.
  if (S_ISCHR(status.st_mode) && isatty(file.get()) == 0) {
    fail("cannot read '{}': it is a device", path);
  }
  try {
    std::string bytes;
    if (S_ISREG(status.st_mode)) bytes.reserve(status.st_size);
    std::array<char, 65536> block;
    while (true) {
      const ssize_t count = read(file.get(), block.data(), block.size());
      if (count == 0) return bytes;
      if (count > 0) bytes.append(block.data(), count);
      if (count < 0 && errno != EINTR) cannot("read", path);
    }
  } catch (const std::bad_alloc&) {
    cannot("read", path, ENOMEM);
  }
}

std::string start_of_file(const fs::path& path, size_t count) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return "";
  std::string bytes(count, '\0');
  std::ifstream file(path, std::ios::binary);
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return bytes;
}

void write_files(const std::vector<std::pair<std::string, std::string>>& path_and_bytes) {
  write_files_in_pieces(mapped(
      path_and_bytes, [](const auto& file) { return std::pair(file.first, Pieces{file.second}); }));
}

void write_files_in_pieces(const std::vector<std::pair<std::string, Pieces>>& path_and_pieces) {
  std::list<Replacement> replacements;
  std::vector<const std::pair<std::string, Pieces>*> streams;
  for (const auto& file : path_and_pieces) {
    const auto name = name_to_replace(file.first);
    if (!name) {
      streams.push_back(&file);
      continue;
    }
    for (const Replacement& earlier : replacements) {
      if (earlier.name() == *name) fail("cannot write '{}': two outputs go there", file.first);
    }
    replacements.emplace_back(file.first, *name).write(file.second);
  }
  for (const auto* stream : streams) {
    Descriptor file(open(stream->first.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (file.get() < 0 || !write_and_close(std::move(file), stream->second))
      cannot("write", stream->first);
  }
  for (Replacement& replacement : replacements) replacement.commit();
}

}  // namespace tw
