// What every front end gives: kernel text, an ONNX model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "arith/interval.h"
#include "ir/func.h"
#include "program/program.h"
#include "program/sizes/sizing.h"
#include "runtime/tensor.h"
#include "support/protected_files.h"

namespace tw {

/// An input or an output, as its source declares it.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  /// Nothing where the rank is not stated. A binding then needs the input's shape.
  std::optional<std::vector<Expr>> shape;
  ParamRole role = ParamRole::input;
  /// Its value decides the form of the program, so a binding needs it as a constant.
  bool decides_shapes = false;
  std::string encoding;  ///< As `TensorInfo` has it.
};

/// What is known of a source before any size has a value.
struct Interface {
  std::string name;
  /// Whether it is one kernel, not a model of many. Only a kernel states its outputs' shapes in
  /// full, where a model merely claims ranks. Only a kernel can be instantiated with sizes that
  /// have no bounds, or with constants that have no values yet.
  bool is_kernel = false;
  std::vector<Size> sizes;  ///< The ports' shapes are expressions of these.
  std::map<std::string, int64_t> defaults;
  /// From a size to the word that the source has in place of its name, such as "None". What is
  /// given for a word holds for each of its sizes, but they need not be equal.
  std::map<std::string, std::string> placeholders;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string length;    ///< The size that a state gives to each call, if there is one.
  ProtectedFiles files;  ///< Those that it was read from. It does not depend on them any more.
};

/// What a program is made for.
struct Binding {
  /// The ends are equal for a size that is compiled in. A kernel leaves open a size that is not
  /// here, and a model's shapes have to determine it.
  std::map<std::string, Interval> sizes;
  std::map<std::string, Shape> shapes;      ///< Of the inputs whose rank is not stated.
  std::map<std::string, Tensor> constants;  ///< Inputs that become constants.
};

/// What a source's shapes say about the sizes that a binding lacks.
struct Inference {
  std::set<std::string> undetermined;
  program::Sizing sizing;  ///< Its ranges mean nothing where they depend on an undetermined size.
};

/// Every method is safe from many threads.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  virtual const Interface& interface() const = 0;
  /// The program has the interface's ports in order, without the binding's constants. Throws an
  /// `Error` that names the place if the shapes fit at no sizes.
  virtual program::Program instantiate(const Binding& binding) const = 0;
  /// Goes as far as the source can be instantiated, and so fails at nothing in it.
  virtual Inference infer(const Binding& binding) const = 0;
};

}  // namespace tw
