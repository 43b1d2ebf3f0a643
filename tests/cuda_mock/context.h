// A device's state. Its work is put off until a call has to wait for it, and its memory cannot be
// touched from the host. So a missing wait or a stray pointer shows on every run.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "failure.h"

struct CUgraph_st {
  std::vector<std::function<void()>> work;
  std::vector<CUdeviceptr> allocations;
  bool is_invalid = false;
};

struct CUstream_st {
  CUctx_st* context = nullptr;
  CUgraph_st* capture = nullptr;  ///< It gets the work that is added.
  std::deque<std::function<void()>> work;
  size_t done = 0;

  size_t end() const { return done + work.size(); }
  void add(std::function<void()> more) {
    if (capture != nullptr) {
      capture->work.push_back(std::move(more));
    } else {
      work.push_back(std::move(more));
    }
  }
  /// Runs the work before that place.
  void run_until(size_t place);
};

struct CUctx_st {
  static constexpr size_t kMemoryBytes = size_t{16} << 30;

  CUctx_st() { streams.emplace_back().context = this; }

  /// The memory can be used only once `commit` has run.
  CUdeviceptr reserve(size_t bytes);
  void commit(CUdeviceptr address) { allocations.at(address).usable = true; }
  void free(CUdeviceptr address);
  /// Checks that the range is within one allocation.
  void check_range(CUdeviceptr address, size_t bytes) const;
  /// Runs `work` with the device's memory in reach, then checks that it kept within bounds.
  void access(const std::function<void()>& work);

  void finish();
  /// Throws the fault of a launch, which never goes away.
  void check_health() const;

  struct Allocation {
    size_t bytes;
    unsigned char* pages;
    size_t page_bytes;
    bool usable = false;
  };
  std::map<CUdeviceptr, Allocation> allocations;
  std::deque<CUstream_st> streams;  ///< The default one first.
  std::map<std::thread::id, CUstream_st*> threads_streams;
  std::optional<mock::Failure> fault;
  int capability = 0;
  bool retained = false;
};
