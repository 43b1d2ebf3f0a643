// The commands on the tuning database.
#pragma once

#include "cli/arguments.h"

namespace tw::cli {

// In "db_listing.cc".
void list_records(const Arguments& args);
void export_records(const Arguments& args);
void prune_records(const Arguments& args);
void write_report(const Arguments& args);

// In "db_import.cc".
void import_records(const Arguments& args);
void check_records(const Arguments& args);

}  // namespace tw::cli
