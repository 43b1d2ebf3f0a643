#pragma once

namespace tw::cli {

/// The `tilewright` command. Returns its exit status.
int command_main(int argc, const char* const* argv);

}  // namespace tw::cli
