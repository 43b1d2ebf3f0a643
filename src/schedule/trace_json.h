// A trace as a part of other JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "schedule/trace.h"

namespace tw {

/// As `Trace::from_json`, for what has been parsed already.
Trace read_trace(const nlohmann::json& json);

/// Whether the text begins and ends as `Trace::to_json` has it, and is one line.
bool has_trace_frame(std::string_view text);

}  // namespace tw
