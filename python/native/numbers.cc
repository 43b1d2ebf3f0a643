#include "numbers.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "support/dtype.h"
#include "support/error.h"

namespace tw::python {
namespace {

[[noreturn]] void fail_to_fit(nb::handle number, const TensorInfo& info) {
  PyErr_Clear();
  // Python refuses to print an integer of thousands of digits.
  const nb::object text = nb::steal(PyObject_Repr(number.ptr()));
  PyErr_Clear();
  fail("'{}' is of type {}, which cannot hold {}", info.name, name_of(info.dtype),
       text.is_valid() ? to_text(text, "a number") : "so large a number");
}

uint64_t float_bits(nb::handle number, const TensorInfo& info) {
  const double value = PyFloat_AsDouble(number.ptr());
  if (value == -1 && PyErr_Occurred() != nullptr) fail_to_fit(number, info);
  if (std::isfinite(value) && std::isinf(round_to(info.dtype, value))) fail_to_fit(number, info);
  if (info.dtype == DType::f64) return std::bit_cast<uint64_t>(value);
  if (info.dtype == DType::f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return to_narrow_bits(info.dtype, value);
}

uint64_t integer_bits(nb::handle number, const TensorInfo& info) {
  if (!PyLong_Check(number.ptr())) fail_to_fit(number, info);
  const int64_t value = info.dtype == DType::u64
                            ? static_cast<int64_t>(PyLong_AsUnsignedLongLong(number.ptr()))
                            : PyLong_AsLongLong(number.ptr());
  const bool fits =
      info.dtype == DType::boolean ? value == 0 || value == 1 : wrap_to(info.dtype, value) == value;
  if (!fits || (value == -1 && PyErr_Occurred() != nullptr)) fail_to_fit(number, info);
  return value;
}

}  // namespace

void store_number(nb::handle number, const TensorInfo& info, void* element) {
  static_assert(std::endian::native == std::endian::little);
  const uint64_t bits =
      is_float(info.dtype) ? float_bits(number, info) : integer_bits(number, info);
  std::memcpy(element, &bits, size_of(info.dtype));
}

}  // namespace tw::python
