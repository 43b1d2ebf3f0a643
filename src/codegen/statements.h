#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/builder.h"
#include "ir/func.h"

namespace tw::cpu {

/// Emits a lowered function as the exported `tw_entry` called `name`, with a task for each of its
/// teams. The message of each new check is added to `checks`.
void emit_entry(SsaBuilder& builder, std::string_view name, const Func& func,
                std::vector<std::string>& checks);

}  // namespace tw::cpu
