#pragma once

#include <string_view>

#include "codegen/builder.h"
#include "ir/func.h"

namespace tw::cpu {

/// Emits `func`, a host function of the GPU module `module`, as the exported `tw_entry` called
/// `name`. It is to be run by `tw_gpu_run_module`, and its `tensors` are an array of
/// `tw_gpu_slice`.
void emit_launches(SsaBuilder& builder, std::string_view name, const Func& func,
                   const LoweredKernel& module);

}  // namespace tw::cpu
