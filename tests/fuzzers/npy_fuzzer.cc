// Any bytes are either refused with an `Error`, or give a tensor that survives a round trip.
#include <algorithm>

#include "runtime/npy.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::Tensor tensor;
  try {
    tensor = tw::parse_npy({reinterpret_cast<const char*>(data), size}, "input");
  } catch (const tw::Error&) {
    return 0;
  }
  const tw::Tensor again = tw::parse_npy(tw::encode_npy(tensor.view()), "again");
  TW_CHECK(again.dtype() == tensor.dtype() && again.shape() == tensor.shape());
  TW_CHECK(std::ranges::equal(again.elements<uint8_t>(), tensor.elements<uint8_t>()));
  return 0;
}
