// Finding and starting the program that tunes and links.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// The folder of the executable or shared object that holds this code, or empty if it is unknown.
std::filesystem::path own_folder() noexcept;

/// The program `tilewright-worker`: `$TILEWRIGHT_WORKER`, else the one that was built or installed
/// with the executable or extension module that holds this code. Throws an `Error` if there is
/// none.
std::filesystem::path find_worker();

/// A path that opens what the descriptor has open.
std::string path_of_descriptor(int descriptor);

/// Starts `command`, which finds `files` as its descriptors from `first` on. In a process group of
/// its own, it does not get the terminal's Ctrl-C. Throws an `Error` that calls it `role`.
pid_t start_process(std::string_view role, std::vector<std::string> command, int first,
                    const std::vector<int>& files, bool has_own_group);

/// Returns its wait status.
int wait_for_process(pid_t process);

/// Closes what a process has inherited above that descriptor, so that it keeps no pipe open.
void close_descriptors_above(int last);

}  // namespace tw
