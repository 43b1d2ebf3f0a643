#include "cli/commands.h"

#include <new>

#include "cli/db_commands.h"
#include "cli/doctor.h"
#include "cli/interrupt.h"
#include "cli/program_commands.h"
#include "support/error.h"

namespace tw::cli {
namespace {

void execute(const Arguments& args, std::shared_ptr<Cluster> cluster) {
  switch (args.command) {
    case Command::db_list: list_records(args); break;
    case Command::db_export: export_records(args); break;
    case Command::db_import: import_records(args); break;
    case Command::db_check: check_records(args); break;
    case Command::db_prune: prune_records(args); break;
    case Command::report: write_report(args); break;
    case Command::doctor: describe_machine(args); break;
    default: execute_on_program(args, std::move(cluster));
  }
}

/// An error in a kernel starts with its place, where editors look for it.
void print_error(const std::string& message, const std::string& file) {
  const bool placed = !file.empty() && message.starts_with(file + ":");
  const std::string text = fmt::format("{}{}\n", placed ? "" : "tilewright: ", message);
  static_cast<void>(std::fputs(text.c_str(), stderr));
}

}  // namespace

int command_main(int argc, const char* const* argv, std::shared_ptr<Cluster> cluster) {
  install_interrupt_handler();
  std::string file;
  int status = 1;
  try {
    if (const auto args = parse_arguments(argc, argv)) {
      file = args->file;
      execute(*args, std::move(cluster));
    }
    status = 0;
  } catch (const UsageError& error) {
    print_error(fmt::format("{}\nSee 'tilewright --help'.", error.what()), "");
    status = 2;
  } catch (const std::bad_alloc&) {
    print_error("memory has run out", "");
  } catch (const std::exception& error) {
    print_error(error.what(), file);
  }
  return interrupted() ? kInterruptedStatus : status;
}

}  // namespace tw::cli
