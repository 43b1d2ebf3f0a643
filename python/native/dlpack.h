// Tensors of other libraries, through DLPack or the buffer protocol.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <span>

#include "bindings.h"
#include "tilewright/program.h"

namespace tw::python {

/// What messages call a tensor that a call writes.
inline const char* written_as(const TensorInfo& info) { return info.inout ? "inout" : "out"; }

/// What they call its type.
std::string_view dtype_text(const TensorInfo& info);

struct TypedArray {
  nb::object array;  ///< A NumPy array, whose own dtype need only have the right size.
  DType dtype;
};

/// The type of that many bytes and of that kind, in NumPy's letters: 'b', 'i', 'u' or 'f'.
std::optional<DType> find_dtype(char kind, int bytes);

using Imported = nb::ndarray<nb::ro>;

/// Throws an `Error` for a type that kernels lack.
DType checked_dtype(nb::dlpack::dtype type, const TensorInfo& info);
nb::dlpack::dtype dlpack_dtype(DType type);

/// `object` may be a capsule. Throws an `Error` if it is no tensor, or cannot be written as asked.
Imported import_tensor(nb::handle object, const TensorInfo& info, bool writable);
/// An object that keeps the tensor alive.
nb::object keeper_of(const Imported& tensor);

/// A NumPy array of unsigned integers over memory that `owner` keeps. Strides count elements.
nb::object strided_array(void* data, DType dtype, std::span<const int64_t> shape,
                         const int64_t* strides, bool writable, nb::object owner);

/// A view of `object`'s memory that keeps it alive. Throws an `Error` if it is no tensor on the
/// host.
TypedArray import_dlpack(nb::handle object, const TensorInfo& info, bool writable);

}  // namespace tw::python
