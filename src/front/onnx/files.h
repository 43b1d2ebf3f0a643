// The files that hold a model's external data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/input_file.h"

namespace tw::onnx {

class WeightFiles {
 public:
  /// For a model in memory, which has none.
  WeightFiles() = default;
  explicit WeightFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// A copy, which tensors at the same place share. Throws an `Error` if the file is missing, too
  /// short, outside the model's folder, or has changed since it was first read.
  std::shared_ptr<std::byte> bytes(const std::string& location, uint64_t offset, uint64_t count);
  /// Those that were read.
  std::vector<std::filesystem::path> paths() const;

 private:
  using Place = std::tuple<const InputFile*, uint64_t, uint64_t>;

  std::filesystem::path find(const std::string& location) const;

  std::optional<std::filesystem::path> model_;
  std::map<std::filesystem::path, InputFile> files_;
  std::map<Place, std::shared_ptr<std::byte>> copies_;
};

}  // namespace tw::onnx
