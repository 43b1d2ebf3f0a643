// What is known of each supported operator: its signature in every opset, and its converter.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "front/onnx/value.h"

namespace tw::ops {
class Builder;
}

namespace tw::onnx {

constexpr int64_t kNewestOpset = 29;

class Call;
/// Gives the outputs in order, at least as far as the last that the call wants.
struct Converter {
  using ToTensors = std::vector<Buffer>(ops::Builder&, const Call&);
  using ToValues = Values(ops::Builder&, const Call&);

  constexpr Converter(ToTensors* convert) : to_tensors(convert) {}
  constexpr Converter(ToValues* convert) : to_values(convert) {}

  // One of them is null.
  ToTensors* to_tensors = nullptr;
  ToValues* to_values = nullptr;
};

/// A signature is a list of words. One that ends in `@13..` or `@..12` exists only in those opsets.
///
///   inputs      x:F       Inputs with one letter have one type. F, G, H: a float. N, M: a number.
///                         I, J, K: an integer. Q, R, S: an integer of 8 bits. B: bool. T, U: any.
///                         V: any, each its own. X: the same, or a sequence or an optional value.
///               x:F?      It is optional.
///               x:F*      It is one or more.
///               #x:I      Its value decides the form of the result, and must be known.
///               $x:I      Its value decides an extent or a branch, and may come from data.
///               ~x:T      Only its shape and type are used.
///   attributes  axis      It has no default, or one that depends on the inputs.
///               axis=-1
///               mode=a|b  It is one of these words, by default the first.
///               to:type   It is an element type.
///               body:graph
///   outputs     y mask    Any may be left out.
///               parts*
struct Operator {
  std::string_view name;  ///< After its domain and a dot, unless that is ONNX's own.
  /// The first opset of that domain. Where that is under 6, it is that of the version in force
  /// at 6.
  int since;
  std::string_view inputs;
  std::string_view attributes;
  Converter convert;
  /// For a converter that serves many operators.
  std::string_view detail = {};
  std::string_view outputs = "y";
  /// What users should know, for the table in the manual.
  std::string_view note = {};
};

/// One word of a signature.
struct Parameter {
  enum class Use : uint8_t { data, decides, may_decide, shape_only };

  std::string_view name;
  /// After the colon.
  std::string_view type;
  /// After the equals sign.
  std::vector<std::string_view> choices;
  Use use = Use::data;
  bool is_optional = false;
  bool is_repeated = false;
  int64_t first_opset = 0;
  int64_t last_opset = kNewestOpset;
};

std::vector<Parameter> parse_parameters(std::string_view words);

/// An operator as it is in one opset.
struct Schema {
  Schema(const Operator& op, int64_t opset);

  /// Null if there is none of that name.
  const Parameter* attribute(std::string_view name) const;
  /// The parameter that takes the input at `position`, or null.
  const Parameter* input(size_t position) const;

  const Operator& op;
  int64_t opset;
  std::vector<Parameter> inputs;
  std::vector<Parameter> attributes;
  std::vector<Parameter> outputs;
};

/// Null if it is not supported.
const Operator* find_operator(std::string_view name);
/// The page docs/operators.md.
std::string describe_operators();

// The families, one to a file of operators/.
using Operators = std::span<const Operator>;
Operators elementwise_operators();
Operators source_operators();
Operators shape_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators normalization_operators();
Operators product_operators();
Operators pool_operators();
Operators sampling_operators();
Operators attention_operators();
Operators recurrence_operators();
Operators signal_operators();
Operators quantized_operators();
Operators region_operators();
Operators classical_operators();
Operators selection_operators();
Operators control_operators();
Operators sequence_operators();
Operators random_operators();
// Those of ONNX Runtime, in operators/ort/.
Operators ort_attention_operators();
Operators ort_layer_operators();
Operators ort_block_operators();
Operators ort_quantized_operators();

}  // namespace tw::onnx
