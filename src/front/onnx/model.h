// An ONNX model, and its translation to a graph.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "program/program.h"
#include "runtime/tensor.h"
#include "support/protected_files.h"

namespace tw::onnx {

/// One axis of an input: a number, or else a size.
struct Dimension {
  std::optional<int64_t> extent;
  /// The model's name for it. An axis with neither a number nor a name gets one such as "x.0".
  std::string size;
  /// What the model has in place of a name, such as "None". Axes that share it need not be equal.
  std::string placeholder;
};

struct Port {
  std::string name;
  DType dtype;
  /// Nothing where the model does not state the rank. An output's is only what the model claims.
  std::optional<std::vector<Dimension>> shape;
};

/// What a graph is made for.
struct Binding {
  /// Both ends are included; they are equal for a fixed size. A size of the inputs that it
  /// lacks is left for the model's shapes to determine.
  std::map<std::string, std::pair<int64_t, int64_t>> sizes;
  /// The shapes of the inputs whose rank the model does not state.
  std::map<std::string, Shape> shapes;
  /// Inputs that become constants.
  std::map<std::string, Tensor> constants;
};

/// What a model's shapes say about the sizes that a binding lacks.
struct Inference {
  std::set<std::string> undetermined;
  program::Sizing sizing;  ///< Its ranges mean nothing where they depend on an undetermined size.
};

/// Whether a file that starts so is a serialized `ModelProto` rather than text.
bool begins_like_model(std::string_view start);

/// Copies are cheap, and every method is safe from many threads.
class Model {
 public:
  /// Reads the file and all its external data. Throws an `Error` if they are damaged, or one that
  /// lists every operator, attribute and type that is not supported, each with its node.
  static Model load(const std::filesystem::path& path);
  /// The same for a model in memory, which can have no external data.
  static Model parse(std::string_view bytes);

  const std::string& name() const;
  /// Those that it was read from. It does not depend on them any more.
  const ProtectedFiles& files() const;
  /// In order, without those that have an initializer.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  /// The inputs whose values decide a shape, an axis or a branch. A binding needs them as
  /// constants.
  const std::vector<std::string>& deciding_inputs() const;

  /// The graph's inputs are `inputs()` without the binding's constants, and its outputs are
  /// `outputs()`, both in order. Its sizes are what is left of the true ranges once the operators
  /// have related them. Throws an `Error` that names the
  /// node if the shapes fit at no sizes.
  program::Program translate(const Binding& binding) const;
  /// Goes as far as the model can be translated, and so fails at nothing in it.
  Inference infer(const Binding& binding) const;

 private:
  struct State;
  class Translation;
  std::shared_ptr<const State> state_;
};

}  // namespace tw::onnx
