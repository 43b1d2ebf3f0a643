// Python's numbers as tensors of rank 0.
#pragma once

#include "bindings.h"
#include "tilewright/program.h"

namespace tw::python {

/// A `bool`, an `int` or a `float`.
inline bool is_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr());
}

/// Writes `number` as one element of `info`'s type. Throws an `Error` if it does not fit.
void store_number(nb::handle number, const TensorInfo& info, void* element);

}  // namespace tw::python
