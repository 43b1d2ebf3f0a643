// NumPy's .npz files: zip archives of .npy files.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/tensor.h"

struct zip;

namespace tw::cli {

/// Whether the path ends in ".npz", in either case.
bool names_npz(const std::string& path);
bool is_npz(std::string_view bytes);

/// Every fault is an `Error` that starts with the path.
class Npz {
 public:
  Npz(std::string bytes, std::string path);
  Npz(const Npz&) = delete;
  Npz& operator=(const Npz&) = delete;
  ~Npz();

  /// Of its arrays, as NumPy gives them.
  const std::vector<std::string>& names() const { return names_; }
  /// An array is read only when it is asked for, so the others may be of any type.
  Tensor read(size_t position) const;

 private:
  std::string bytes_;
  std::string path_;
  zip* archive_ = nullptr;
  std::vector<std::string> names_;
};

/// As `numpy.savez` writes it.
std::string encode_npz(const std::vector<std::pair<std::string, TensorView>>& arrays);

}  // namespace tw::cli
