// The primitives, described for JSON, Python and the manual. All of it derives from their structs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "schedule/value.h"
#include "support/arithmetic.h"

namespace tw {

struct Parameter {
  std::string_view name;
  /// As a Python annotation, over `int`, `float`, `bool`, `str`, `None`, `Sequence`, `list`,
  /// `Loop`, `Block`, `Sample` and `IndexMap`.
  std::string type;
  std::optional<TraceValue> fallback;  ///< The default, if it may be left out.
  bool variadic = false;               ///< A list whose items Python passes one by one: `*loops`.
};

struct Primitive {
  std::string_view name;
  std::string_view doc;
  std::vector<Parameter> parameters;
  std::string result_type;  ///< In the notation of `Parameter::type`.
  /// Decodes the operands and applies the step. A sampling step writes its decision back.
  TraceValue (*apply)(Editor& editor, std::vector<TraceValue>& operands);
  /// The level that a step needs, given one operand for each parameter and numbers for samples.
  /// Null for a primitive that at most reorders sums and products.
  Arithmetic (*arithmetic)(std::span<const TraceValue> operands) = nullptr;
  std::optional<size_t> decision;  ///< For a sampling step, the position of that operand.
};

std::span<const Primitive> primitives();
/// Null if there is none of that name.
const Primitive* find_primitive(std::string_view name);

}  // namespace tw
