// What a command line asks to compile, with its files read.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "api/settings.h"
#include "cli/arguments.h"
#include "cli/tensor_files.h"

namespace tw::cli {

struct Request {
  std::optional<Program> program;         ///< Until it is compiled.
  std::map<std::string, Tensor> tensors;  ///< The inputs and constants that came with a file.
  CompileOptions options;                 ///< Its views are of `tensors`.
  Presets presets;                        ///< It names the constants, with a file or without.
  TensorFiles input_files;
  TensorFiles constant_files;
  std::map<std::string, std::string> output_paths;
  double bench_seconds = 0;
};

/// 0 if they are not given.
int threads_of(const Arguments& args);

/// Every `UsageError` comes before any file is opened.
Request read_request(const Arguments& args);

/// Throws an `Error` if a constant came without a file.
void require_constant_values(const Request& request);

}  // namespace tw::cli
