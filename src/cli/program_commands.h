// The commands that take a kernel or a model: run, tune, bench, show and build.
#pragma once

#include <memory>

#include "cli/arguments.h"
#include "tilewright/compile.h"

namespace tw::cli {

void execute_on_program(const Arguments& args, std::shared_ptr<Cluster> cluster);

}  // namespace tw::cli
