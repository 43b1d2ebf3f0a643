#include "support/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <new>
#include <system_error>

#include "support/descriptor.h"
#include "support/error.h"

namespace tw {
namespace {

/// Without the last flag, opening a pipe would wait for a writer.
Descriptor open_to_read(const std::filesystem::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

std::string cause(int error = errno) { return std::generic_category().message(error); }

}  // namespace

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), stamp_(stamp_of(open_to_read(path_).get())) {}

void InputFile::cannot_read(const std::string& reason) const {
  fail("cannot read '{}': {}", path_.string(), reason);
}

InputFile::Stamp InputFile::stamp_of(int descriptor) const {
  struct stat status = {};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) cannot_read(cause());
  if (S_ISDIR(status.st_mode)) cannot_read("it is a folder");
  if (!S_ISREG(status.st_mode)) cannot_read("it is not a regular file");
  return {status.st_size, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void InputFile::read(uint64_t offset, std::span<std::byte> into) const {
  const Descriptor file = open_to_read(path_);
  if (file.get() < 0) cannot_read(cause());
  while (!into.empty()) {
    const ssize_t count = pread(file.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) cannot_read(cause());
    if (count < 0) continue;
    into = into.subspan(count);
    offset += count;
  }
  if (!into.empty() || stamp_of(file.get()) != stamp_) cannot_read("it changed while it was read");
}

std::string InputFile::read_all() const try {
  std::string bytes(size(), '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
} catch (const std::bad_alloc&) {
  cannot_read(cause(ENOMEM));
}

}  // namespace tw
