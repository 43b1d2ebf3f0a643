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

/// The same for a host function of the GPU module `module`. It is to be run by `tw_gpu_call`, and
/// its `tensors` are an array of `tw_gpu_slice`.
void emit_launches(SsaBuilder& builder, std::string_view name, const Func& func,
                   const LoweredKernel& module);

}  // namespace tw::cpu
