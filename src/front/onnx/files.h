// The files that hold a model's weights: its own, and those of its external data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "support/input_file.h"

namespace tw::onnx {

class WeightFiles {
 public:
  /// For a model in memory, which has none.
  WeightFiles() = default;
  /// For one whose bytes have been read from that file, into memory that is the reader's to spend.
  explicit WeightFiles(std::filesystem::path model) : model_(std::move(model)) {}

  /// A copy, which tensors at the same place share. Throws an `Error` if the file is missing, too
  /// short, outside the model's folder, or has changed since it was first read.
  std::shared_ptr<std::byte> bytes(const std::string& location, uint64_t offset, uint64_t count);
  /// Frees a part of the model's own bytes that has been copied, and will not be read again.
  void spend(std::string_view part) const;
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
