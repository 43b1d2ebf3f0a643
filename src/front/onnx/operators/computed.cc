#include "front/onnx/operators/computed.h"

namespace tw::onnx {
namespace {

std::string title_of_axis(size_t axis) { return text("axis {}", axis); }

/// Where an element that is `position` from the start of an axis of `length` comes from.
std::string mirrored_at(std::string_view mode, const std::string& position,
                        const std::string& length) {
  if (mode == "edge") return text("clamp({}, 0, {} - 1)", position, length);
  if (mode == "wrap") return text("{} % {}", position, length);
  return text("({1} - 1 - abs({0} % (2 * {1} - 2) - ({1} - 1)))", position, length);
}

}  // namespace

std::optional<Dims> if_known(const Pieces& amounts) {
  const Dims known = mapped(amounts, [](const Piece& amount) { return amount.index; });
  return all_of(known, [](const Expr& e) { return e.defined(); }) ? std::optional(known)
                                                                  : std::nullopt;
}

Dims reshaped_extents(Builder& b, const Buffer& x, const Pieces& stated, bool allows_zero) {
  if (std::optional<Dims> known = if_known(stated)) return *std::move(known);
  const Expr count = b.count(x);
  const std::vector<std::string> copied = mapped(axes_between(0, stated.size()), [&](size_t axis) {
    if (allows_zero || axis >= rank_of(x)) return text("i64({})", stated[axis]);
    return text("i64({1} if {0} == 0 else {0})", stated[axis], b.extent(x, axis));
  });
  // With two that are -1 it is negative.
  const std::string others = text("(-1 * {})", joined(copied, " * "));
  return mapped(axes_between(0, stated.size()), [&](size_t axis) {
    if (stated[axis].index.defined()) return stated[axis].index;
    return b.size_from(text("{1} // {2} if {0} == -1 else {0}", copied[axis], count, others),
                       title_of_axis(axis), b.proves(lt(0, count)) ? count : kMostFound);
  });
}

Buffer expanded_by_data(Builder& b, const Buffer& x, const Pieces& stated) {
  const size_t rank = std::max(rank_of(x), stated.size());
  const Dims own = Dims(rank - rank_of(x), 1) + b.shape(x);
  const Pieces wanted = Pieces(rank - stated.size(), 1) + stated;
  Dims shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Expr& from = own[axis];
    const Expr to = wanted[axis].index.defined()
                        ? b.broadcast({from}, {wanted[axis].index})[0]
                        : b.size_from(text("{1} if {0} == 1 else {0}", wanted[axis], from),
                                      title_of_axis(axis));
    if (b.truth_of(eq(from, 1)) == false) {
      b.require(eq(from, to), "the shape {} does not broadcast", b.shape(x));
    } else if (!is_const(from, 1) && !b.same(from, to)) {
      b.check_stretches(from, to);
    }
    shape.push_back(to);
  }
  return b.define(x->dtype, shape, b.stretched({x}, shape, indices(rank)));
}

Stretch sliced_by_data(Builder& b, const Expr& extent, const Piece& start, const Piece& end,
                       int64_t step) {
  const auto within = [&](const Piece& stated, int64_t least) {
    return text("clamp(i64({0}) + ({1} if {0} < 0 else 0), {2}, {3})", stated, extent, least,
                step > 0 ? extent : extent - 1);
  };
  const std::string first = within(start, 0);
  const std::string span =
      step > 0 ? text("{} - {}", within(end, 0), first) : text("{} - {}", first, within(end, -1));
  return {b.size_from(text("max({}, 0)", first), "the start", extent),
          b.size_from(text("max(({0} + {1} - 1) // {1}, 0)", span, std::abs(step)), "the length",
                      extent)};
}

Buffer padded_by_data(Builder& b, const Buffer& x, const Axes& axes, const Pieces& amounts,
                      std::string_view mode, const Piece& filler) {
  Dims shape = b.shape(x);
  Pieces subscripts = indices(shape.size());
  std::vector<std::string> inside;
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = axes[i];
    const Piece& before = amounts[i];
    const Piece& after = amounts[axes.size() + i];
    if (if_known({before, after}) && is_const(before.index, 0) && is_const(after.index, 0))
      continue;
    const Expr extent = shape[axis];
    const std::string total = text("{} + {} + {}", before, extent, after);
    if (mode == "constant") {
      shape[axis] = b.size_from(total, title_of_axis(axis));
      subscripts[axis] = text("{} - {}", index(axis), before);
      inside.push_back(text("0 <= {} < {}", subscripts[axis], extent));
      continue;
    }
    // What is cut off is not mirrored, so something must be left.
    const std::string left = text("({} + min({}, 0) + min({}, 0))", extent, before, after);
    shape[axis] =
        b.size_from(text("{0} if {1} > 0 or {0} <= 0 else -1", total, left), title_of_axis(axis));
    subscripts[axis] =
        text("{} - min({}, 0)",
             mirrored_at(mode, text("({} - max({}, 0))", index(axis), before), left), before);
  }
  return b.define(x->dtype, shape, guarded(read(x, subscripts), inside, filler));
}

}  // namespace tw::onnx
