// What a tuner and the servers of a cluster say to each other. Each `NodeRequest` gets a
// `NodeReply`.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "search/recipe.h"
#include "store/records.h"
#include "tune/measurer.h"

namespace tw {

/// A tuner and its servers are installed apart, so they may come from different releases.
constexpr int32_t kNodeProtocolVersion = 6;

/// All that a server needs to make the task again.
struct EncodedTask {
  struct Sample {
    std::string name;
    DType dtype = DType::f32;
    std::vector<int64_t> shape;
    std::string bytes;
    TW_FIELDS(name, dtype, shape, bytes)
  };

  RecordKey key;
  Target target;
  bool is_named = false;
  std::vector<Sample> tensors;
  int32_t device_index = 0;
  std::optional<SharedPacking> packing;
  TW_FIELDS(key, target, is_named, tensors, device_index, packing)
};

/// A `Submission` on its way.
struct EncodedSubmission {
  CandidateId id = kDefaultId;
  std::string trace;  ///< As JSON.
  bool eligible = true;
  bool seeded = false;
  std::optional<PointRecipe> recipe;  ///< In place of the trace, if the server is to run the rules.
  TW_FIELDS(id, trace, eligible, seeded, recipe)
};

/// What a submission's recipe gave.
struct EncodedDerivation {
  CandidateId id = kDefaultId;
  Derivation derivation;
  std::string trace;  ///< As JSON. Empty if it was not measured, being refused or no news.
  TW_FIELDS(id, derivation, trace)
};

struct NodeRequest {
  enum class Kind : uint8_t { open, measure, run_off, check_across_range };

  int32_t version = kNodeProtocolVersion;
  uint64_t serial = 0;  ///< The reply repeats it, so that one that comes too late is known.
  Kind kind = Kind::measure;
  std::optional<EncodedTask> task;  ///< For `open`.
  /// Those that the server must have run, if need be before the batch. The default comes first,
  /// and the last is the one that leads in the whole cluster.
  std::vector<EncodedSubmission> rivals;
  std::vector<EncodedSubmission> batch;  ///< For `measure`.
  double seconds = 0;                    ///< For `measure` and `run_off`, as a measurer takes them.
  std::set<uint64_t> functions;          ///< A recipe that gives one of these is not measured.
  TW_FIELDS(version, serial, kind, task, rivals, batch, seconds, functions)
};

struct NodeReply {
  enum class Failure : uint8_t {
    none,
    unsuitable,   ///< The machine will not do for this target, or for this release.
    not_tunable,  ///< No machine would do.
    other,
  };

  int32_t version = kNodeProtocolVersion;
  uint64_t serial = 0;
  Failure failure = Failure::none;
  std::string error;

  // After `open`.
  std::string hardware;  ///< The same for machines whose times can be compared.
  int32_t builders = 1;
  FirstRun first_run;

  std::vector<EncodedDerivation> derivations;
  // Times are by the server's own clock.
  std::vector<Measurement> measurements;
  std::optional<Leader> leader;
  std::optional<double> leader_seconds;  ///< Of the last of the request's rivals.
  double seconds_per_candidate = 0;
  double run_off_seconds = 0;
  TW_FIELDS(version, serial, failure, error, hardware, builders, first_run, derivations,
            measurements, leader, leader_seconds, seconds_per_candidate, run_off_seconds)
};

}  // namespace tw
