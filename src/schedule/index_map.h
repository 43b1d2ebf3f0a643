// Index maps as operands, in the list form that "schedule/value.h" describes.
#pragma once

#include <optional>

#include "ir/func.h"
#include "schedule/value.h"
#include "support/function_ref.h"

namespace tw {

/// Nothing if `value` is not of that form. `sampled` gives what stands for a sample.
std::optional<IndexMap> decode_index_map(const TraceValue& value,
                                         FunctionRef<Expr(SampleRef)> sampled);

/// The map as a Python lambda, or nothing if `value` is not of that form.
std::optional<std::string> index_map_to_python(const TraceValue& value);

}  // namespace tw
