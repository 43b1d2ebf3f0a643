// What a tuner and its worker say to each other. Each message gets a `WorkerReply`.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/object.h"
#include "support/encoding.h"
#include "tilewright/tensor.h"
#include "tune/worker/shared_tensors.h"

namespace tw {

/// The worker is a program of its own, so it may come from another release.
constexpr int32_t kProtocolVersion = 3;

/// Where the worker finds its socket and the shared tensors.
constexpr int kWorkerSocket = 3;
constexpr int kWorkerTensors = 4;

/// The first message.
struct Handshake {
  int32_t version = kProtocolVersion;
  int32_t threads = 1;
  Device::Kind device_kind = Device::Kind::host;
  int32_t device_index = 0;
  std::vector<TensorSlot> slots;
  TW_FIELDS(version, threads, device_kind, device_index, slots)
};

struct TimingPlan {
  double seconds = 0;         ///< To spend on it, after a first run.
  double hopeless = 0;        ///< A first run that takes longer than this is the only one.
  std::vector<int64_t> keep;  ///< The other candidates that should stay loaded.
  TW_FIELDS(seconds, hopeless, keep)
};

struct WorkerRequest {
  enum class Kind : uint8_t { time, run_guarded };

  Kind kind = Kind::time;
  ObjectCode code;
  int64_t id = 0;                   ///< For `time`: names the code while it stays loaded.
  TimingPlan plan;                  ///< For `time`.
  DataSet set = DataSet::ordinary;  ///< For `run_guarded`.
  /// The open sizes of each call: one for `run_guarded`, and any number for `time`.
  std::vector<std::vector<int64_t>> sizes = {{}};
  std::vector<int64_t> bytes;  ///< For `run_guarded`: of each tensor, at those sizes.
  TW_FIELDS(kind, code, id, plan, set, sizes, bytes)
};

struct WorkerReply {
  std::string error;  ///< Empty if all went well.
  double seconds = 0;
  bool crashed = false;  ///< The work broke the worker's device, or memory that was not its own.
  TW_FIELDS(error, seconds, crashed)
};

/// Returns false if the other side has gone. It never raises SIGPIPE.
bool send_message(int socket, std::string_view message);
/// Waits for a whole message. Returns nothing if the other side has gone, or sent no message.
std::optional<std::string> receive_message(int socket);

}  // namespace tw
