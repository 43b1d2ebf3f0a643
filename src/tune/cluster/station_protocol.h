// What a tuner and the stations of a cluster say to each other. Each `StationOrder` gets a
// `StationReport`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "store/records.h"
#include "tune/lab.h"

namespace tw {

/// A tuner and its stations are installed apart, so they may come from different releases.
constexpr int32_t kStationProtocolVersion = 1;

/// All that a station needs to make a search's plain schedule and its options again.
struct Assignment {
  struct Sample {
    std::string name;
    DType dtype = DType::f32;
    std::vector<int64_t> shape;
    std::string bytes;
    TW_FIELDS(name, dtype, shape, bytes)
  };

  struct Point {
    std::vector<int64_t> sizes;
    bool timed = false;
    TW_FIELDS(sizes, timed)
  };

  RecordKey key;
  std::string target;            ///< As `encode_target` gives it.
  std::vector<int64_t> typical;  ///< Of each open size.
  std::vector<Point> probes;
  std::vector<Sample> tensors;
  int32_t device_index = 0;
  TW_FIELDS(key, target, typical, probes, tensors, device_index)
};

std::string encode_target(const Target& target);
Target decode_target(std::string_view bytes);

/// A `Submission` on its way.
struct Parcel {
  Ticket ticket = kDefaultTicket;
  std::string trace;  ///< As JSON.
  bool eligible = true;
  bool seeded = false;
  TW_FIELDS(ticket, trace, eligible, seeded)
};

struct StationOrder {
  enum class Kind : uint8_t { open, measure, run_off, check_across_range };

  int32_t version = kStationProtocolVersion;
  uint64_t serial = 0;  ///< The report repeats it, so that one that comes too late is known.
  Kind kind = Kind::measure;
  std::optional<Assignment> assignment;  ///< For `open`.
  /// Those that the station must have run, if need be before the batch. The default comes first,
  /// and the last is the one that leads in the whole cluster.
  std::vector<Parcel> rivals;
  std::vector<Parcel> batch;  ///< For `measure`.
  double seconds = 0;         ///< For `measure` and `run_off`, as a lab takes them.
  TW_FIELDS(version, serial, kind, assignment, rivals, batch, seconds)
};

struct StationReport {
  enum class Failure : uint8_t {
    none,
    unsuitable,   ///< The machine will not do for this target, or for this release.
    not_tunable,  ///< No machine would do.
    other,
  };

  int32_t version = kStationProtocolVersion;
  uint64_t serial = 0;
  Failure failure = Failure::none;
  std::string error;

  // After `open`.
  std::string hardware;  ///< The same for machines whose times can be compared.
  int32_t builders = 1;
  Opening opening;

  // Times are by the station's own clock.
  std::vector<Verdict> verdicts;
  std::optional<Standing> standing;
  std::optional<double> leader_seconds;  ///< Of the last of the order's rivals.
  double seconds_per_candidate = 0;
  double run_off_seconds = 0;
  TW_FIELDS(version, serial, failure, error, hardware, builders, opening, verdicts, standing,
            leader_seconds, seconds_per_candidate, run_off_seconds)
};

}  // namespace tw
