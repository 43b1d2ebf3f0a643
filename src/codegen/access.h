// Loads and stores of buffers: the cheapest instructions for each pattern of lanes and mask.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/builder.h"
#include "codegen/rows.h"

namespace tw::cpu {

/// A buffer's memory.
struct Storage {
  Address start;  ///< Booleans are held as `u8`.
  /// Its elements if it is in this function's frame, where no other thread can be at work; else 0.
  int64_t private_elements = 0;
};

/// The elements that the lanes of one access touch.
struct Access {
  int lanes = 1;
  SsaValue index;   ///< Of the first lane if there is a stride, else of every lane.
  SsaValue stride;  ///< Optional: a scalar.
  SsaValue mask;    ///< Optional.
  /// Optional: the lanes of `index`, as scalars that cost less than taking them from it.
  std::vector<SsaValue> each_lane;
  RowPlace in_row;
  int64_t fixed_elements = 0;  ///< Of the whole buffer, if they are fixed and fit an `i32`; else 0.
};

/// The vector of `base + lane * stride`.
SsaValue emit_ramp(SsaValue base, SsaValue stride, int lanes);

SsaValue emit_load(const Storage& storage, const Access& access);
void emit_store(const Storage& storage, const Access& access, SsaValue value, bool streaming);

}  // namespace tw::cpu
