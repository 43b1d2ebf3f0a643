#include "onnx/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "support/error.h"

namespace tw::onnx {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_read(const fs::path& path, const std::string& reason) {
  fail("cannot read '{}': {}", path.string(), reason);
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

MappedBytes map_file(const fs::path& path) {
  // Opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) cannot_read(path, std::generic_category().message(errno));
  struct stat status = {};
  const bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = static_cast<size_t>(status.st_size);
  void* start =
      is_regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const int error = errno;
  close(descriptor);
  if (!is_regular) {
    cannot_read(path, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  if (start == MAP_FAILED) cannot_read(path, std::generic_category().message(error));
  const auto unmap = [start, size](const std::byte*) {
    if (size > 0) munmap(start, size);
  };
  return {{static_cast<const std::byte*>(start), unmap}, size};
}

fs::path WeightFiles::find(const std::string& location) const {
  if (!model_) {
    fail("its data is in the file '{}', but the model is in memory; pass the model's path",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty()) fail("its data is external, but has no location");
  if (relative.is_absolute() || *relative.begin() == "..") {
    fail("the location '{}' leaves the model's folder", location);
  }
  std::error_code error;
  const fs::path stated = model_->parent_path() / relative;
  fs::path real = fs::canonical(stated, error);
  if (error) cannot_read(stated, error.message());
  // A cache of models may link both files to another folder, where they are side by side.
  const fs::path folder = fs::canonical(model_->parent_path() / ".", error);
  const fs::path linked = fs::canonical(*model_, error).parent_path();
  if (folder.empty() || (!is_inside(real, folder) && real.parent_path() != linked)) {
    fail("the location '{}' is a link that leaves the model's folder", location);
  }
  return real;
}

std::shared_ptr<const std::byte> WeightFiles::bytes(const std::string& location, uint64_t offset,
                                                    uint64_t count) {
  const fs::path path = find(location);
  auto entry = mapped_.find(path);
  if (entry == mapped_.end()) entry = mapped_.emplace(path, map_file(path)).first;
  const MappedBytes& file = entry->second;
  if (offset > file.size || count > file.size - offset) {
    fail("the file '{}' is too short: it has {} bytes, but {} are needed from byte {}", location,
         file.size, count, offset);
  }
  return {file.data, file.data.get() + offset};
}

}  // namespace tw::onnx
