// One machine's part in a search that another machine drives.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// It builds and measures as a local search would, and touches no database. Its worker ends with
/// the thread that calls `serve`.
class NodeServer {
 public:
  /// `worker` is as in `TuneOptions`.
  explicit NodeServer(std::vector<std::string> worker);
  ~NodeServer();

  /// Answers a message that a `Cluster` brought. Whatever goes wrong is in the answer.
  std::string serve(std::string_view message);

 private:
  class Session;

  std::vector<std::string> worker_;
  std::unique_ptr<Session> session_;  ///< Of the latest search.
};

}  // namespace tw
