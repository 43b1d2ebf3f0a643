#include "cli/commands.h"

#include <new>

#include "cli/interrupt.h"
#include "support/error.h"

namespace tw::cli {
namespace {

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
    if (auto args = parse_arguments(argc, argv)) {
      file = args->file;
      args->options.cluster = std::move(cluster);
      args->execute(*args);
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
