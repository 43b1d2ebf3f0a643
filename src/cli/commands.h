#pragma once

#include <memory>

namespace tw {
class Cluster;
}

namespace tw::cli {

/// The `tilewright` command. Returns its exit status. Searches run on `cluster` if there is one.
int command_main(int argc, const char* const* argv, std::shared_ptr<Cluster> cluster = nullptr);

}  // namespace tw::cli
