#include "arrays.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include "numbers.h"
#include "numpy_api.h"
#include "runtime/tensor.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::python {
namespace {

static_assert(std::is_same_v<npy_intp, int64_t>);

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::optional<DType> dtype_of(PyArrayObject* array, const TensorInfo& info) {
  const PyArray_Descr* type = PyArray_DESCR(array);
  if (type->type_num >= NPY_USERDEF) {
    const nb::str name = nb::type_name(reinterpret_cast<PyObject*>(type->typeobj));
    if (std::string_view(name.c_str()).ends_with("bfloat16")) return DType::bf16;
    if (name.c_str() == "ml_dtypes." + info.encoding) return DType::u8;
    return std::nullopt;
  }
  return find_dtype(type->kind, static_cast<int>(PyArray_ITEMSIZE(array)));
}

// Both give a new reference.

PyArray_Descr* extension_dtype(const TensorInfo& info, const std::string& name) {
  const nb::object library = nb::steal(PyImport_ImportModule("ml_dtypes"));
  if (!library.is_valid()) {
    PyErr_Clear();
    fail("output '{}' is {}, which NumPy lacks: install ml_dtypes, or pass a {} tensor as out",
         info.name, info.encoding.empty() ? name_of(info.dtype) : name, name_of(info.dtype));
  }
  PyArray_Descr* type = nullptr;
  const nb::object scalar = library.attr(name.c_str());
  if (PyArray_DescrConverter(scalar.ptr(), &type) == 0) throw nb::python_error();
  return type;
}

PyArray_Descr* numpy_dtype(const TensorInfo& info) {
  if (!info.encoding.empty()) return extension_dtype(info, info.encoding);
  switch (info.dtype) {
    case DType::boolean: return PyArray_DescrFromType(NPY_BOOL);
    case DType::i8: return PyArray_DescrFromType(NPY_INT8);
    case DType::i16: return PyArray_DescrFromType(NPY_INT16);
    case DType::i32: return PyArray_DescrFromType(NPY_INT32);
    case DType::i64: return PyArray_DescrFromType(NPY_INT64);
    case DType::u8: return PyArray_DescrFromType(NPY_UINT8);
    case DType::u16: return PyArray_DescrFromType(NPY_UINT16);
    case DType::u32: return PyArray_DescrFromType(NPY_UINT32);
    case DType::u64: return PyArray_DescrFromType(NPY_UINT64);
    case DType::f16: return PyArray_DescrFromType(NPY_FLOAT16);
    case DType::f32: return PyArray_DescrFromType(NPY_FLOAT32);
    case DType::f64: return PyArray_DescrFromType(NPY_FLOAT64);
    default: break;
  }
  TW_CHECK(info.dtype == DType::bf16);
  return extension_dtype(info, "bfloat16");
}

DType checked_array_dtype(nb::handle array, const TensorInfo& info) {
  if (const auto dtype = dtype_of(as_array(array), info)) return *dtype;
  fail("'{}' must have dtype {}, but has {}", info.name, dtype_text(info),
       nb::str("{}").format(array.attr("dtype")).c_str());
}

/// A NumPy array over the memory of `object`, and the type of its elements.
TypedArray view_array(nb::handle object, const TensorInfo& info, bool writable) {
  if (PyArray_Check(object.ptr())) return {nb::borrow(object), checked_array_dtype(object, info)};
  if (PyArray_IsScalar(object.ptr(), Generic)) {
    if (writable)
      fail("{} '{}' must be an array, not {}", written_as(info), info.name, class_of(object));
    nb::object array = checked(PyArray_FromScalar(object.ptr(), nullptr));
    return {array, checked_array_dtype(array, info)};
  }
  return import_dlpack(object, info, writable);
}

bool is_numpy(nb::handle object) {
  return PyArray_Check(object.ptr()) || PyArray_IsScalar(object.ptr(), Generic);
}

/// PyTorch negates some views lazily, and DLPack would give their values with the wrong sign.
bool is_lazily_negated(nb::handle object) {
  return nb::hasattr(object, "is_neg") && object.attr("is_neg")().is(nb::bool_(true));
}

[[noreturn]] void fail_to_allocate(const TensorInfo& info, std::span<const int64_t> shape) {
  PyErr_Clear();
  fail("there is no memory for '{}', which is {}", info.name, describe(info.dtype, shape));
}

}  // namespace

bool takes_type_of_others(nb::handle object, const TensorInfo& info) {
  return !info.generic.empty() && !info.inout && is_number(object);
}

TensorView Argument::view(DType dtype) {
  const auto rank = static_cast<size_t>(PyArray_NDIM(as_array(array_)));
  const int64_t* shape = storage_.data();
  if (rank <= storage_.size()) {
    std::copy_n(PyArray_DIMS(as_array(array_)), rank, storage_.begin());
  } else {
    array_ = checked(PyArray_View(as_array(array_), nullptr, &PyArray_Type));
    shape = PyArray_DIMS(as_array(array_));
  }
  if (!PyArray_IS_C_CONTIGUOUS(as_array(array_))) {
    const std::span bytes(PyArray_STRIDES(as_array(array_)), rank);
    strides_ = mapped(bytes, [&](int64_t stride) { return stride / size_of(dtype); });
  }
  return {PyArray_DATA(as_array(array_)), dtype, {shape, rank}};
}

TensorView Argument::view(DeviceArray array) {
  array_ = std::move(array.owner);
  device_shape_ = std::move(array.shape);
  return {array.data, array.dtype, device_shape_, array.device};
}

TensorView Argument::read(nb::handle object, const TensorInfo& info, Venue& venue,
                          bool keeps_strides) {
  if (!PyArray_CheckExact(object.ptr()) && is_number(object)) {
    store_number(object, info, storage_.data());
    return {storage_.data(), info.dtype, {}};
  }
  if (is_numpy(object)) return read_host(view_array(object, info, false), info, keeps_strides);
  if (is_torch_tensor(object)) torch_rule("check_storage")(object, to_str(info.name));
  // What the tensor's own library makes now, it frees in its own stream.
  const auto copy_by = [&](const char* method) {
    venue.must_wait |= venue.chosen;
    return object.attr(method)();
  };
  if (is_lazily_negated(object)) return read(copy_by("resolve_neg"), info, venue, keeps_strides);
  std::optional<DeviceArray> array = import_device_array(object, info, false, venue);
  if (!array) return read_host(view_array(object, info, false), info, keeps_strides);
  if (!array->strides.empty() && nb::hasattr(object, "contiguous")) {
    array = import_device_array(copy_by("contiguous"), info, false, venue).value_or(*array);
  }
  if (array->strides.empty()) return view(std::move(*array));
  return read_host({fetch(*array), array->dtype}, info, false);
}

TensorView Argument::read_host(TypedArray typed, const TensorInfo& info, bool keeps_strides) {
  auto& [array, dtype] = typed;
  PyArrayObject* given = as_array(array);
  if (keeps_strides ? PyArray_ISBEHAVED_RO(given) : PyArray_ISCARRAY_RO(given)) {
    array_ = std::move(array);
  } else {
    PyArray_Descr* native = PyArray_DescrNewByteorder(PyArray_DESCR(given), NPY_NATIVE);
    if (native == nullptr) throw nb::python_error();
    array_ = nb::steal(PyArray_FromArray(
        given, native, NPY_ARRAY_CARRAY_RO | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY));
    if (!array_.is_valid()) {
      fail_to_allocate(info, {PyArray_DIMS(given), static_cast<size_t>(PyArray_NDIM(given))});
    }
    original_ = std::move(array);
  }
  return view(dtype);
}

TensorView Argument::write(nb::handle object, const TensorInfo& info, Venue& venue) {
  if (!is_numpy(object)) {
    if (is_lazily_negated(object))
      fail("{} '{}' is a lazily negated view", written_as(info), info.name);
    if (is_torch_tensor(object)) {
      torch_rule("check_storage")(object, to_str(info.name));
      torch_rule("check_writable")(object, written_as(info), to_str(info.name));
      written_tensor_ = nb::borrow(object);
    }
    if (auto array = import_device_array(object, info, true, venue)) {
      if (!array->strides.empty())
        fail("{} '{}' must be dense (C-contiguous) on a device", written_as(info), info.name);
      return view(std::move(*array));
    }
  }
  auto [array, dtype] = view_array(object, info, true);
  if (!PyArray_ISWRITEABLE(as_array(array)))
    fail("{} '{}' is read-only", written_as(info), info.name);
  if (const bool is_behaved = PyArray_ISBEHAVED(as_array(array)); !is_behaved)
    fail("{} '{}' must be aligned and in this machine's byte order", written_as(info), info.name);
  array_ = std::move(array);
  return view(dtype);
}

TensorView Argument::allocate(std::span<const int64_t> shape, const TensorInfo& info,
                              const Venue& venue) {
  if (venue.device) {
    const DeviceTensor tensor(info.dtype, Shape(shape.begin(), shape.end()), *venue.device,
                              *venue.stream);
    array_ = nb::cast(tensor);
    return tensor.view();
  }
  // NumPy's own allocator is kept, for its cache of small blocks and its huge pages.
  constexpr int64_t kAlignment = 64;
  const npy_intp bytes = byte_size(info.dtype, shape) + kAlignment - 1;
  nb::object memory = nb::steal(PyArray_SimpleNew(1, &bytes, NPY_UINT8));
  if (!memory.is_valid()) fail_to_allocate(info, shape);
  char* start = PyArray_BYTES(as_array(memory));
  start += floor_mod(-std::bit_cast<int64_t>(start), kAlignment);
  array_ = nb::steal(PyArray_NewFromDescr(&PyArray_Type, numpy_dtype(info),
                                          static_cast<int>(shape.size()), shape.data(), nullptr,
                                          start, NPY_ARRAY_CARRAY, nullptr));
  if (!array_.is_valid()) fail_to_allocate(info, shape);
  if (PyArray_SetBaseObject(as_array(array_), memory.release().ptr()) < 0) throw nb::python_error();
  return view(info.dtype);
}

bool Argument::copied_from(const Argument& other) const {
  if (!original_.is_valid() || !PyArray_Check(other.array_.ptr())) return false;
  return nb::cast<bool>(
      nb::module_::import_("numpy").attr("shares_memory")(original_, other.array_));
}

}  // namespace tw::python
