#include "export/link_process.h"

#include <cerrno>
#include <cstring>

#include "codegen/lld.h"
#include "runtime/core/os.h"
#include "runtime/process.h"
#include "support/descriptor.h"
#include "support/error.h"
#include "support/files.h"
#include "support/lists.h"

namespace tw {
namespace {

Descriptor memory_file(std::string_view bytes) {
  Descriptor file(tw_os_memory_file("tilewright"));
  if (file.get() < 0 || !file.write_all(bytes)) {
    fail("cannot pass a file to the linker: {}", std::strerror(errno));
  }
  return file;
}

}  // namespace

std::string link_files(const std::vector<std::string>& flags, std::vector<std::string> files) {
  std::vector<std::string> command = {find_worker().string(), "link", "-o", "-"};
  append(command, flags);
  // Its output and its log, and then its inputs.
  std::vector<Descriptor> descriptors;
  descriptors.push_back(memory_file(""));
  descriptors.push_back(memory_file(""));
  for (int number = STDERR_FILENO; std::string& file : files) {
    descriptors.push_back(memory_file(std::exchange(file, {})));
    command.push_back(path_of_descriptor(++number));
  }
  const auto numbers = mapped(descriptors, [](const Descriptor& file) { return file.get(); });
  wait_for_process(start_process("the linker", std::move(command), STDOUT_FILENO, numbers,
                                 /*has_own_group=*/false));
  descriptors.resize(2);

  // The exit status is lost in a process that ignores its children, so the log tells.
  const std::string log = read_file(path_of_descriptor(descriptors[1].get()));
  if (!log.ends_with(kLinked)) fail("linking failed: {}", log.empty() ? "the linker died" : log);
  return read_file(path_of_descriptor(descriptors[0].get()));
}

}  // namespace tw
