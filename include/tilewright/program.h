// Kernel text or an ONNX model, parsed but not yet compiled.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tilewright/tensor.h"

namespace tw {

struct Internals;

/// One input or output of a kernel.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  int rank = 0;        ///< -1 where a model does not state it, or leading axes are open.
  bool inout = false;  ///< An input that a call changes in place.
  /// If it is not empty, each `u8` is the code of a model's small type, such as "float8_e4m3fn".
  std::string encoding = {};
  /// If it is not empty, the name of a type that is still open. `dtype` is then that type's
  /// default, or else `f64` or `i64`.
  std::string generic = {};
};

/// What a generic kernel leaves open.
struct Generics {
  std::map<std::string, DType> types;
  std::optional<int> leading_axes;  ///< How many axes `...` stands for.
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

  /// Whether it is a kernel with an open type or with open leading axes.
  bool is_generic() const;
  /// The program with `given` written in, and then what the types and ranks of `inputs` decide. The
  /// rest stays open. Throws an `Error` if they do not suit it.
  Program specialize(const Generics& given,
                     const std::map<std::string, TensorView>& inputs = {}) const;
  /// A kernel's text in canonical form, with no `def`, `where`, open type or `...`. Throws an
  /// `Error` for a model, or if something with no default is open.
  std::string text() const;

 private:
  friend struct Internals;
  struct State;
  explicit Program(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

}  // namespace tw
