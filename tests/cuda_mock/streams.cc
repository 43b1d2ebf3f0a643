// The driver's streams and events, and the capture of graphs.
#include <algorithm>
#include <chrono>
#include <utility>

#include "driver.h"

using namespace mock;
using Clock = std::chrono::steady_clock;

struct CUevent_st {
  CUcontext context;
  bool timed;
  CUstream stream = nullptr;
  size_t place = 0;
  std::shared_ptr<std::optional<Clock::time_point>> reached;
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call([&] {
    require(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED, "no mock stream blocks");
    *stream = &new_stream();
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call([&] {
    CUstream_st& stream = stream_of(handle);
    forbid_in_capture("a stream that is being captured is waited for", &stream);
    require_relaxed_mode();
    stream.run_until(stream.end());
    current().check_health();
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return call([&] {
    require(flags == 0 && event->stream != nullptr, CUDA_ERROR_INVALID_VALUE,
            "nothing to wait for");
    forbid_in_capture("a graph waits for work outside it", &stream_of(stream));
    stream_of(stream).add(
        [other = event->stream, place = event->place] { other->run_until(place); });
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call([&] { *event = new CUevent_st{&current(), (flags & CU_EVENT_DISABLE_TIMING) == 0}; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call([&] {
    require(event->context == &current(), CUDA_ERROR_INVALID_HANDLE, "another context's event");
    forbid_in_capture("the mock captures no events", &stream_of(stream));
    event->stream = &stream_of(stream);
    event->reached = std::make_shared<std::optional<Clock::time_point>>();
    event->stream->work.emplace_back([reached = event->reached] { *reached = Clock::now(); });
    event->place = event->stream->end();
  });
}

CUresult cuEventQuery(CUevent event) {
  return call([&] {
    require_relaxed_mode();
    require(event->reached->has_value(), CUDA_ERROR_NOT_READY, "an event has not been reached");
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call([&] {
    require_relaxed_mode();
    event->stream->run_until(event->place);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call([&] {
    require(stream != nullptr || std::ranges::none_of(current().streams, &CUstream_st::capture),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream waits for one that is captured");
    const bool is_capturing = stream_of(stream).capture != nullptr;
    *status = is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call([&] {
    require(mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_NOT_SUPPORTED, "another mode");
    stream_of(stream).capture = new CUgraph_st();
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call([&] {
    *graph = std::exchange(stream_of(stream).capture, nullptr);
    require(!(*graph)->is_invalid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed");
  });
}

// Drivers export the first version beside the one that the header now names.
#undef cuEventElapsedTime
extern "C" [[gnu::visibility("default")]] CUresult cuEventElapsedTime(float* milliseconds,
                                                                      CUevent start, CUevent end) {
  return call([&] {
    for (CUevent event : {start, end}) {
      require(event->timed && event->reached, CUDA_ERROR_INVALID_HANDLE, "an event has no time");
      require(event->reached->has_value(), CUDA_ERROR_NOT_READY, "an event has not been reached");
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(**end->reached - **start->reached).count();
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { delete event; });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
