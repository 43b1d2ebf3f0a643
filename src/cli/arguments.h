// The command line, split into its flags.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "tilewright/compile.h"

namespace tw::cli {

/// A command line that makes no sense, whatever the files that it names hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Those that take a kernel or a model.
enum class Command : uint8_t { run, tune, bench, show, build };

/// Values are as they were typed; "cli/flags.h" reads them.
struct Arguments {
  void (*execute)(const Arguments&) = nullptr;
  Command command = Command::run;
  CompileOptions options;  ///< As far as they need no reading.
  std::string file;
  std::vector<std::string> targets;
  std::vector<std::string> sizes;
  std::vector<std::string> constants;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> output_parts;
  std::vector<std::string> state;
  std::vector<std::string> wrt;
  std::vector<std::string> types;
  std::optional<std::string> leading_axes;
  std::optional<std::string> kernel;
  std::optional<std::string> threads;
  std::optional<std::string> trials;
  std::optional<std::string> seed;
  std::optional<std::string> budget;
  std::string time = "1s";
  std::string stage = "ir";
  std::string output;
  std::optional<std::string> limit;
  std::optional<std::string> older_than;
  bool other_machines = false;
  bool fit = false;
  bool dry_run = false;
  bool json = false;
  bool quiet = false;
};

/// Returns nothing if it has printed the help or the version. Throws a `UsageError`.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace tw::cli
