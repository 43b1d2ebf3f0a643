#pragma once

#include <memory>

#include "cli/arguments.h"

namespace tw::cli {

/// The `tilewright` command. Returns its exit status. Searches run on `cluster` if there is one.
int command_main(int argc, const char* const* argv, std::shared_ptr<Cluster> cluster = nullptr);

/// The commands that take a kernel or a model.
void execute_on_program(const Arguments& args);

/// `tilewright grad`.
void print_gradient(const Arguments& args);

// In "db_listing.cc".
void list_records(const Arguments& args);
void export_records(const Arguments& args);
void prune_records(const Arguments& args);
void write_report(const Arguments& args);

// In "db_import.cc".
void import_records(const Arguments& args);
void check_records(const Arguments& args);

/// `tilewright doctor`. What is missing or broken is a finding, not an error.
void describe_machine(const Arguments& args);

}  // namespace tw::cli
