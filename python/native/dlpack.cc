#include "dlpack.h"

#include <nanobind/ndarray.h>

#include <vector>

#include "numpy_api.h"
#include "support/dtype.h"
#include "support/error.h"

namespace tw::python {
namespace {

using Imported = nb::ndarray<nb::ro>;

std::optional<DType> dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  if (type.lanes != 1 || type.bits % 8 != 0) return std::nullopt;
  const int bytes = type.bits / 8;
  switch (static_cast<Code>(type.code)) {
    case Code::Bool: return find_dtype('b', bytes);
    case Code::Int: return find_dtype('i', bytes);
    case Code::UInt: return find_dtype('u', bytes);
    case Code::Float: return find_dtype('f', bytes);
    case Code::Bfloat: return bytes == 2 ? std::optional(DType::bf16) : std::nullopt;
    default: return std::nullopt;
  }
}

int unsigned_type(int bytes) {
  switch (bytes) {
    case 1: return NPY_UINT8;
    case 2: return NPY_UINT16;
    case 4: return NPY_UINT32;
    default: return NPY_UINT64;
  }
}

Imported import_tensor(nb::handle object, const TensorInfo& info, bool writable) {
  // PyTorch negates some views lazily, and DLPack would give their values with the wrong sign.
  if (nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(nb::bool_(true))) {
    if (writable) fail("out '{}' is a lazily negated view", info.name);
    return import_tensor(object.attr("resolve_neg")(), info, false);
  }
  if (nb::ndarray<> tensor; writable && nb::try_cast(object, tensor, false))
    return Imported(tensor);
  Imported tensor;
  if (!nb::try_cast(object, tensor, false) || !tensor.is_valid()) {
    fail("'{}' must be a NumPy array or a tensor that DLPack can export{}, not {}", info.name,
         info.rank == 0 && !writable ? ", or a number" : "", class_of(object));
  }
  if (writable) fail("out '{}' is read-only", info.name);
  return tensor;
}

}  // namespace

std::optional<DType> find_dtype(char kind, int bytes) {
  switch (kind * 16 + (bytes < 16 ? bytes : 0)) {
    case 'b' * 16 + 1: return DType::boolean;
    case 'i' * 16 + 1: return DType::i8;
    case 'i' * 16 + 2: return DType::i16;
    case 'i' * 16 + 4: return DType::i32;
    case 'i' * 16 + 8: return DType::i64;
    case 'u' * 16 + 1: return DType::u8;
    case 'u' * 16 + 2: return DType::u16;
    case 'u' * 16 + 4: return DType::u32;
    case 'u' * 16 + 8: return DType::u64;
    case 'f' * 16 + 2: return DType::f16;
    case 'f' * 16 + 4: return DType::f32;
    case 'f' * 16 + 8: return DType::f64;
    default: return std::nullopt;
  }
}

TypedArray import_dlpack(nb::handle object, const TensorInfo& info, bool writable) {
  const Imported tensor = import_tensor(object, info, writable);
  if (tensor.device_type() != nb::device::cpu::value &&
      tensor.device_type() != nb::device::cuda_host::value) {
    fail("'{}' is on a device; only tensors in host memory are supported yet", info.name);
  }
  const auto dtype = dtype_of(tensor.dtype());
  if (!dtype) {
    fail("'{}' must have dtype {}, but has one that kernels lack", info.name, name_of(info.dtype));
  }

  std::vector<npy_intp> strides(tensor.ndim());
  for (size_t i = 0; i < strides.size(); ++i) strides[i] = tensor.stride(i) * size_of(*dtype);
  nb::object array = nb::steal(PyArray_New(&PyArray_Type, static_cast<int>(tensor.ndim()),
                                           tensor.shape_ptr(), unsigned_type(size_of(*dtype)),
                                           strides.data(), const_cast<void*>(tensor.data()), 0,
                                           writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!array.is_valid()) throw nb::python_error();
  nb::capsule owner(new Imported(tensor),
                    [](void* held) noexcept { delete static_cast<Imported*>(held); });
  auto* view = reinterpret_cast<PyArrayObject*>(array.ptr());
  if (PyArray_SetBaseObject(view, owner.release().ptr()) < 0) throw nb::python_error();
  return {std::move(array), *dtype};
}

}  // namespace tw::python
