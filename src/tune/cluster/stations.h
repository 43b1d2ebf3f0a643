// The stations of a cluster that work on one search.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tune/cluster/cluster.h"
#include "tune/cluster/station_protocol.h"

namespace tw {

/// Waits until `options.cluster` has a station, or the user cancels. Throws an `Error` that says
/// why if none will come.
void await_station(const TuneOptions& options);

/// It opens the search on each station as that appears, turns away those with other hardware, and
/// gives up on those that die or fall silent. Each has at most one order at a time.
class Stations {
 public:
  /// How an order ended.
  struct Outcome {
    uint64_t serial = 0;
    std::optional<StationReport> report;  ///< Nothing if its station was lost.
  };

  /// `opening` goes to each station first. `options` must outlive this.
  Stations(const TuneOptions& options, StationOrder opening);

  /// From the first station that opened the search.
  const std::optional<StationReport>& opened() const { return opened_; }
  bool has_idle() const { return !idle_.empty(); }
  /// Why there is none, if none is left and none is to be expected.
  std::optional<std::string> why_deserted() const;

  /// Gives the order to the idle station that answered last, and returns its serial.
  uint64_t send(StationOrder order);
  /// Waits for at most about `seconds`. Throws `NotTunable` if a station does.
  std::optional<Outcome> receive(double seconds);

 private:
  struct Member {
    bool is_open = false;
    std::optional<uint64_t> serial;  ///< Of the order that it is working on.
    double sent_at = 0;
    size_t parcels = 0;
    std::string failure;  ///< If it is out of this search.
  };

  void muster();
  uint64_t post(const std::string& name, StationOrder& order);
  std::optional<Outcome> take(const Cluster::Answer& answer);
  void admit(const std::string& name, StationReport report);
  std::optional<Outcome> expel(const std::string& name, const std::string& why);
  void turn_away(const std::string& name, const std::string& why);
  std::optional<Outcome> expel_overdue();

  Cluster& cluster_;
  const TuneOptions& options_;
  StationOrder opening_;
  std::optional<StationReport> opened_;
  double opening_seconds_ = 0;
  std::map<std::string, Member> members_;
  std::vector<std::string> idle_;
  Cluster::Roster roster_;
  double next_muster_ = 0;
  double last_manned_ = 0;  ///< When a station was last known to be in the search.
  int lost_opening_ = 0;    ///< How many died before they had opened it.
};

}  // namespace tw
