#include "front/onnx/files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "runtime/core/os.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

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
  if (error) fail("cannot read '{}': {}", stated.string(), error.message());
  // A cache of models may link both files to another folder, where they are side by side.
  const fs::path folder = fs::canonical(model_->parent_path() / ".", error);
  const fs::path linked = fs::canonical(*model_, error).parent_path();
  if (folder.empty() || (!is_inside(real, folder) && real.parent_path() != linked)) {
    fail("the location '{}' is a link that leaves the model's folder", location);
  }
  return real;
}

std::shared_ptr<std::byte> WeightFiles::bytes(const std::string& location, uint64_t offset,
                                              uint64_t count) {
  const fs::path path = find(location);
  const InputFile& file = files_.try_emplace(path, path).first->second;
  if (offset > file.size() || count > file.size() - offset) {
    fail("the file '{}' is too short: it has {} bytes, but {} are needed from byte {}", location,
         file.size(), count, offset);
  }
  std::shared_ptr<std::byte>& kept = copies_[{&file, offset, count}];
  if (kept == nullptr) {
    const auto copy = std::make_shared<Tensor>(DType::u8, Shape{static_cast<int64_t>(count)},
                                               Placement::own_pages);
    file.read(offset, {copy->data(), count});
    kept = {copy, copy->data()};
  }
  return kept;
}

void WeightFiles::spend(std::string_view part) const {
  if (!model_) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = const_cast<char*>(part.data());
  size_t size = part.size();
  if (std::align(page, page, start, size) != nullptr)
    tw_os_discard_pages(start, size / page * page);
}

std::vector<fs::path> WeightFiles::paths() const {
  return mapped(files_, [](const auto& file) { return file.first; });
}

}  // namespace tw::onnx
