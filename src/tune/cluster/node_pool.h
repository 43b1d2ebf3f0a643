// The servers of a cluster that work on one search.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tune/cluster/cluster.h"
#include "tune/cluster/node_protocol.h"
#include "tune/options.h"

namespace tw {

/// Waits until `options.cluster` has a server, or the user cancels. Throws an `Error` that says
/// why if none will come.
void await_server(const TuneOptions& options);

/// It opens the search on each server as that appears, turns away those with other hardware, and
/// gives up on those that die or fall silent. Each has at most one request at a time.
class NodePool {
 public:
  /// How a request ended.
  struct Outcome {
    uint64_t serial = 0;
    std::optional<NodeReply> reply;  ///< Nothing if its server was lost.
  };

  /// `opening` goes to each server first. `options` must outlive this.
  NodePool(const TuneOptions& options, NodeRequest opening);

  /// From the first server that opened the search.
  const std::optional<NodeReply>& opened() const { return opened_; }
  bool has_idle() const { return !idle_.empty(); }
  /// Why there is none, if none is left and none is to be expected.
  std::optional<std::string> why_empty() const;

  /// Gives the request to the idle server that answered last, and returns its serial.
  uint64_t send(NodeRequest request);
  /// Waits for at most about `seconds`. Throws `NotTunable` if a server does.
  std::optional<Outcome> receive(double seconds);

 private:
  struct Member {
    bool is_open = false;
    std::optional<uint64_t> serial;  ///< Of the request that it is working on.
    double sent_at = 0;
    size_t submissions = 0;
    std::string failure;  ///< If it is out of this search.
  };

  void discover();
  uint64_t post(const std::string& name, NodeRequest& request);
  std::optional<Outcome> take(const Cluster::Answer& answer);
  void admit(const std::string& name, NodeReply reply);
  std::optional<Outcome> drop(const std::string& name, const std::string& why);
  void refuse(const std::string& name, const std::string& why);
  std::optional<Outcome> drop_overdue();

  Cluster& cluster_;
  const TuneOptions& options_;
  NodeRequest opening_;
  std::optional<NodeReply> opened_;
  double opening_seconds_ = 0;
  std::map<std::string, Member> members_;
  std::vector<std::string> idle_;
  Cluster::Servers servers_;
  double next_discovery_ = 0;
  double last_served_ = 0;  ///< When a server was last known to be in the search.
  int lost_opening_ = 0;    ///< How many died before they had opened it.
};

}  // namespace tw
