// The builder and the operators' formulas, for a front end that is written in Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "formulas.h"
#include "front/operators/control.h"
#include "front/operators/functions.h"
#include "front/operators/products.h"
#include "front/operators/random.h"
#include "front/operators/reductions.h"
#include "front/operators/selection.h"
#include "program/print.h"
#include "support/lists.h"

namespace tw::python {
namespace {

using ops::Axes;
using ops::Buffers;
using ops::Builder;
using ops::Piece;
using ops::Window;
using ops::Windows;
using program::Dims;
using Text = const std::string&;

/// A tensor, or else what stands for itself as text.
Piece piece_of(nb::handle given) {
  if (nb::isinstance<Buffer>(given)) return nb::cast<Buffer>(given);
  return to_text(nb::str(given), "a formula");
}

ops::Pieces pieces_of(nb::handle given) {
  ops::Pieces pieces;
  for (const nb::handle item : given) pieces.push_back(piece_of(item));
  return pieces;
}

void bind_extent(nb::module_& module) {
  nb::class_<Extent> extent(module, "Extent");
  const auto both_ways = [&](const std::string& name, Expr (*combine)(Expr, Expr)) {
    extent.def(("__" + name + "__").c_str(),
               [combine](const Extent& a, const Expr& b) { return combine(a.value, b); });
    extent.def(("__r" + name + "__").c_str(),
               [combine](const Extent& b, const Expr& a) { return combine(a, b.value); });
  };
  both_ways("add", operator+);
  both_ways("sub", operator-);
  both_ways("mul", operator*);
  both_ways("floordiv", floor_div);
  both_ways("mod", floor_mod);
  extent.def("__str__", [](const Extent& self) { return program::to_text(self.value); });
}

void bind_definitions(nb::class_<Builder>& builder) {
  builder.def("set_label", &Builder::set_label)
      .def("shape", &Builder::shape)
      .def("broadcast", &Builder::broadcast)
      .def("simplified", [](Builder& b, const Expr& x) { return b.simplified(x); })
      .def("least",
           [](Builder& b, const Expr& x, const Expr& y) { return b.simplified(min(x, y)); })
      .def("most", [](Builder& b, const Expr& x, const Expr& y) { return b.simplified(max(x, y)); })
      .def("is_same", [](Builder& b, const Expr& x, const Expr& y) { return b.same(x, y); })
      .def("require_same",
           [](Builder& b, const Expr& x, const Expr& y) {
             b.require(eq(x, y), "the extents {} and {} differ", x, y);
           })
      .def("require_order",
           [](Builder& b, const Expr& x, const Expr& y) {
             b.require(le(x, y), "{} must not be over {}", x, y);
           })
      .def("size_from",
           [](Builder& b, Text formula, Text what) { return b.size_from(formula, what); })
      .def("input", [](Builder& b, Text name, Text type,
                       const Dims& shape) { return b.input(name, dtype_named(type), shape); })
      .def("define", [](Builder& b, Text type, const Dims& shape,
                        Text formula) { return b.define(dtype_named(type), shape, formula); })
      .def("map",
           [](Builder& b, Text type, Text pattern, const nb::args& operands) {
             return b.map_all(dtype_named(type), pattern, pieces_of(operands));
           })
      .def("update",
           [](Builder& b, const Buffer& source, const Dims& points, nb::handle target,
              Text assignment, Text value) {
             ops::Ranges ranges;
             ranges.add_all(points);
             return b.update(source, pieces_of(target), assignment, value, ranges);
           })
      .def("reshape", &Builder::reshape)
      .def("cast",
           [](Builder& b, Text type, const Buffer& x) { return b.cast(dtype_named(type), x); })
      .def("rounded_to", [](Builder& b, Text type,
                            const Buffer& x) { return rounded_to(b, dtype_named(type), x); })
      .def("branch",
           [](Builder& b, const Expr& condition, nb::handle if_true, nb::handle if_false) {
             return branch_on(
                 b, condition, [&] { return nb::cast<Buffers>(if_true()); },
                 [&] { return nb::cast<Buffers>(if_false()); });
           });
}

void bind_movement(nb::class_<Builder>& builder) {
  builder.def("transpose", ops::transpose)
      .def("concatenate", ops::concatenate)
      .def("wrapped", ops::wrapped)
      .def("true_positions", ops::true_positions)
      .def("view", [](Builder& b, const Buffer& x, const Dims& shape,
                      nb::handle subscripts) { return view(b, x, shape, pieces_of(subscripts)); })
      .def("pad", [](Builder& b, const Buffer& x, const std::vector<std::pair<Expr, Expr>>& amounts,
                     Text filler) {
        const auto padding = [](const auto& ends) { return ops::Padding{ends.first, ends.second}; };
        return pad(b, x, mapped(amounts, padding), filler);
      });
}

void bind_sums(nb::class_<Builder>& builder) {
  builder.def("mean_pool", ops::mean_pool)
      .def("peak_positions", ops::peak_positions)
      .def("scan", [](Builder& b, const Buffer& x, size_t axis,
                      Text combine) { return scan(b, x, axis, combine); })
      .def("matrix_product",
           [](Builder& b, const Buffer& x, const Buffer& y) {
             return matrix_product(b, ops::sum_type(x->dtype), {x}, {y});
           })
      .def("convolution",
           [](Builder& b, const Buffer& x, const Buffer& weights, const Windows& windows,
              const Expr& groups) {
             return convolution(b, ops::sum_type(x->dtype), {x}, {weights}, windows, groups);
           })
      .def("transposed_convolution",
           [](Builder& b, const Buffer& x, const Buffer& weights, const Windows& windows,
              const Expr& groups) {
             return transposed_convolution(b, ops::sum_type(x->dtype), x, weights, windows, groups);
           })
      .def("padded_for", [](Builder& b, const Buffer& x,
                            const Windows& windows) { return padded_for(b, x, windows, 0); })
      .def("pool", [](Builder& b, const Buffer& x, const Windows& windows, Text reducer,
                      Text filler) { return pool(b, x->dtype, x, windows, reducer, filler); })
      .def("reduce",
           [](Builder& b, Text type, const Buffer& x, Text reducer, const Axes& axes,
              bool keeps_axes) {
             return reduce(b, dtype_named(type), x, {reducer, axes, keeps_axes});
           })
      .def("softmax", [](Builder& b, const Buffer& x,
                         const Axes& axes) { return softmax(b, x->dtype, x, axes); })
      .def("log_softmax", [](Builder& b, const Buffer& x,
                             const Axes& axes) { return log_softmax(b, x->dtype, x, axes); })
      .def("moments", [](Builder& b, const Buffer& x, const Axes& axes) {
        const auto [mean, centered, variance] = moments(b, x, axes);
        return std::tuple(mean, centered, variance);
      });
}

void bind_functions(nb::class_<Builder>& builder) {
  builder.def("truncated_quotient", ops::truncated_quotient)
      .def("truncated_remainder", ops::truncated_remainder)
      .def("integer_power", ops::integer_power)
      .def("softplus", ops::softplus)
      .def("sinh", ops::hyperbolic_sine)
      .def("cosh", ops::hyperbolic_cosine)
      .def("asin", ops::arc_sine)
      .def("acos", ops::arc_cosine)
      .def("asinh", ops::area_sine)
      .def("acosh", ops::area_cosine)
      .def("atanh", ops::area_tangent)
      .def("gelu_by_tanh", [](Builder& b, const Buffer& x) { return gelu_by_tanh(b, x->dtype, x); })
      .def("uniform", [](Builder& b, Text type,
                         const Dims& shape) { return uniform(b, dtype_named(type), shape, 0); })
      .def("normal", [](Builder& b, Text type, const Dims& shape) {
        return normal(b, dtype_named(type), shape, 0);
      });
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_extent(module);
  nb::class_<Buffer>(module, "Tensor")
      .def_prop_ro("dtype", [](const Buffer& self) { return to_str(name_of(self->dtype)); })
      .def_prop_ro("rank", ops::rank_of)
      .def("__str__", ops::name_in_formulas);
  nb::class_<Window>(module, "Window")
      .def("__init__", [](Window* self, const Expr& taps, int64_t stride, int64_t dilation,
                          const Expr& padding, const Expr& places) {
        new (self) Window{taps, stride, dilation, {padding, padding}, places};
      });
  nb::class_<Builder> builder(module, "Builder");
  bind_definitions(builder);
  bind_movement(builder);
  bind_sums(builder);
  bind_functions(builder);
}

}  // namespace tw::python
