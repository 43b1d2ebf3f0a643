// Kernel text or an ONNX model, parsed but not yet compiled.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tilewright/dtype.h"

namespace tw {

struct Internals;

/// One input or output of a kernel.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  int rank = 0;        ///< -1 where a model does not state it.
  bool inout = false;  ///< An input that a call changes in place.
  /// If it is not empty, each `u8` is the code of a model's small type, such as "float8_e4m3fn".
  std::string encoding = {};
};

/// One kernel or model. Copies are cheap.
class Program {
 public:
  /// `kernel` names the one to take where the text holds several. Throws an `Error` that reads
  /// "file:line:column: message".
  static Program parse(std::string text, const std::optional<std::string>& kernel = {});
  /// A serialized `ModelProto` with no external data. Throws an `Error` that lists all in it that
  /// is not supported.
  static Program parse_onnx(std::string_view bytes);
  /// Either of them, from a file. Its content tells which it is.
  static Program load(const std::filesystem::path& path,
                      const std::optional<std::string>& kernel = {});

  const std::string& name() const;
  std::span<const TensorInfo> inputs() const;
  std::span<const TensorInfo> outputs() const;

 private:
  friend struct Internals;
  struct State;
  explicit Program(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace tw
