// How a tuner reaches the machines of a cluster.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tilewright/tensor.h"

namespace tw {

/// Carries messages to servers, and their answers back. A server is a `NodeServer` in a process
/// that has a machine's cores, or one of its GPUs, to itself. What the messages mean, whose work
/// counts and what is tried again are the tuner's business, so a cluster knows nothing of tuning.
///
/// One thread uses it, for any number of searches in turn.
class Cluster {
 public:
  struct Servers {
    std::vector<std::string> ready;   ///< Their names. None is ever used for another.
    int awaited = 0;                  ///< More that have been asked for, and may yet come.
    std::vector<std::string> absent;  ///< Why each of the other machines has none.
  };

  struct Answer {
    std::string server;
    bool lost = false;    ///< The server is gone. Another may take its place.
    std::string message;  ///< What it said, or else how it was lost.
  };

  Cluster() = default;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  virtual ~Cluster() = default;

  /// Asks for a server wherever there is room for one with such a device. It does not wait.
  virtual Servers servers(Device::Kind device) = 0;
  /// A server answers its messages one by one. It does not wait.
  virtual void send(const std::string& server, const std::string& message) = 0;
  /// Nothing if no answer comes within `seconds`.
  virtual std::optional<Answer> receive(double seconds) = 0;
  /// Ends the server. With a reason, its machine is not asked for another.
  virtual void dismiss(const std::string& server, const std::optional<std::string>& reason) = 0;
};

}  // namespace tw
