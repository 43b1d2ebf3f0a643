#include "dlpack.h"

#include <vector>

#include "numpy_api.h"
#include "support/dtype.h"
#include "support/error.h"

namespace tw::python {
namespace {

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

}  // namespace

Imported import_tensor(nb::handle object, const TensorInfo& info, bool writable) {
  if (nb::ndarray<> tensor; writable && nb::try_cast(object, tensor, false))
    return Imported(tensor);
  Imported tensor;
  if (!nb::try_cast(object, tensor, false) || !tensor.is_valid()) {
    fail("'{}' must be a NumPy array or a tensor that DLPack can export{}, not {}", info.name,
         info.rank == 0 && !writable ? ", or a number" : "", class_of(object));
  }
  if (writable) fail("{} '{}' is read-only", written_as(info), info.name);
  return tensor;
}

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

std::string_view dtype_text(const TensorInfo& info) {
  if (!info.generic.empty()) return info.generic;
  return info.encoding.empty() ? name_of(info.dtype) : info.encoding;
}

DType checked_dtype(nb::dlpack::dtype type, const TensorInfo& info) {
  if (const auto dtype = dtype_of(type)) return *dtype;
  fail("'{}' must have dtype {}, but has one that kernels lack", info.name, dtype_text(info));
}

nb::dlpack::dtype dlpack_dtype(DType type) {
  using Code = nb::dlpack::dtype_code;
  const Code code = type == DType::bf16 ? Code::Bfloat
                    : is_float(type)    ? Code::Float
                    : is_signed(type)   ? Code::Int
                    : is_unsigned(type) ? Code::UInt
                                        : Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};
}

nb::object keeper_of(const Imported& tensor) {
  return nb::capsule(new Imported(tensor),
                     [](void* held) noexcept { delete static_cast<Imported*>(held); });
}

nb::object strided_array(void* data, DType dtype, std::span<const int64_t> shape,
                         const int64_t* strides, bool writable, nb::object owner) {
  std::vector<npy_intp> steps(shape.size());
  for (size_t i = 0; i < steps.size(); ++i) steps[i] = strides[i] * size_of(dtype);
  nb::object array = nb::steal(PyArray_New(
      &PyArray_Type, static_cast<int>(shape.size()), shape.data(), unsigned_type(size_of(dtype)),
      steps.data(), data, 0, writable ? NPY_ARRAY_WRITEABLE : 0, nullptr));
  if (!array.is_valid()) throw nb::python_error();
  auto* view = reinterpret_cast<PyArrayObject*>(array.ptr());
  if (PyArray_SetBaseObject(view, owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

TypedArray import_dlpack(nb::handle object, const TensorInfo& info, bool writable) {
  const Imported tensor = import_tensor(object, info, writable);
  if (tensor.device_type() != nb::device::cpu::value &&
      tensor.device_type() != nb::device::cuda_host::value) {
    fail("'{}' is on a device, and so must have the method __dlpack_device__", info.name);
  }
  const DType dtype = checked_dtype(tensor.dtype(), info);
  // NumPy would take a null pointer as a request for new memory.
  if (tensor.size() > 0 && tensor.data_handle() == nullptr) {
    fail("'{}' has no memory for its elements: its data is a null pointer", info.name);
  }
  return {
      strided_array(const_cast<void*>(tensor.data()), dtype, {tensor.shape_ptr(), tensor.ndim()},
                    tensor.stride_ptr(), writable, keeper_of(tensor)),
      dtype};
}

}  // namespace tw::python
