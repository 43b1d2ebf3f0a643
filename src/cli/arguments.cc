#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "cli/commands.h"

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

CLI::App& add_command(CLI::App& parent, Arguments& args, void (*execute)(const Arguments&),
                      const char* name, const char* help) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.callback([&args, execute] { args.execute = execute; });
  app.add_option("--db", args.options.db, "The tuning database")->type_name("FILE");
  app.add_flag("--json", args.json, "Print the result as JSON");
  app.add_flag("--quiet", args.quiet, "Print no progress and no warnings");
  return app;
}

CLI::App& add_program_command(CLI::App& parent, Arguments& args, Command command, const char* name,
                              const char* help) {
  CLI::App& app = add_command(parent, args, execute_on_program, name, help);
  app.preparse_callback([&args, command](size_t) { args.command = command; });
  app.add_option("FILE", args.file, "A kernel's text or an ONNX model")->type_name("")->required();
  add_list(app, "--in", args.inputs, "NAME=FILE|FILE.npz",
           "An input, or many; their shapes give sizes");
  add_list(app, "--size", args.sizes, "NAME=N|LO..HI", "A size, or a range of them");
  add_list(app, "--type", args.types, "NAME=TYPE", "A type of a generic kernel, such as T=f32");
  add_optional(app, "--leading-axes", args.leading_axes, "N",
               "How many axes '...' stands for; their sizes are B0, B1 and so on");
  add_list(app, "--const", args.constants, "NAME[=FILE]|FILE.npz",
           "An input that is fixed and packed, or many");
  add_list(app, "--outputs", args.output_parts, "NAME[=SLICES]",
           "Compute only this output of a model, or a part such as logits=:,-1:");
  if (command != Command::run && command != Command::bench) {
    add_list(app, "--state", args.state, "auto|INPUT=OUTPUT",
             "Keep an input of a model from call to call, fed by an output");
  }
  add_optional(app, "--kernel", args.kernel, "NAME", "Which kernel, if the file has several");
  add_list(app, "--target", args.targets, "NAME",
           "cpu[:NAME] (the default), opencl[:N], cuda[:sm_90] or interp; a library may be for "
           "several processors");
  add_optional(app, "--threads", args.threads, "N", "By default, all that the process may use");
  add_optional(app, "--trials", args.trials, "N", "Tune, measuring at most N candidates");
  add_optional(app, "--seed", args.seed, "N",
               "Makes a search and a model's random numbers repeatable");
  app.add_flag("--strict", args.options.strict,
               "No rewrites of the arithmetic beyond reassociation");
  app.add_flag("--approximate", args.options.approximate,
               "Allow rewrites that are right within a tolerance");
  add_optional(app, command == Command::tune ? "--budget" : "--tune", args.budget, "TIME",
               "Tune for this long: 20s, 2m, 500ms");
  return app;
}

void add_program_commands(CLI::App& app, Arguments& args) {
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    return add_program_command(app, args, command, name, help);
  };
  add_list(add(Command::run, "run", "Compile a kernel or model and run it"), "--out", args.outputs,
           "NAME=FILE|FILE.npz", "Where to write an output or an inout, or all");
  add(Command::tune, "tune", "Search for fast schedules and store them");
  add(Command::bench, "bench", "Time a kernel, or a model and each of its kernels")
      .add_option("--time", args.time, "How long to measure; 1s by default")
      ->type_name("TIME");
  add(Command::show, "show", "Print a stage of the compilation")
      .add_option("--stage", args.stage,
                  "graph, fused, ir (the default), schedule, scheduled, lowered, price, llvm, asm, "
                  "opencl, cuda")
      ->type_name("NAME");
  add(Command::build, "build", "Export a library with a C header")
      .add_option("-o,--output", args.output,
                  "libNAME.so, libNAME.a or NAME.o; NAME.h goes beside it")
      ->type_name("FILE")
      ->required();
}

void add_gradient_command(CLI::App& parent, Arguments& args) {
  CLI::App& app = add_command(parent, args, print_gradient, "grad", "Print a kernel's gradient");
  app.add_option("FILE", args.file, "A kernel's text")->type_name("")->required();
  add_list(app, "--wrt", args.wrt, "NAME", "An input to take the gradient by");
  app.get_option("--wrt")->required()->delimiter(',');
  add_optional(app, "--kernel", args.kernel, "NAME", "Which kernel, if the file has several");
}

CLI::App& by_kernel(CLI::App& app, Arguments& args) {
  add_optional(app, "--kernel", args.kernel, "NAME", "Only the kernel or model of this name");
  return app;
}

void add_database_commands(CLI::App& app, Arguments& args) {
  CLI::App& db = *app.add_subcommand("db", "Look after the tuning database");
  db.require_subcommand(0, 1);
  db.callback([&db] {
    if (db.get_subcommands().empty())
      throw UsageError("db takes list, export, import, check or prune");
  });
  by_kernel(add_command(db, args, list_records, "list", "Print a line for each record"), args);
  by_kernel(add_command(db, args, export_records, "export", "Print the records as JSON Lines"),
            args);
  add_command(db, args, import_records, "import", "Check and store what was exported")
      .add_option("FILE", args.file, "JSON Lines; standard input if it is - or left out")
      ->type_name("");

  CLI::App& check = add_command(db, args, check_records, "check",
                                "Check the records that were imported on another kind of machine");
  check.add_option("FILE", args.file, "Check these JSON Lines instead, and store nothing")
      ->type_name("");
  add_list(check, "--in", args.inputs, "NAME=FILE|FILE.npz", "The values of an input, or of many");

  CLI::App& prune =
      add_command(db, args, prune_records, "prune",
                  "Remove what is damaged or no longer applies, or what flags select");
  add_optional(by_kernel(prune, args), "--older-than", args.older_than, "TIME",
               "Only what was stored longer ago: 90d, 12h");
  prune.add_flag("--other-machines", args.other_machines, "Only what this machine cannot run");
  prune.add_flag("--dry-run", args.dry_run, "List it, and remove nothing");

  CLI::App& report =
      add_command(app, args, write_report, "report", "Write a page on what was tuned");
  by_kernel(report, args)
      .add_option("-o,--output", args.output, "The HTML file")
      ->type_name("FILE")
      ->required();
  add_optional(report, "--limit", args.limit, "N",
               "How many of the latest records; 300 by default");
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments args;
  CLI::App app("An auto-tuning tensor compiler.", "tilewright");
  app.set_version_flag("--version", "tilewright " TW_VERSION);
  app.require_subcommand(0, 1);
  add_program_commands(app, args);
  add_gradient_command(app, args);
  add_database_commands(app, args);
  CLI::App& doctor = add_command(app, args, describe_machine, "doctor",
                                 "Describe this machine, and measure its peaks");
  doctor.add_flag("--fit", args.fit, "Fit the hardware model to this processor, and store that");
  add_optional(doctor, "--threads", args.threads, "N", "The number that the rates are for");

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
    throw UsageError(fault +
                     "give a command: run, tune, bench, show, build, grad, db, report or doctor");
  }
  return args;
}

}  // namespace tw::cli
