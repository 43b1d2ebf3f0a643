// Tensors of other libraries, through DLPack or the buffer protocol.
#pragma once

#include <optional>

#include "bindings.h"
#include "tilewright/program.h"

namespace tw::python {

struct TypedArray {
  nb::object array;  ///< A NumPy array, whose own dtype need only have the right size.
  DType dtype;
};

/// The type of that many bytes and of that kind, in NumPy's letters: 'b', 'i', 'u' or 'f'.
std::optional<DType> find_dtype(char kind, int bytes);

/// A view of `object`'s memory that keeps it alive. Throws an `Error` if it is no tensor on the
/// CPU.
TypedArray import_dlpack(nb::handle object, const TensorInfo& info, bool writable);

}  // namespace tw::python
