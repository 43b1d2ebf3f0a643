// What the driver's functions share. Those that find a rule broken throw a `Failure`.
#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "context.h"

namespace mock {

struct Driver {
  std::mutex mutex;
  std::deque<CUctx_st> devices;  ///< Empty until it is initialised.
  long copied_bytes = 0;
  long compiled_ptx = 0;
  long launches = 0;  ///< Calls that start a kernel, change one in a graph, or start a graph.
};

Driver& driver();

/// The number in that variable of the environment.
int setting(const char* name, int usual);

/// Runs `body` under the driver's lock, and gives its failure as a result.
CUresult call(const std::function<void()>& body);

CUctx_st& device_at(CUdevice device);
CUctx_st& current();
int attribute_of(CUdevice_attribute attribute, const CUctx_st& device);

CUstream_st& new_stream();
CUstream_st& stream_of(CUstream handle);
/// Ends each capture that is under way with an error, or only that of `stream`.
void forbid_in_capture(const char* reason, const CUstream_st* stream = nullptr);
/// For what the manual calls potentially unsafe.
void require_relaxed_mode();

}  // namespace mock
