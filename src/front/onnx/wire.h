// The wire format of protocol buffers, read with no schema and no copy.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/error.h"

namespace tw::onnx {

/// The contents of a field: a string, or an encoded message.
using Bytes = std::string_view;

enum class Wire : uint8_t { varint = 0, fixed64 = 1, length_delimited = 2, fixed32 = 5 };

struct WireField {
  uint32_t number;
  Wire wire;
  Bytes contents;  ///< Of a number, as it is encoded.
};

[[noreturn]] inline void fail_as_malformed() {
  fail("this is not an ONNX model, or it is damaged: it is not a protocol buffer");
}

/// Each of these removes what it gives from the start of `rest`.
inline Bytes take_bytes(Bytes& rest, uint64_t count) {
  if (count > rest.size())
    fail("this is not an ONNX model, or it is truncated: a field runs past the end");
  const Bytes taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

inline uint64_t take_varint(Bytes& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_as_malformed();
}

inline WireField take_field(Bytes& rest) {
  const uint64_t key = take_varint(rest);
  if (key < 8 || key > UINT32_MAX) fail_as_malformed();
  const auto number = static_cast<uint32_t>(key >> 3);
  const Bytes start = rest;
  switch (const auto wire = static_cast<Wire>(key & 7)) {
    case Wire::varint:
      take_varint(rest);
      return {number, wire, start.substr(0, start.size() - rest.size())};
    case Wire::fixed64: return {number, wire, take_bytes(rest, 8)};
    case Wire::length_delimited: return {number, wire, take_bytes(rest, take_varint(rest))};
    case Wire::fixed32: return {number, wire, take_bytes(rest, 4)};
  }
  fail_as_malformed();
}

}  // namespace tw::onnx
