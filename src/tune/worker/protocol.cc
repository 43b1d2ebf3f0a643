#include "tune/worker/protocol.h"

#include <sys/socket.h>

#include <cerrno>

namespace tw {
namespace {

constexpr uint64_t kLargestMessage = uint64_t{1} << 30;

bool receive_exactly(int socket, char* data, size_t size) {
  while (size > 0) {
    const ssize_t count = recv(socket, data, size, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    data += count;
    size -= count;
  }
  return true;
}

}  // namespace

bool send_message(int socket, std::string_view message) {
  const std::string framed = encode(uint64_t{message.size()}).append(message);
  for (std::string_view rest = framed; !rest.empty();) {
    const ssize_t count = send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    rest.remove_prefix(count);
  }
  return true;
}

std::optional<std::string> receive_message(int socket) {
  uint64_t size = 0;
  if (!receive_exactly(socket, reinterpret_cast<char*>(&size), sizeof size) ||
      size > kLargestMessage)
    return {};
  std::string message(size, '\0');
  if (!receive_exactly(socket, message.data(), size)) return {};
  return message;
}

}  // namespace tw
