// `tw.DeviceTensor`.
#include <nanobind/stl/string.h>

#include "api/machine.h"
#include "arrays.h"
#include "gil.h"
#include "support/error.h"

namespace tw::python {
namespace {

void create(DeviceTensor* self, nb::handle array, nb::handle target) {
  const UsingPython using_python;
  const std::string name = to_text(target, "the target");
  const Machine machine = find_machine(name, 0);
  if (is_host(machine.device)) fail("a DeviceTensor needs a GPU's target, not '{}'", name);
  machine.require_present();
  if (!nb::hasattr(array, "dtype")) {
    fail("a DeviceTensor is made from an array, not {}", class_of(array));
  }
  Argument held;
  Venue venue;
  TensorView view = held.read(array, {.name = "array", .rank = 1}, venue);
  const WithoutGil released;
  Tensor fetched;
  if (!is_host(view.device)) {
    fetched = copy_to_host(view);
    view = fetched.view();
  }
  new (self) DeviceTensor(DeviceTensor::copy_of(view, machine.device));
}

int dlpack_type(Device device) {
  return device.kind == Device::Kind::cuda ? nb::device::cuda::value : nb::device::opencl::value;
}

nb::object export_capsule(nb::pointer_and_handle<DeviceTensor> self, const nb::kwargs& options) {
  const UsingPython using_python;
  const TensorView view = self.p->view();
  const nb::object stream = options.attr("get")("stream");
  // With -1, the consumer sees to the order itself.
  if (stream.equal(nb::int_(-1))) {
    self.p->lend_to(std::nullopt);
  } else {
    self.p->lend_to(stream.is_none() ? nullptr : stream_of(stream));
  }
  // A consumer of a `cl_mem` has a queue of its own.
  if (view.device.kind == Device::Kind::opencl) check_gpu(tw_gpu_wait({open_gpu(view.device)}));
  const std::vector<size_t> shape(view.shape.begin(), view.shape.end());
  const nb::ndarray<nb::array_api> exported(view.data, shape.size(), shape.data(), self.h, nullptr,
                                            dlpack_dtype(view.dtype), dlpack_type(view.device),
                                            view.device.index);
  return nb::cast(exported, nb::rv_policy::reference).attr("__dlpack__")(**options);
}

nb::object to_numpy(const DeviceTensor& self, nb::handle dtype, nb::handle copy) {
  const UsingPython using_python;
  if (copy.is(nb::bool_(false))) throw nb::value_error("a DeviceTensor has to be copied");
  const TensorView view = self.view();
  Argument result;
  void* data = result.allocate(view.shape, {"array", view.dtype}, {}).data;
  {
    const WithoutGil released;
    check_gpu(tw_gpu_copy({open_gpu(view.device), self.stream()}, TW_TO_HOST, data, view.data,
                          byte_size(view.dtype, view.shape)));
  }
  return dtype.is_none() ? result.array() : result.array().attr("astype")(dtype);
}

nb::tuple shape_of(const DeviceTensor& self) {
  nb::list extents;
  for (const int64_t extent : self.view().shape) extents.append(extent);
  return nb::tuple(extents);
}

}  // namespace

void bind_device_tensor(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "DeviceTensor", nb::is_weak_referenceable(), nb::is_final(),
                           "A dense tensor in a GPU's memory. `np.asarray` copies it to the host, "
                           "and another library's `from_dlpack` takes it with no copy.")
      .def("__init__", create, nb::arg("array").none(), nb::arg("target").none(),
           "Copies `array` to the device of a target, such as 'cuda' or 'opencl:1'.")
      .def_prop_ro("shape", shape_of, "Its extents.")
      .def_prop_ro(
          "dtype", [](const DeviceTensor& self) { return to_str(name_of(self.view().dtype)); },
          "The type of its elements, as kernel text names it.")
      .def("__array__", to_numpy, nb::arg("dtype") = nb::none(), nb::arg("copy") = nb::none())
      .def("__dlpack__", export_capsule)
      .def("__dlpack_device__",
           [](const DeviceTensor& self) {
             const Device device = self.view().device;
             return nb::make_tuple(dlpack_type(device), device.index);
           })
      .def("__repr__", [](const DeviceTensor& self) {
        const TensorView view = self.view();
        return fmt::format("<DeviceTensor {} on {}>", describe(view.dtype, view.shape),
                           describe(view.device));
      });
}

}  // namespace tw::python
