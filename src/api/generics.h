// What options and arguments decide of a generic kernel.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "front/lang/written_kernel.h"
#include "tilewright/compile.h"

namespace tw {

/// Its inputs and its outputs.
std::pair<std::vector<TensorInfo>, std::vector<TensorInfo>> generic_ports(
    const WrittenKernel& kernel);

/// As `Program::specialize`.
WrittenKernel specialized(WrittenKernel kernel, const Generics& given,
                          const std::map<std::string, TensorView>& inputs);
/// The same for what the options name, and for their constants and samples.
Program specialized(const Program& program, const CompileOptions& options);

/// Throws an `Error` that says that `purpose` needs what has none.
Generics defaults_of(const WrittenKernel& kernel, std::string_view purpose);

}  // namespace tw
