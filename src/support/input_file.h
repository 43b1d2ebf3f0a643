// Reading parts of a file that another program may be writing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <tuple>

namespace tw {

/// A regular file as it was when this was made. It is read, never mapped: a mapping would show
/// later writes, and kill the process once the file is cut short. It holds no descriptor.
///
/// Every method throws an `Error` that names the path if the file cannot be read, or has changed.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  uint64_t size() const { return std::get<0>(stamp_); }
  /// The bytes must lie within `size()`.
  void read(uint64_t offset, std::span<std::byte> into) const;
  std::string read_all() const;

 private:
  /// The size, the inode and the time of the last write.
  using Stamp = std::tuple<uint64_t, uint64_t, int64_t, int64_t>;

  Stamp stamp_of(int descriptor) const;
  [[noreturn]] void cannot_read(const std::string& reason) const;

  std::filesystem::path path_;
  Stamp stamp_;
};

}  // namespace tw
