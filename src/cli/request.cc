#include "cli/request.h"

#include <limits>

#include "cli/console.h"
#include "cli/flags.h"
#include "cli/interrupt.h"
#include "cli/outputs.h"
#include "cli/tensor_files.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::cli {
namespace {

constexpr double kDefaultBudget = 20;
constexpr int kMaxInt = std::numeric_limits<int>::max();

CompileOptions options_of(const Arguments& args) {
  CompileOptions options = args.options;
  for (const auto& [name, value] : parse_pairs("--size", args.sizes)) {
    const auto number = [&flag = name](const std::string& text) {
      return parse_integer("--size " + flag, text, 0, kMaxExtent);
    };
    if (const size_t dots = value.find(".."); dots != std::string::npos) {
      options.ranges[name] = {number(value.substr(0, dots)), number(value.substr(dots + 2))};
    } else {
      options.sizes[name] = number(value);
    }
  }
  for (const auto& [name, slices] : parse_pairs("--outputs", args.output_parts, true))
    options.outputs[name] = parse_slices("--outputs", slices);
  for (const auto& [name, type] : parse_pairs("--type", args.types)) {
    const std::optional<DType> dtype = parse_dtype(type);
    if (!dtype)
      throw UsageError(fmt::format("--type {} takes a type such as f32, not '{}'", name, type));
    options.types[name] = *dtype;
  }
  if (args.leading_axes)
    options.leading_axes =
        static_cast<int>(parse_integer("--leading-axes", *args.leading_axes, 0, kMaxRank));
  std::vector<std::string> pairs = args.state;
  options.finds_state = std::erase(pairs, "auto") > 0;
  options.state = parse_pairs("--state", pairs);
  options.target = joined(args.targets, ",");
  options.threads = threads_of(args);
  if (args.trials) {
    options.trials = static_cast<int>(parse_integer("--trials", *args.trials, 1, kMaxInt));
  }
  if (args.seed) {
    options.seed = parse_integer("--seed", *args.seed, 0, std::numeric_limits<int64_t>::max());
  }
  const bool must_tune = args.command == Command::tune;
  if (args.budget) options.tune = parse_duration(must_tune ? "--budget" : "--tune", *args.budget);
  if (must_tune && !args.trials && options.tune == 0) {
    if (args.budget) throw UsageError("--budget must be more than 0");
    options.tune = kDefaultBudget;
  }
  options.show_progress = !args.quiet;
  options.interrupted = interrupted;
  options.warn = warner(args);
  return options;
}

std::set<std::string> still_wanted(const Request& request) {
  std::set<std::string> names;
  for (const TensorInfo& input : request.program->inputs()) {
    if (!request.tensors.contains(input.name)) names.insert(input.name);
  }
  return names;
}

}  // namespace

int threads_of(const Arguments& args) {
  return args.threads ? static_cast<int>(parse_integer("--threads", *args.threads, 1, kMaxThreads))
                      : 0;
}

Request read_request(const Arguments& args) {
  CompileOptions options = options_of(args);
  const TensorFiles outputs("--out", args.outputs);
  if (outputs.archives.size() > 1) throw UsageError("--out takes one FILE.npz without a name");
  const double bench_seconds = parse_duration("--time", args.time);
  const TensorFiles inputs("--in", args.inputs);
  const TensorFiles constants("--const", args.constants, true);
  Presets presets;
  std::map<std::string, std::string> paths = inputs.by_name;
  for (const auto& [name, path] : constants.by_name) {
    presets.constants.insert(name);
    if (!path.empty() && !paths.emplace(name, path).second) {
      throw UsageError(fmt::format("both --in and --const give a file for '{}'", name));
    }
  }

  Request request{.program = Program::load(args.file, args.kernel),
                  .options = std::move(options),
                  .presets = std::move(presets),
                  .input_files = inputs,
                  .constant_files = constants,
                  .output_paths = outputs.by_name,
                  .bench_seconds = bench_seconds};
  // An archive has whatever no other item names.
  request.tensors = read_named(paths);
  for (auto& [name, tensor] : read_archives(constants.archives, still_wanted(request))) {
    request.presets.constants.insert(name);
    request.tensors[name] = std::move(tensor);
  }
  request.tensors.merge(read_archives(inputs.archives, still_wanted(request)));
  for (const auto& [name, tensor] : request.tensors) {
    const bool constant = request.presets.constants.contains(name);
    (constant ? request.options.constants : request.options.inputs)[name] = tensor.view();
  }
  const auto is_computed = [&parts = request.options.outputs](const std::string& name) {
    return parts.empty() || parts.contains(name);
  };
  for (const auto& [name, path] : outputs.by_name) {
    if (!is_computed(name)) fail("--out names '{}', which --outputs leaves out", name);
  }
  for (const std::string& archive : outputs.archives) {
    for (const TensorInfo& output : written_by(*request.program)) {
      if (is_computed(output.name)) request.output_paths.emplace(output.name, archive);
    }
  }
  return request;
}

void require_constant_values(const Request& request) {
  for (const std::string& name : request.presets.constants) {
    if (request.tensors.contains(name)) continue;
    fail("the constant '{0}' needs a value: give it with --const {0}=FILE.npy", name);
  }
}

}  // namespace tw::cli
