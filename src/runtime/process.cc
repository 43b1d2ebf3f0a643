#include "runtime/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cstdlib>
#include <cstring>

#include "runtime/core/os.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw {

namespace fs = std::filesystem;

fs::path own_folder() noexcept {
  static const char marker = 0;
  std::error_code ignored;
  return fs::canonical(tw_os_file_of(&marker), ignored).parent_path();
}

fs::path find_worker() {
  const char* chosen = std::getenv("TILEWRIGHT_WORKER");
  if (chosen != nullptr && *chosen != '\0') return chosen;

  const fs::path folder = own_folder();
  // It is installed beside us. In a build tree it is in bin/, with the tests one folder from the
  // root and the Python package two.
  for (const char* place : {".", "bin", "../bin", "../../bin"}) {
    const fs::path path = folder / place / "tilewright-worker";
    std::error_code ignored;
    if (!folder.empty() && fs::is_regular_file(path, ignored)) return path.lexically_normal();
  }
  fail(
      "tuning and exporting need the program 'tilewright-worker', which is not in {}; "
      "put it there, or set TILEWRIGHT_WORKER to its path",
      folder.string());
}

std::string path_of_descriptor(int descriptor) {
  return fmt::format("{}/{}", tw_os_descriptor_folder(), descriptor);
}

pid_t start_process(std::string_view role, std::vector<std::string> command, int first,
                    const std::vector<int>& files, bool has_own_group) {
  // Moving one to its number must not close another that is yet to be moved.
  const int above_all = first + static_cast<int>(files.size());
  const auto copies =
      mapped(files, [&](int file) { return Descriptor(fcntl(file, F_DUPFD_CLOEXEC, above_all)); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int number = first; const Descriptor& copy : copies) {
    if (error == 0) error = posix_spawn_file_actions_adddup2(&actions, copy.get(), number++);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (has_own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t pid = 0;
  if (error == 0) error = posix_spawn(&pid, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {} '{}': {}", role, command[0], std::strerror(error));
  return pid;
}

int wait_for_process(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

void close_descriptors_above(int last) {
  std::vector<int> open;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(tw_os_descriptor_folder(), ignored)) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : open) {
    if (descriptor > last) close(descriptor);
  }
}

}  // namespace tw
