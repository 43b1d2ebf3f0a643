#include "tune/cluster/node_pool.h"

#include <random>
#include <thread>

#include "support/encoding.h"
#include "support/lists.h"
#include "tune/timing.h"

namespace tw {
namespace {

using Failure = NodeReply::Failure;

/// How long a search waits while every machine is busy with other work, or starting.
constexpr double kLongestWait = 60;
/// How often it looks for servers while it expects some, and otherwise.
constexpr double kDiscoverySeconds = 0.1;
constexpr double kRareDiscoverySeconds = 2;
/// A server is silent if it takes this long, and for each schedule, so many times the opening.
constexpr double kPatienceSeconds = 60;
constexpr double kPatienceFactor = 20;
/// If so many die as they open a search, it is the kernel that kills them.
constexpr int kMostLostOpening = 3;

std::string no_server(const std::vector<std::string>& reasons, int awaited) {
  std::string text = "no node of the cluster can measure for this target";
  for (const std::string& reason : reasons) text += "\n  " + reason;
  if (awaited > 0) text += fmt::format("\n  {} stayed busy for {} s", awaited, kLongestWait);
  return text;
}

}  // namespace

void await_server(const TuneOptions& options) {
  const double deadline = now() + kLongestWait;
  while (!(options.cancelled && options.cancelled())) {
    const Cluster::Servers servers = options.cluster->servers(options.device.kind);
    if (!servers.ready.empty()) return;
    if (servers.awaited == 0 || now() > deadline)
      fail("{}", no_server(servers.absent, servers.awaited));
    std::this_thread::sleep_for(std::chrono::duration<double>(kDiscoverySeconds));
  }
}

NodePool::NodePool(const TuneOptions& options, NodeRequest opening)
    : cluster_(*options.cluster),
      options_(options),
      opening_(std::move(opening)),
      last_served_(now()) {
  // Answers to an earlier search may still be on their way.
  opening_.serial = uint64_t{std::random_device()()} << 32;
}

void NodePool::discover() {
  if (now() < next_discovery_) return;
  servers_ = cluster_.servers(options_.device.kind);
  next_discovery_ = now() + (servers_.awaited > 0 ? kDiscoverySeconds : kRareDiscoverySeconds);
  for (const std::string& name : servers_.ready) {
    if (lost_opening_ < kMostLostOpening && members_.try_emplace(name).second) post(name, opening_);
  }
  if (any_of(members_, [](const auto& member) { return member.second.failure.empty(); })) {
    last_served_ = now();
  }
}

std::optional<std::string> NodePool::why_empty() const {
  if (next_discovery_ == 0) return {};
  std::vector<std::string> reasons = servers_.absent;
  for (const auto& [name, member] : members_) {
    if (member.failure.empty()) return {};
    add_once(reasons, fmt::format("{}: {}", name, member.failure));
  }
  const bool may_come = servers_.awaited > 0 && lost_opening_ < kMostLostOpening;
  if (may_come && now() < last_served_ + kLongestWait) return {};
  return no_server(reasons, may_come ? servers_.awaited : 0);
}

uint64_t NodePool::post(const std::string& name, NodeRequest& request) {
  request.serial = ++opening_.serial;
  Member& member = members_.at(name);
  member.serial = request.serial;
  member.sent_at = now();
  member.submissions = request.rivals.size() + request.batch.size();
  cluster_.send(name, encode(request));
  return request.serial;
}

uint64_t NodePool::send(NodeRequest request) {
  TW_CHECK(has_idle());
  const std::string name = idle_.back();
  idle_.pop_back();
  return post(name, request);
}

std::optional<NodePool::Outcome> NodePool::receive(double seconds) {
  const auto answer = cluster_.receive(seconds);
  const std::optional<Outcome> outcome = answer ? take(*answer) : drop_overdue();
  discover();
  return outcome;
}

std::optional<NodePool::Outcome> NodePool::take(const Cluster::Answer& answer) {
  const std::string& name = answer.server;
  const auto found = members_.find(name);
  if (found == members_.end() || !found->second.failure.empty()) return {};
  Member& member = found->second;
  if (answer.lost) {
    lost_opening_ += member.is_open ? 0 : 1;
    return drop(name, "it was lost: " + answer.message);
  }
  if (decode<int32_t>(answer.message) != kNodeProtocolVersion) {
    refuse(name, "it has another release of Tilewright");
    return {};
  }
  auto reply = decode<NodeReply>(answer.message);
  if (reply.serial != member.serial) return {};
  if (reply.failure == Failure::not_tunable) throw NotTunable(reply.error);
  if (reply.failure == Failure::other) return drop(name, reply.error);
  member.serial.reset();
  if (!member.is_open) {
    admit(name, std::move(reply));
    return {};
  }
  idle_.push_back(name);
  return Outcome{reply.serial, std::move(reply)};
}

void NodePool::admit(const std::string& name, NodeReply reply) {
  Member& member = members_.at(name);
  if (reply.failure == Failure::unsuitable) {
    refuse(name, reply.error);
  } else if (opened_ && reply.hardware != opened_->hardware) {
    refuse(name, fmt::format("it is a {}, and the search began on a {}", reply.hardware,
                             opened_->hardware));
  } else {
    member.is_open = true;
    opening_seconds_ = std::max(opening_seconds_, now() - member.sent_at);
    idle_.insert(idle_.begin(), name);
    if (!opened_) opened_ = std::move(reply);
  }
}

std::optional<NodePool::Outcome> NodePool::drop(const std::string& name, const std::string& why) {
  Member& member = members_.at(name);
  member.failure = why;
  std::erase(idle_, name);
  // The cluster may already have asked for another in its place.
  next_discovery_ = now();
  if (options_.warn) options_.warn(fmt::format("tuning goes on without {}: {}", name, why));
  if (!member.is_open || !member.serial) return {};
  return Outcome{*member.serial};
}

void NodePool::refuse(const std::string& name, const std::string& why) {
  cluster_.dismiss(name, why);
  drop(name, why);
}

std::optional<NodePool::Outcome> NodePool::drop_overdue() {
  // Until one has opened the search, nothing tells how long its work should take.
  if (!opened_) return {};
  for (const auto& [name, member] : members_) {
    const double patience = kPatienceSeconds + kPatienceFactor * opening_seconds_ *
                                                   static_cast<double>(member.submissions);
    if (!member.failure.empty() || !member.serial || now() < member.sent_at + patience) continue;
    cluster_.dismiss(name, std::nullopt);
    return drop(name, fmt::format("it gave no answer in {:.0f} s", patience));
  }
  return {};
}

}  // namespace tw
