#include "tune/cluster/stations.h"

#include <random>
#include <thread>

#include "support/encoding.h"
#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Failure = StationReport::Failure;

/// How long a search waits while every machine is busy with other work, or starting.
constexpr double kLongestWait = 60;
/// How often it looks for new stations.
constexpr double kMusterSeconds = 0.1;
/// A station is silent if it takes this long, and for each schedule, so many times the opening.
constexpr double kPatienceSeconds = 60;
constexpr double kPatienceFactor = 20;
/// If so many die as they open a search, it is the kernel that kills them.
constexpr int kMostLostOpening = 3;

std::string no_station(const std::vector<std::string>& reasons, int awaited) {
  std::string text = "no node of the cluster can measure for this target";
  for (const std::string& reason : reasons) text += "\n  " + reason;
  if (awaited > 0) text += fmt::format("\n  {} stayed busy for {} s", awaited, kLongestWait);
  return text;
}

}  // namespace

void await_station(const TuneOptions& options) {
  const double deadline = now() + kLongestWait;
  while (!(options.cancelled && options.cancelled())) {
    const Cluster::Roster roster = options.cluster->stations(options.device.kind);
    if (!roster.ready.empty()) return;
    if (roster.awaited == 0 || now() > deadline)
      fail("{}", no_station(roster.absent, roster.awaited));
    std::this_thread::sleep_for(std::chrono::duration<double>(kMusterSeconds));
  }
}

Stations::Stations(const TuneOptions& options, StationOrder opening)
    : cluster_(*options.cluster),
      options_(options),
      opening_(std::move(opening)),
      last_manned_(now()) {
  // Answers to an earlier search may still be on their way.
  opening_.serial = uint64_t{std::random_device()()} << 32;
}

void Stations::muster() {
  if (now() < next_muster_) return;
  next_muster_ = now() + kMusterSeconds;
  roster_ = cluster_.stations(options_.device.kind);
  for (const std::string& name : roster_.ready) {
    if (lost_opening_ < kMostLostOpening && members_.try_emplace(name).second) post(name, opening_);
  }
  if (any_of(members_, [](const auto& member) { return member.second.failure.empty(); })) {
    last_manned_ = now();
  }
}

std::optional<std::string> Stations::why_deserted() const {
  if (next_muster_ == 0) return {};
  std::vector<std::string> reasons = roster_.absent;
  for (const auto& [name, member] : members_) {
    if (member.failure.empty()) return {};
    add_once(reasons, fmt::format("{}: {}", name, member.failure));
  }
  const bool may_come = roster_.awaited > 0 && lost_opening_ < kMostLostOpening;
  if (may_come && now() < last_manned_ + kLongestWait) return {};
  return no_station(reasons, may_come ? roster_.awaited : 0);
}

uint64_t Stations::post(const std::string& name, StationOrder& order) {
  order.serial = ++opening_.serial;
  Member& member = members_.at(name);
  member.serial = order.serial;
  member.sent_at = now();
  member.parcels = order.rivals.size() + order.batch.size();
  cluster_.send(name, encode(order));
  return order.serial;
}

uint64_t Stations::send(StationOrder order) {
  TW_CHECK(has_idle());
  const std::string name = idle_.back();
  idle_.pop_back();
  return post(name, order);
}

std::optional<Stations::Outcome> Stations::receive(double seconds) {
  const auto answer = cluster_.receive(seconds);
  const std::optional<Outcome> outcome = answer ? take(*answer) : expel_overdue();
  muster();
  return outcome;
}

std::optional<Stations::Outcome> Stations::take(const Cluster::Answer& answer) {
  const std::string& name = answer.station;
  const auto found = members_.find(name);
  if (found == members_.end() || !found->second.failure.empty()) return {};
  Member& member = found->second;
  if (answer.lost) {
    lost_opening_ += member.is_open ? 0 : 1;
    return expel(name, "it was lost: " + answer.message);
  }
  if (decode<int32_t>(answer.message) != kStationProtocolVersion) {
    turn_away(name, "it has another release of Tilewright");
    return {};
  }
  auto report = decode<StationReport>(answer.message);
  if (report.serial != member.serial) return {};
  if (report.failure == Failure::not_tunable) throw NotTunable(report.error);
  if (report.failure == Failure::other) return expel(name, report.error);
  member.serial.reset();
  if (!member.is_open) {
    admit(name, std::move(report));
    return {};
  }
  idle_.push_back(name);
  return Outcome{report.serial, std::move(report)};
}

void Stations::admit(const std::string& name, StationReport report) {
  Member& member = members_.at(name);
  if (report.failure == Failure::unsuitable) {
    turn_away(name, report.error);
  } else if (opened_ && report.hardware != opened_->hardware) {
    turn_away(name, fmt::format("it is a {}, and the search began on a {}", report.hardware,
                                opened_->hardware));
  } else {
    member.is_open = true;
    opening_seconds_ = std::max(opening_seconds_, now() - member.sent_at);
    idle_.insert(idle_.begin(), name);
    if (!opened_) opened_ = std::move(report);
  }
}

std::optional<Stations::Outcome> Stations::expel(const std::string& name, const std::string& why) {
  Member& member = members_.at(name);
  member.failure = why;
  std::erase(idle_, name);
  // The cluster may already have asked for another in its place.
  next_muster_ = now();
  if (options_.warn) options_.warn(fmt::format("tuning goes on without {}: {}", name, why));
  if (!member.is_open || !member.serial) return {};
  return Outcome{*member.serial};
}

void Stations::turn_away(const std::string& name, const std::string& why) {
  cluster_.dismiss(name, why);
  expel(name, why);
}

std::optional<Stations::Outcome> Stations::expel_overdue() {
  // Until one has opened the search, nothing tells how long its work should take.
  if (!opened_) return {};
  for (const auto& [name, member] : members_) {
    const double patience =
        kPatienceSeconds + kPatienceFactor * opening_seconds_ * static_cast<double>(member.parcels);
    if (!member.failure.empty() || !member.serial || now() < member.sent_at + patience) continue;
    cluster_.dismiss(name, std::nullopt);
    return expel(name, fmt::format("it gave no answer in {:.0f} s", patience));
  }
  return {};
}

}  // namespace tw
