// The tensors that candidates are checked on, in memory that the tuner and its worker both map.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "ir/func.h"
#include "support/descriptor.h"

namespace tw {

/// There are two sets of a kernel's parameters. Each tensor lies between guard pages, against the
/// one before it in the first set and against the one after it in the second.
enum class DataSet : uint8_t {
  ordinary,  ///< The user's values, or random ones. Candidates are also timed on these.
  exact,     ///< Small whole numbers.
};
constexpr std::array kDataSets = {DataSet::ordinary, DataSet::exact};

struct TensorSlot {
  int64_t bytes = 0;
  ParamRole role = ParamRole::input;
  TW_FIELDS(bytes, role)
};

class SharedTensors {
 public:
  /// Creates the memory. Throws an `Error` if there is not enough.
  explicit SharedTensors(std::vector<TensorSlot> slots);
  /// Maps what another process created. Only outputs and `inout` tensors can be written.
  SharedTensors(std::vector<TensorSlot> slots, Descriptor file);

  const std::vector<TensorSlot>& slots() const { return slots_; }
  int file() const { return file_.get(); }
  /// One for each slot.
  const std::vector<void*>& addresses(DataSet set) const {
    return addresses_[static_cast<size_t>(set)];
  }

  /// The same for tensors of so many bytes, which may leave a part of their slots unused.
  std::vector<void*> addresses(DataSet set, const std::vector<int64_t>& bytes) const;

 private:
  void map(bool inputs_writable);

  std::vector<TensorSlot> slots_;
  Descriptor file_;
  std::shared_ptr<void> mapping_;
  std::array<std::vector<void*>, kDataSets.size()> addresses_;
};

}  // namespace tw
