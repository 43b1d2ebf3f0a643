// `tw.Kernel`, `tw.State` and `tw.Tuning`.
#include "tilewright/kernel.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "api/internals.h"
#include "api/kernel_impl.h"
#include "api/strided_call.h"
#include "arrays.h"
#include "gil.h"
#include "support/error.h"
#include "support/lists.h"
#include "support/small_buffer.h"

namespace tw::python {
namespace {

using Objects = std::span<PyObject* const>;

/// A tuple's items, which Python's stable interface does not give as an array.
class Items {
 public:
  explicit Items(nb::handle tuple) : items_(PyTuple_Size(tuple.ptr())) {
    for (Py_ssize_t i = 0; PyObject*& item : items_.span())
      item = PyTuple_GetItem(tuple.ptr(), i++);
  }

  Objects span() { return items_.span(); }

 private:
  SmallBuffer<PyObject*> items_;
};

std::string names_text(std::span<const TensorInfo> tensors) {
  return joined(mapped(tensors, [](const TensorInfo& info) { return info.name; }));
}

nb::tuple names_of(std::span<const TensorInfo> tensors) {
  nb::list names;
  for (const TensorInfo& info : tensors) names.append(info.name);
  return nb::tuple(names);
}

struct Keywords {
  PyObject* out = Py_None;
  PyObject* stream = Py_None;
  PyObject* state = Py_None;
  PyObject* seed = Py_None;
};

std::optional<uint64_t> seed_of(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  return nb::cast<uint64_t>(nb::module_::import_("tilewright._options").attr("seed")(given));
}

tilewright_state* state_of(const Kernel& kernel, nb::handle given) {
  if (given.is_none()) return nullptr;
  if (!nb::isinstance<State>(given) || !nb::inst_ready(given))
    fail("state must come from new_state(), but is {}", class_of(given));
  return Internals::handle_of(kernel, *nb::inst_ptr<State>(given));
}

/// The tensors of one call: its inputs, then its outputs.
class Call {
 public:
  Call(const Kernel& kernel, Objects inputs, const Keywords& keywords)
      : kernel_(&kernel),
        state_(state_of(kernel, keywords.state)),
        seed_(seed_of(keywords.seed)),
        inputs_(kernel.inputs()),
        outputs_(kernel.outputs()),
        arguments_(inputs_.size() + outputs_.size()),
        views_(inputs_.size() + outputs_.size()) {
    if (inputs.size() != inputs_.size()) {
      fail("'{}' takes {} input{} ({}), but the call has {}", kernel.name(), inputs_.size(),
           inputs_.size() == 1 ? "" : "s", names_text(inputs_), inputs.size());
    }
    if (keywords.stream != Py_None) venue_ = {.stream = stream_of(keywords.stream), .chosen = true};
    const KernelImpl::Description& description = Internals::unwrap(kernel).description();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TensorInfo& info = inputs_[i];
      if (takes_type_of_others(inputs[i], info)) continue;
      views_[i] = info.inout
                      ? arguments_[i].write(inputs[i], info, venue_)
                      : arguments_[i].read(inputs[i], info, venue_, description.takes_strides);
    }
    if (description.is_generic) take_instance(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs_[i].inout) check_apart(arguments_[i], inputs_[i]);
    }
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { hold_until_done(venue_); }

  void run_into(Objects outputs) {
    if (outputs.size() != outputs_.size()) {
      fail("'{}' gives {} output{} ({}), but out has {}", kernel_->name(), outputs_.size(),
           outputs_.size() == 1 ? "" : "s", names_text(outputs_), outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      Argument& output = arguments_[inputs_.size() + i];
      views_[inputs_.size() + i] = output.write(outputs[i], outputs_[i], venue_);
      check_apart(output, outputs_[i]);
    }
    run();
  }

  int64_t scratch_bytes() {
    const WithoutGil released;
    return Internals::unwrap(*kernel_).scratch_bytes({.inputs = given(), .state = state_});
  }

  void run_into_new_arrays() {
    const auto shapes = output_shapes();
    const auto allocate = [&](size_t i, std::span<const int64_t> shape) {
      return arguments_[inputs_.size() + i].allocate(shape, outputs_[i], venue_);
    };
    for (size_t i = 0; i < shapes.size(); ++i)
      views_[inputs_.size() + i] =
          contains(shapes[i], kFoundExtent) ? kToCome : allocate(i, shapes[i]);
    const OutputAllocator later = [&allocate](size_t i, std::span<const int64_t> shape) {
      TensorView view;
      with_gil([&] { view = allocate(i, shape); });
      return view;
    };
    run(&later);
  }

  const nb::object& output(size_t i) { return arguments_[inputs_.size() + i].array(); }

 private:
  std::span<const TensorView> given() { return views_.span().first(inputs_.size()); }

  void take_instance(Objects inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!takes_type_of_others(inputs[i], inputs_[i])) continue;
      TensorInfo info = inputs_[i];
      for (size_t other = inputs.size(); other-- > 0;) {
        if (inputs_[other].generic == info.generic &&
            !takes_type_of_others(inputs[other], inputs_[other]))
          info.dtype = views_[other].dtype;
      }
      views_[i] = arguments_[i].read(inputs[i], info, venue_);
    }
    const KernelImpl& generic = Internals::unwrap(*kernel_);
    // Getting the GIL back may take milliseconds, so it is given up only for a compile.
    kernel_ = generic.instance_for(given(), false);
    if (kernel_ == nullptr) {
      const WithoutGil released;
      kernel_ = generic.instance_for(given(), true);
    }
    outputs_ = kernel_->outputs();
  }

  std::vector<Shape> output_shapes() {
    // Getting the GIL back may take milliseconds, so it is given up only for a compile.
    std::optional<WithoutGil> released;
    if (Internals::unwrap(*kernel_).description().compiles_for_shapes) released.emplace();
    return Internals::unwrap(*kernel_).output_shapes({.inputs = given(), .state = state_});
  }

  /// The kernel checks the tensors that were not copied.
  void check_apart(const Argument& written, const TensorInfo& info) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      if (!arguments_[input].copied_from(written)) continue;
      fail("{} '{}' of '{}' overlaps input '{}' in memory", info.inout ? "inout" : "output",
           info.name, kernel_->name(), inputs_[input].name);
    }
  }

  void run(const OutputAllocator* allocate = nullptr) {
    for (const Argument& argument : arguments_.span()) argument.announce_write();
    add_work(allocate);
    if (venue_.stream != TW_THREADS_STREAM) return;
    for (const Argument& argument : arguments_.span()) {
      if (argument.array().is_valid() && nb::isinstance<DeviceTensor>(argument.array()))
        nb::cast<const DeviceTensor&>(argument.array()).leave_thread();
    }
  }

  void add_work(const OutputAllocator* allocate) {
    const WithoutGil released;
    const std::span<const TensorView> written = views_.span().subspan(inputs_.size());
    void* stream = venue_.stream.value_or(nullptr);
    const KernelCall call = {given(), written, stream, state_, seed_, allocate};
    const auto strides_of = [](const Argument& argument) { return Strides(argument.strides()); };
    if (all_of(arguments_.span(), [](const Argument& own) { return own.strides().empty(); })) {
      Internals::unwrap(*kernel_).run(call);
    } else {
      run_with_strides(Internals::unwrap(*kernel_), call, mapped(arguments_.span(), strides_of));
    }
    if (venue_.must_wait && venue_.device)
      check_gpu(tw_gpu_wait({open_gpu(*venue_.device), stream}));
  }

  static constexpr size_t kUsualCount = 8;

  const Kernel* kernel_;  // That of a generic kernel's instance.
  tilewright_state* state_;
  std::optional<uint64_t> seed_;
  std::span<const TensorInfo> inputs_;
  std::span<const TensorInfo> outputs_;
  SmallBuffer<Argument, kUsualCount> arguments_;
  SmallBuffer<TensorView, kUsualCount> views_;
  Venue venue_;
};

Keywords read_keywords(PyObject* given) {
  Keywords keywords;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; given != nullptr && PyDict_Next(given, &at, &name, &value) != 0;) {
    const auto is = [&](const char* known) {
      return PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, known) == 0;
    };
    if (is("out")) {
      keywords.out = value;
    } else if (is("stream")) {
      keywords.stream = value;
    } else if (is("state")) {
      keywords.state = value;
    } else if (is("seed")) {
      keywords.seed = value;
    } else {
      fail(
          "a kernel takes no keyword but 'out', 'seed', 'state' and 'stream', so not '{}'; to pass "
          "inputs by name, use run()",
          to_text(name, "a keyword"));
    }
  }
  return keywords;
}

nb::object call_by_position(const Kernel& kernel, Objects inputs, Keywords keywords) {
  Call call(kernel, inputs, keywords);
  PyObject* out = keywords.out;
  const size_t count = kernel.outputs().size();
  if (out == Py_None) {
    call.run_into_new_arrays();
    if (count == 1) return call.output(0);
    nb::list outputs;
    for (size_t i = 0; i < count; ++i) outputs.append(call.output(i));
    return nb::tuple(outputs);
  }
  if (!PyTuple_Check(out) && !PyList_Check(out)) {
    call.run_into({&out, 1});
    return nb::borrow(out);
  }
  const nb::tuple outputs{nb::handle(out)};
  call.run_into(Items(outputs).span());
  return count == 1 ? nb::object(outputs[0]) : nb::object(outputs);
}

/// The type's own slot: going through a bound method would cost as much as all the rest of a call.
PyObject* call_slot(PyObject* self, PyObject* inputs, PyObject* keywords) noexcept {
  const UsingPython using_python;
  try {
    if (!nb::inst_ready(self)) fail("a Kernel is made by tw.compile or tw.load");
    const Kernel& kernel = *nb::inst_ptr<Kernel>(self);
    return call_by_position(kernel, Items(inputs).span(), read_keywords(keywords)).release().ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

nb::dict call_by_name(const Kernel& kernel, nb::handle given, nb::handle state, nb::handle stream,
                      nb::handle seed) {
  const UsingPython using_python;
  if (!nb::hasattr(given, "keys")) {
    fail("run() takes a mapping from names to arrays, not {}", class_of(given));
  }
  const auto expected = kernel.inputs();
  std::vector<nb::object> inputs(expected.size());
  for (const nb::handle key : given.attr("keys")()) {
    const std::string name = to_text(key, "an input's name");
    const auto found = std::ranges::find(expected, name, &TensorInfo::name);
    if (found == expected.end()) {
      fail("'{}' takes no input named '{}'; it takes {}", kernel.name(), name,
           names_text(expected));
    }
    inputs[found - expected.begin()] = given[key];
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].is_valid())
      fail("input '{}' of '{}' is missing", expected[i].name, kernel.name());
  }
  Call call(kernel, mapped(inputs, [](const nb::object& input) { return input.ptr(); }),
            {.stream = stream.ptr(), .state = state.ptr(), .seed = seed.ptr()});
  call.run_into_new_arrays();
  nb::dict outputs;
  for (size_t i = 0; i < kernel.outputs().size(); ++i) {
    outputs[to_str(kernel.outputs()[i].name)] = call.output(i);
  }
  return outputs;
}

int64_t scratch_bytes(const Kernel& kernel, const nb::args& inputs, nb::handle state) {
  const UsingPython using_python;
  return Call(kernel, Items(inputs).span(), {.state = state.ptr()}).scratch_bytes();
}

nb::str source(const Kernel& kernel, nb::handle stage) {
  std::string text = to_text(stage, "the stage");
  {
    const WithoutGil released;
    text = kernel.source(text);
  }
  return to_str(text);
}

void export_kernel(const Kernel& kernel, nb::handle path) {
  const UsingPython using_python;
  const std::string file =
      to_text(nb::module_::import_("tilewright._options").attr("path")("the path", path), "a path");
  const WithoutGil released;
  kernel.export_to(file);
}

Kernel load_kernel(nb::handle path, int threads, int device) {
  const std::string file = to_text(path, "a path");
  const WithoutGil released;
  return load(file, {threads, device});
}

/// Each may have to wait for a call on another thread.
void bind_state(nb::module_& module) {
  const auto copy = [](const State& state) {
    const WithoutGil released;
    return state.copy();
  };
  nb::class_<State>(module, "State", nb::is_final(),
                    "The tensors that a model's calls hand on to one another.\n\n"
                    "A call or a method that fails leaves it as it was.")
      .def_prop_ro("length", &State::length, "The extent of the axes that grow; 0 if none does.")
      .def(
          "rewind",
          [](State& state, nb::handle length) {
            const auto kept = nb::cast<int64_t>(
                nb::module_::import_("tilewright._options").attr("position")("the length", length));
            const WithoutGil released;
            state.rewind(kept);
          },
          nb::arg("length").none(), "Forgets all but the first `length` positions.")
      .def(
          "reset",
          [](State& state) {
            const WithoutGil released;
            state.reset();
          },
          "Makes it as a new one, and gives back its memory.")
      .def("copy", copy, "A state that goes on apart from this one.")
      .def("__copy__", copy)
      .def("__deepcopy__", [copy](const State& state, nb::handle) { return copy(state); })
      .def("__repr__",
           [](const State& state) { return fmt::format("<State of length {}>", state.length()); });
}

void bind_tuning(nb::module_& module) {
  nb::class_<Tuning>(module, "Tuning", "What a search found.")
      .def_ro("trials", &Tuning::trials, "The candidates that were measured.")
      .def_ro("seconds", &Tuning::seconds, "How long the search took.")
      .def_ro("default_us", &Tuning::default_us, "Microseconds a call, under the default schedule.")
      .def_ro("best_us", &Tuning::best_us, "Microseconds a call, under the best candidate.")
      .def_ro("rejected", &Tuning::rejected, "From a reason to its number of candidates.")
      .def_ro("intrinsics", &Tuning::intrinsics, "The tensor instructions that the best one uses.")
      .def("__repr__", [](const Tuning& tuning) {
        return fmt::format(
            "Tuning(trials={}, seconds={:.2f}, default_us={:.3f}, best_us={:.3f}, rejected={}, "
            "intrinsics={})",
            tuning.trials, tuning.seconds, tuning.default_us, tuning.best_us,
            nb::repr(nb::cast(tuning.rejected)).c_str(),
            nb::repr(nb::cast(tuning.intrinsics)).c_str());
      });
}

}  // namespace

void bind_kernel(nb::module_& module) {
  bind_state(module);
  bind_tuning(module);
  module.def("load", load_kernel);
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call_slot)}, {0, nullptr}}};
  nb::class_<Kernel>(
      module, "Kernel", nb::type_slots(slots.data()), nb::is_weak_referenceable(), nb::is_final(),
      "A compiled kernel. `kernel(*inputs, out=None, state=None, stream=None, seed=None)` gives "
      "its output, "
      "or a tuple of them.\n\nA call releases the GIL, and is safe from many threads.")
      .def("run", call_by_name, nb::arg("inputs").none(), nb::kw_only(),
           nb::arg("state") = nb::none(), nb::arg("stream") = nb::none(),
           nb::arg("seed") = nb::none(),
           "Calls the kernel on inputs given by name, and gives the outputs by name.")
      .def("new_state", &Kernel::new_state,
           "An empty state, for the calls of a model that was compiled with `state`.")
      .def("scratch_bytes", scratch_bytes, nb::arg("inputs"), nb::arg("state") = nb::none(),
           "The memory that a call on these inputs needs beside its arguments and the constants.")
      .def("source", source, nb::arg("stage").none(),
           "The kernel as text at a stage: graph, fused, ir, schedule, scheduled, lowered, price, "
           "llvm, asm, opencl or cuda.")
      .def("export", export_kernel, nb::arg("path").none(),
           "Writes a library that needs only the C library, and its header beside it.\n\n"
           "It is shared for 'libname.so', static for 'libname.a', and an object for 'name.o'.")
      .def_prop_ro("name", &Kernel::name, "The kernel's name in its text.")
      .def_prop_ro(
          "inputs", [](const Kernel& kernel) { return names_of(kernel.inputs()); },
          "The names of a call's arguments, in order. Constants are not among them.")
      .def_prop_ro(
          "outputs", [](const Kernel& kernel) { return names_of(kernel.outputs()); },
          "The names of the outputs, in order.")
      .def_prop_ro(
          "tuning", [](const Kernel& kernel) { return kernel.tuning(); },
          "What the search found, or None if the kernel was compiled without one.")
      .def("__repr__", [](const Kernel& kernel) {
        return fmt::format("<Kernel {}({}) -> ({})>", kernel.name(), names_text(kernel.inputs()),
                           names_text(kernel.outputs()));
      });
}

}  // namespace tw::python
