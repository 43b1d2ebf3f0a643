#include "store/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <vector>

#include "codegen/nvrtc.h"
#include "runtime/core/os.h"
#include "store/environment.h"
#include "support/encoding.h"
#include "support/error.h"
#include "support/files.h"
#include "support/hash.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultMegabytes = 256;
/// Each folder has its share of the bound, so that making room looks at few files.
constexpr uint64_t kFolders = 16;
constexpr std::string_view kExtension = ".twc";
constexpr uint32_t kGnuBuildId = 3;

/// A file is this and then its hash. Its form is the build's, whose identity begins the key.
struct CacheEntry {
  std::string key;
  std::string value;
  TW_FIELDS(key, value)
};

int64_t most_bytes() {
  const std::string_view text = from_environment("TILEWRIGHT_CACHE_MB");
  int32_t megabytes = kDefaultMegabytes;
  std::from_chars(text.data(), text.data() + text.size(), megabytes);
  return int64_t{megabytes} << 20;
}

/// The linker's hash of the file that holds the compiler. Empty if it left none.
std::string_view build_id() {
  static const tw_note note = tw_os_find_note("GNU", kGnuBuildId, &kExtension);
  return {static_cast<const char*>(note.data), note.bytes};
}

std::string checksum(std::string_view bytes) { return encode(hash_text(bytes)); }

std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  // It holds code that this process will run, so nobody else may have written it.
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    return std::nullopt;
  }
  try {
    const std::string file = read_file(path.string());
    const size_t size = file.size() - std::min(file.size(), sizeof(uint64_t));
    const std::string_view body(file.data(), size);
    if (file.substr(size) != checksum(body)) return std::nullopt;
    auto entry = decode<CacheEntry>(body);
    if (entry.key != key) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // It is now the last to be removed.
    return std::move(entry.value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Removes the entries that were used longest ago, until `folder` holds at most `bytes` of them.
void trim(const fs::path& folder, int64_t bytes) {
  struct File {
    std::pair<int64_t, int64_t> used;
    int64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const fs::path& path = at->path();
    // A process that was killed may have left a temporary.
    const bool is_ours =
        path.extension() == kExtension || path.filename().native().starts_with(".tilewright-");
    struct stat status = {};
    if (!is_ours || lstat(path.c_str(), &status) != 0) continue;
    files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, status.st_size, path});
  }
  std::ranges::sort(files, std::greater(), &File::used);
  for (const File& file : files) {
    bytes -= file.bytes;
    if (bytes < 0) fs::remove(file.path, error);
  }
}

void write_entry(const fs::path& path, const CacheEntry& entry, int64_t folder_bytes) {
  std::string file = encode(entry);
  file += checksum(file);
  if (std::ssize(file) > folder_bytes) return;
  const fs::path folder = path.parent_path();
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  fs::remove(path, ignored);  // Writing would follow a link, or wait at a pipe.
  trim(folder, folder_bytes - std::ssize(file));
  try {
    write_files({{path.string(), std::move(file)}});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next process will compile again.
  }
}

}  // namespace

fs::path cache_folder() {
  return user_path("TILEWRIGHT_CACHE", "XDG_CACHE_HOME", ".cache", "tilewright/code");
}

std::string cached(std::string_view key, FunctionRef<std::string()> make) {
  const fs::path folder = cache_folder();
  const int64_t bytes = most_bytes();
  // Whoever asks to see the passes wants them run.
  const bool dumping = !from_environment("TILEWRIGHT_DUMP").empty();
  if (folder.empty() || bytes <= 0 || build_id().empty() || dumping) return make();

  CacheEntry entry{std::string(build_id()).append(key)};
  const uint64_t hash = mix_bits(hash_text(entry.key));
  const fs::path path = folder / fmt::format("{:x}/{:016x}{}", hash % kFolders, hash, kExtension);
  if (auto value = read_entry(path, entry.key)) return std::move(*value);
  entry.value = make();
  write_entry(path, entry, bytes / int64_t{kFolders});
  return std::move(entry.value);
}

std::string cache_key(const Target& target) {
  const bool is_cuda = target.gpu && target.gpu->api == GpuApi::cuda;
  return encode(target) + (is_cuda ? encode(nvrtc_identity(target.gpu->capability)) : "");
}

}  // namespace tw
