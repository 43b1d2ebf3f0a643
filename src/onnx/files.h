// A model's files, mapped into memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace tw::onnx {

struct MappedBytes {
  /// Keeps the whole file mapped.
  std::shared_ptr<const std::byte> data;
  size_t size = 0;
};

/// Throws an `Error` unless it is a regular file that can be read.
MappedBytes map_file(const std::filesystem::path& path);

/// The files that hold a model's external data. Each is mapped once.
class WeightFiles {
 public:
  /// For a model in memory, which has none.
  WeightFiles() = default;
  explicit WeightFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// Throws an `Error` if the file is missing, too short, or outside the model's folder.
  std::shared_ptr<const std::byte> bytes(const std::string& location, uint64_t offset,
                                         uint64_t count);

 private:
  std::filesystem::path find(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::filesystem::path, MappedBytes> mapped_;
};

}  // namespace tw::onnx
