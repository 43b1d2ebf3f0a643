// The messages of an ONNX file, with the fields that matter here. Names are valid UTF-8.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "front/operators/about.h"
#include "runtime/tensor.h"
#include "support/error.h"

namespace tw::onnx {

/// ONNX's number for an element type, as the type that it is here, if it is one.
std::optional<DType> dtype_of(int64_t code);
/// ONNX's name for it: "float8e4m3fn".
std::string type_name(int64_t code);

struct TensorProto {
  std::string name;
  int64_t type = 0;
  Tensor elements;  ///< None if the type is not supported.
  /// Of a small type. `elements` is then a list of the bytes in which its codes lie end to end.
  Shape small_shape;
};

struct GraphProto;

struct AttributeProto {
  /// With ONNX's numbers.
  enum class Kind : uint8_t {
    other = 0,
    real = 1,
    integer = 2,
    text = 3,
    tensor = 4,
    graph = 5,
    reals = 6,
    integers = 7,
    texts = 8,
  };

  std::string name;
  Kind kind = Kind::other;
  // A single value is a list of one.
  std::vector<float> reals;
  std::vector<int64_t> integers;
  std::vector<std::string> texts;
  TensorProto tensor;
  std::shared_ptr<const GraphProto> graph;
  /// In a function, the attribute of the call that supplies the value.
  std::string reference;

  /// A writer cannot tell the type of an empty list, and so gives it any or none.
  bool is_empty_list() const {
    return kind != Kind::tensor && kind != Kind::graph && integers.empty() && reals.empty() &&
           texts.empty();
  }
};

struct NodeProto {
  std::string name;
  std::string domain;  ///< Empty for ONNX's own.
  std::string op_type;
  std::string overload;
  /// An empty name leaves an optional one out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
};

struct DimensionProto {
  std::optional<int64_t> extent;
  std::string name;
};

struct ValueProto {
  std::string name;
  /// What it is instead of a tensor: "a sequence".
  std::string_view other_kind;
  int64_t type = 0;
  std::optional<std::vector<DimensionProto>> shape;
};

struct GraphProto {
  std::string name;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
  std::vector<TensorProto> initializers;
  std::vector<NodeProto> nodes;
};

/// The version of each domain.
using Opsets = std::map<std::string, int64_t>;

struct FunctionProto {
  std::string domain;
  std::string overload;
  GraphProto body;  ///< With the function's name.
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
};

class WeightFiles;

/// The result does not point into `bytes`. Throws an `Error` if they are damaged.
ModelProto read_model(std::string_view bytes, WeightFiles& files);

}  // namespace tw::onnx
