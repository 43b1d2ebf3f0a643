#include "cli/arguments.h"

#include <CLI/CLI.hpp>

namespace tw::cli {
namespace {

/// A flag that may be repeated, and takes one value each time, so that it cannot swallow FILE.
void add_list(CLI::App& app, const char* flag, std::vector<std::string>& list, const char* form,
              const char* help) {
  app.add_option(flag, list, help)->type_name(form)->allow_extra_args(false);
}

void add_optional(CLI::App& app, const char* flag, std::optional<std::string>& value,
                  const char* form, const char* help) {
  const auto keep = [&value](const std::string& text) { value = text; };
  app.add_option_function<std::string>(flag, keep, help)->type_name(form);
}

CLI::App& add_command(CLI::App& parent, Arguments& args, Command command, const char* name,
                      const char* help) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.callback([&args, command] { args.command = command; });
  app.add_option("FILE", args.file, "A .tw file")->type_name("")->required();
  add_list(app, "--in", args.inputs, "NAME=FILE.npy", "An input; its shape gives sizes");
  add_list(app, "--size", args.sizes, "NAME=N|LO..HI", "A size, or a range of them");
  add_list(app, "--const", args.constants, "NAME[=FILE.npy]", "An input that is fixed, and packed");
  add_optional(app, "--kernel", args.kernel, "NAME", "Which kernel, if the file has several");
  app.add_option("--target", args.target,
                 "cpu[:NAME] (the default), opencl[:N], cuda[:sm_90] or interp")
      ->type_name("NAME");
  add_optional(app, "--threads", args.threads, "N", "By default, all that the process may use");
  add_optional(app, "--trials", args.trials, "N", "Tune, measuring at most N candidates");
  add_optional(app, "--seed", args.seed, "N", "Makes the search's proposals repeatable");
  app.add_flag("--strict", args.strict, "No rewrites of the arithmetic beyond reassociation");
  app.add_option("--db", args.db, "The tuning database")->type_name("FILE");
  app.add_flag("--json", args.json, "Print the result as JSON");
  app.add_flag("--quiet", args.quiet, "Print no progress and no warnings");
  add_optional(app, command == Command::tune ? "--budget" : "--tune", args.budget, "TIME",
               "Tune for this long: 20s, 2m, 500ms");
  return app;
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments args;
  CLI::App app("An auto-tuning tensor compiler.", "tilewright");
  app.set_version_flag("--version", "tilewright " TW_VERSION);
  app.require_subcommand(0, 1);

  auto& run = add_command(app, args, Command::run, "run", "Compile a kernel and run it");
  add_list(run, "--out", args.outputs, "NAME=FILE.npy", "Where to write an output or an inout");
  add_command(app, args, Command::tune, "tune", "Search for a fast schedule and store it");
  add_command(app, args, Command::bench, "bench", "Time a kernel")
      .add_option("--time", args.time, "How long to measure; 1s by default")
      ->type_name("TIME");
  add_command(app, args, Command::show, "show", "Print a stage of a kernel's compilation")
      .add_option("--stage", args.stage,
                  "ir (the default), schedule, scheduled, lowered, llvm, asm, opencl, cuda")
      ->type_name("NAME");

  add_command(app, args, Command::build, "build", "Export a kernel as a library with a C header")
      .add_option("-o,--output", args.library,
                  "libNAME.so, libNAME.a or NAME.o; NAME.h goes beside it")
      ->type_name("FILE")
      ->required();

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (!app.get_subcommands().empty()) throw UsageError(error.what());
  }
  if (app.get_subcommands().empty()) {
    const std::string fault = argc > 1 ? "'" + std::string(argv[1]) + "' is no command; " : "";
    throw UsageError(fault + "give a command: run, tune, bench, show or build");
  }
  return args;
}

}  // namespace tw::cli
