#include "export/link_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>

#include "codegen/lld.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/files.h"
#include "support/lists.h"
#include "support/worker_path.h"

namespace tw {
namespace {

/// The linker's inputs come after its standard streams.
constexpr int kFirstInput = 3;

std::string path_of(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// Its number is at least `lowest`.
Descriptor memory_file(std::string_view bytes, int lowest) {
  const Descriptor made(memfd_create("tilewright", MFD_CLOEXEC));
  Descriptor file(made.get() < 0 ? -1 : fcntl(made.get(), F_DUPFD_CLOEXEC, lowest));
  if (file.get() < 0 || !file.write_all(bytes)) {
    fail("cannot pass a file to the linker: {}", std::strerror(errno));
  }
  return file;
}

/// Runs `command` to its end. It finds `files` as its descriptors from 1 on.
void run(std::vector<std::string> command, const std::vector<Descriptor>& files) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  int next = STDOUT_FILENO;
  for (const Descriptor& file : files) {
    if (error == 0) error = posix_spawn_file_actions_adddup2(&actions, file.get(), next++);
  }
  if (error == 0) error = posix_spawn_file_actions_addclosefrom_np(&actions, next);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t pid = 0;
  if (error == 0) error = posix_spawn(&pid, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start the linker '{}': {}", command[0], std::strerror(error));
  while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

std::string link_files(const std::vector<std::string>& flags, std::vector<std::string> files) {
  std::vector<std::string> command = {find_worker().string(), "link", "-o", "-"};
  append(command, flags);
  const int above_all = kFirstInput + static_cast<int>(files.size());
  std::vector<Descriptor> descriptors;
  descriptors.push_back(memory_file("", above_all));
  descriptors.push_back(memory_file("", above_all));
  for (int number = kFirstInput; std::string& file : files) {
    descriptors.push_back(memory_file(std::exchange(file, {}), above_all));
    command.push_back(path_of(number++));
  }
  run(std::move(command), descriptors);
  descriptors.resize(2);

  // The exit status is lost in a process that ignores its children, so the log tells.
  const std::string log = read_file(path_of(descriptors[1].get()));
  if (!log.ends_with(kLinked)) fail("linking failed: {}", log.empty() ? "the linker died" : log);
  return read_file(path_of(descriptors[0].get()));
}

}  // namespace tw
