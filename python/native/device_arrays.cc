#include "device_arrays.h"

#include <nanobind/ndarray.h>

#include <list>

#include "dlpack.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::python {
namespace {

/// DLPack's `DLPackExchangeAPI`, with which a library such as PyTorch hands a tensor and its
/// current stream over without running Python.
struct Exchange {
  uint32_t major_version;
  uint32_t minor_version;
  const Exchange* older;
  std::array<void*, 3> unused;
  int (*view)(void* object, nb::dlpack::dltensor* tensor);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

const Exchange* find_exchange(nb::handle object) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (exchange != nullptr && exchange->major_version != 1) exchange = exchange->older;
  return exchange != nullptr && exchange->view != nullptr ? exchange : nullptr;
}

/// Nothing for host memory.
std::optional<Device> device_of(nb::dlpack::device place, const TensorInfo& info) {
  switch (place.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return std::nullopt;
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device{Device::Kind::cuda, place.device_id};
    case nb::device::opencl::value:
      fail("'{}' belongs to another OpenCL context; pass a host array or a tw.DeviceTensor",
           info.name);
    default:
      fail("'{}' is on a kind of device that no target uses (DLPack's type {})", info.name,
           place.device_type);
  }
}

/// Takes in a tensor whose library works in `current`, if that is known. Gives the call's stream.
void* join(Venue& venue, nb::handle tensor, Device device, std::optional<void*> current) {
  if (!venue.device) venue.device = device;
  if (!venue.stream) venue.stream = current.value_or(nullptr);
  if (!venue.chosen && current != venue.stream) venue.must_wait = true;
  if (venue.chosen && current != venue.stream) venue.borrowed.push_back(nb::borrow(tensor));
  return *venue.stream;
}

bool is_dense(const Shape& shape, const int64_t* strides) {
  if (strides == nullptr || contains(shape, 0)) return true;
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
  }
  return true;
}

DeviceArray array_of(nb::object owner, const nb::dlpack::dltensor& tensor, Device device,
                     const TensorInfo& info) {
  DeviceArray array{std::move(owner), static_cast<char*>(tensor.data) + tensor.byte_offset, device,
                    checked_dtype(tensor.dtype, info),
                    Shape(tensor.shape, tensor.shape + tensor.ndim)};
  if (!is_dense(array.shape, tensor.strides)) {
    array.strides.assign(tensor.strides, tensor.strides + tensor.ndim);
  }
  return array;
}

DeviceArray import_own(nb::handle object, Venue& venue) {
  const auto& tensor = nb::cast<const DeviceTensor&>(object);
  const TensorView view = tensor.view();
  if (!venue.device) venue.device = view.device;
  if (!venue.stream) venue.stream = tensor.stream();
  // The kernel refuses one that is elsewhere.
  if (view.device == venue.device) tensor.hand_to(*venue.stream);
  return {nb::borrow(object), view.data, view.device, view.dtype,
          Shape(view.shape.begin(), view.shape.end())};
}

std::optional<DeviceArray> import_exchanged(nb::handle object, const Exchange& exchange,
                                            const nb::dlpack::dltensor& tensor,
                                            const TensorInfo& info, Venue& venue) {
  const std::optional<Device> device = device_of(tensor.device, info);
  if (!device) return std::nullopt;
  DeviceArray array = array_of(nb::borrow(object), tensor, *device, info);
  void* current = nullptr;
  if (exchange.current_stream(tensor.device.device_type, device->index, &current) != 0) {
    throw nb::python_error();
  }
  void* stream = join(venue, object, *device, current);
  // A graph can wait for nothing outside itself.
  if (stream != current && !tw_gpu_is_capturing({open_gpu(*device), stream}))
    check_gpu(tw_gpu_order({open_gpu(*device), current}, stream));
  return array;
}

/// CuPy and Numba say here which stream is theirs.
std::optional<void*> announced_stream(nb::handle object) {
  const nb::object interface = nb::getattr(object, "__cuda_array_interface__", nb::none());
  if (!nb::isinstance<nb::dict>(interface)) return std::nullopt;
  const nb::object number = interface.attr("get")("stream");
  return number.is_none() ? std::nullopt : std::optional(stream_of(number));
}

nb::object export_for(nb::handle object, void* stream) {
  const nb::int_ number(stream != nullptr ? reinterpret_cast<uintptr_t>(stream) : 1);
  const nb::object method = object.attr("__dlpack__");
  try {
    return method(nb::arg("stream") = number, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(nb::arg("stream") = number);  // From before DLPack had versions.
}

std::optional<DeviceArray> import_capsule(nb::handle object, const TensorInfo& info, bool writable,
                                          Venue& venue) {
  if (!nb::hasattr(object, "__dlpack_device__")) return std::nullopt;
  nb::object capsule;
  std::optional<Device> device;
  try {
    const nb::object place = object.attr("__dlpack_device__")();
    const auto field = [&](int i) { return static_cast<int32_t>(nb::int_(nb::object(place[i]))); };
    device = device_of({field(0), field(1)}, info);
    if (!device) return std::nullopt;
    capsule = export_for(object, join(venue, object, *device, announced_stream(object)));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail("'{}' cannot be exported through DLPack: {}", info.name,
         to_text(nb::str(error.value()), "a message"));
  }
  const Imported tensor = import_tensor(capsule, info, writable);
  return array_of(keeper_of(tensor),
                  {.data = const_cast<void*>(tensor.data()),
                   .ndim = static_cast<int32_t>(tensor.ndim()),
                   .dtype = tensor.dtype(),
                   .shape = const_cast<int64_t*>(tensor.shape_ptr()),
                   .strides = const_cast<int64_t*>(tensor.stride_ptr())},
                  *device, info);
}

}  // namespace

void hold_until_done(Venue& venue) noexcept {
  struct Held {
    tw_gpu* gpu;
    void* event;
    std::vector<nb::object> tensors;
  };
  if (!venue.device || venue.device->kind != Device::Kind::cuda) return;
  // The GIL guards it. Its tensors must not be let go of once Python has ended.
  static auto* const held = new (std::nothrow) std::list<Held>();
  if (held == nullptr) return;
  // Letting go of a tensor may run Python, and so another call.
  std::list<Held> done;
  for (auto next = held->begin(); next != held->end();) {
    const auto own = next++;
    if (tw_gpu_has_passed(own->gpu, own->event)) done.splice(done.end(), *held, own);
  }
  tw_queue queue = {nullptr, venue.stream.value_or(nullptr)};
  void* event = nullptr;
  if (!venue.borrowed.empty() && tw_gpu_open(TW_CUDA, venue.device->index, &queue.gpu) == TW_OK &&
      !tw_gpu_is_capturing(queue) && tw_gpu_note(queue, &event) == TW_OK)
    held->push_back({queue.gpu, event, std::move(venue.borrowed)});
}

void* stream_of(nb::handle number) {
  uint64_t address = 0;
  if (PyBool_Check(number.ptr()) || !nb::try_cast(number, address)) {
    fail("a stream must be its address, as an int of 0 or more; this {} is not", class_of(number));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return address == 1 ? nullptr : reinterpret_cast<void*>(address);
}

std::optional<DeviceArray> import_device_array(nb::handle object, const TensorInfo& info,
                                               bool writable, Venue& venue) {
  if (nb::isinstance<DeviceTensor>(object)) return import_own(object, venue);
  if (const Exchange* exchange = find_exchange(object)) {
    nb::dlpack::dltensor tensor;
    if (exchange->view(object.ptr(), &tensor) == 0) {
      return import_exchanged(object, *exchange, tensor, info, venue);
    }
    PyErr_Clear();  // The other way says why.
  }
  return import_capsule(object, info, writable, venue);
}

nb::object fetch(const DeviceArray& array) {
  const int64_t width = size_of(array.dtype);
  int64_t first = 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < array.shape.size(); ++axis) {
    (array.strides[axis] < 0 ? first : last) += array.strides[axis] * (array.shape[axis] - 1);
  }
  const Shape span = {last - first + 1};
  auto copy = std::make_unique<Tensor>(copy_to_host(
      {static_cast<char*>(array.data) + first * width, array.dtype, span, array.device}));
  std::byte* origin = copy->data() - first * width;
  const nb::capsule owner(copy.release(),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return strided_array(origin, array.dtype, array.shape, array.strides.data(), false, owner);
}

}  // namespace tw::python
