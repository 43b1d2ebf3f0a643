#include "front/operators/control.h"

#include <array>

#include "program/limits.h"
#include "support/error.h"

namespace tw::ops {
namespace {

using Role = Output::Role;

struct Side {
  FlowBlock block;
  Buffers results;
  std::optional<std::string> fault;
};

Side side_of(Builder& b, FunctionRef<Buffers()> make) {
  Side side;
  try {
    side.block = b.flow().block([&] {
      side.results = mapped(
          make(), [&](const Buffer& own) { return own.defined() ? b.flow().shared(own) : own; });
    });
  } catch (const program::NoSingleForm&) {
    throw;
  } catch (const Error& error) {
    if (!b.space().is_steady()) throw;
    side.fault = error.what();
    side.block.checks = {{error.what(), -1}};
  }
  return side;
}

void require_alike(const Builder& b, const Buffer& one, const Buffer& other, size_t position) {
  if (one->dtype == other->dtype && rank_of(one) == rank_of(other)) return;
  fail("its value number {} may be {}{} or {}{}, but must have one type and one rank", position + 1,
       name_of(one->dtype), b.describe(b.shape(one)), name_of(other->dtype),
       b.describe(b.shape(other)));
}

/// A tensor of no rows, which is otherwise like one that a block has made.
Buffer empty_like(Builder& b, const Buffer& tensor) {
  const Dims shape = mapped(b.shape(tensor), [&](const Expr& extent) {
    return b.space().is_in_scope(extent) ? extent : 0;
  });
  return b.define(tensor->dtype, with(shape, 0, 0), zero(tensor->dtype));
}

class LoopMaker {
 public:
  LoopMaker(Builder& b, const LoopStart& start) : b_(b), start_(start) {
    loop_.label = b.space().label();
  }

  LoopEnd make(FunctionRef<Trip(const Expr&, const Buffers&)> body) && {
    const Expr& most = start_.most_trips;
    const int64_t limit = most.defined() ? std::max<int64_t>(b_.bounds(most).hi, 1) : kMaxExtent;
    done_ = carry("the trips so far", {0, limit}, 0);
    const Carried goes_on = carry("the condition", {0, 1}, start_.goes_on);
    loop_.condition = most.defined() ? min(goes_on.size, most - done_.size) : Expr(goes_on.size);
    trip_ = b_.space().abbreviate(done_.size, {0, limit - 1});

    Trip trip;
    loop_.body = b_.flow().block(
        [&] {
          const Buffers handed =
              mapped(axes_between(0, start_.carried.size()), [&](size_t i) { return receive(i); });
          trip = body(trip_, handed);
          b_.set_label(loop_.label);
          for (size_t i = 0; i < handed.size(); ++i) hand_on(i, handed[i], trip.carried.at(i));
          for (size_t i = 0; i < trip.rows.size(); ++i)
            append_rows(trip.rows[i], trip.shapes_before[i]);
        },
        trip_);
    next_.sizes.emplace_back(done_.named, done_.size + 1);
    next_.sizes.emplace_back(goes_on.named, trip.goes_on);
    loop_.body.ending = std::move(next_);

    const bool is_counted = most.defined() && is_const(trip.goes_on, 1);
    LoopEnd end = {is_counted ? b_.simplified(max(most, 0) * start_.goes_on) : last_of(done_.size)};
    for (const Result& result : results_) {
      Dims shape = mapped(result.shape, [&](const Expr& extent) { return last_of(extent); });
      if (result.is_per_trip) shape[0] = end.trips * shape[0];
      const Buffer tensor = b_.from_flow(result.input->dtype, shape);
      loop_.finish.tensors.push_back({result.input->name, tensor->name});
      (end.carried.size() < start_.carried.size() ? end.carried : end.rows).push_back(tensor);
    }
    b_.flow().add({std::move(loop_)});
    return end;
  }

 private:
  /// A size that each trip hands to the next.
  using Carried = SizeSpace::Found;
  struct Result {
    Buffer input;
    Dims shape;                ///< Each extent is a carried size, or one from around the loop.
    bool is_per_trip = false;  ///< The first is what each trip adds.
  };

  Carried carry(const std::string& what, Interval range, const Expr& first) {
    const Carried size = b_.space().find(what, range, /*is_solvable=*/false);
    loop_.start.sizes.emplace_back(size.named, first);
    carried_.push_back(size);
    return size;
  }

  /// The extent after the loop, where no carried size may be used.
  Expr last_of(const Expr& extent) {
    const auto is_it = [&](const Carried& own) { return own.size.same_as(extent); };
    if (!any_of(carried_, is_it)) return extent;
    const Carried last = b_.space().find("a last size", b_.bounds(extent), /*is_solvable=*/true);
    loop_.finish.sizes.emplace_back(last.named, extent);
    return last.size;
  }

  std::string key_of(size_t position, size_t axis) const {
    return fmt::format("{} {} {}", loop_.label, position, axis);
  }

  Buffer receive(size_t position) {
    const Buffer& first = start_.carried[position];
    Dims shape = b_.shape(first);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!b_.space().varies(key_of(position, axis))) continue;
      const std::string what = fmt::format("axis {} of value number {}", axis, position + 1);
      shape[axis] = carry(what, {0, kMostFound}, shape[axis]).size;
    }
    const Buffer handed = b_.from_flow(first->dtype, shape);
    loop_.start.tensors.push_back({b_.flow().new_output(first, Role::moved), handed->name});
    results_.push_back({handed, shape});
    return handed;
  }

  /// An axis is taken to keep its extent. If it does not, the model is translated again.
  void hand_on(size_t position, const Buffer& handed, const Buffer& next) {
    require_alike(b_, handed, next, position);
    for (size_t axis = 0; axis < rank_of(next); ++axis) {
      const Expr& own = results_[position].shape[axis];
      const auto carried = std::ranges::find_if(
          carried_, [&](const Carried& each) { return each.size.same_as(own); });
      if (carried != carried_.end()) {
        next_.sizes.emplace_back(carried->named, b_.extent(next, axis));
      } else if (!b_.same(own, b_.extent(next, axis))) {
        b_.space().let_vary(key_of(position, axis));
      }
    }
    next_.tensors.push_back(
        {b_.flow().new_output(b_.flow().shared(next), Role::moved), handed->name});
  }

  bool is_invariant(const Expr& extent) const {
    return all_of(variables_of(extent), [&](const Var& size) { return size->id < done_.size->id; });
  }

  void append_rows(const Buffer& rows, const Dims& shape_before) {
    const Dims own = b_.shape(rows);
    Result result = {.shape = own, .is_per_trip = is_invariant(own[0])};
    Expr offset = trip_ * own[0];
    if (!result.is_per_trip) {
      const Carried total = carry("the rows so far", {0, kMostFound}, 0);
      next_.sizes.emplace_back(total.named, total.size + own[0]);
      result.shape[0] = offset = total.size;
    }
    for (size_t axis = 1; axis < own.size(); ++axis) {
      if (is_invariant(own[axis])) continue;
      const Carried before = carry(text("axis {} in the trip before", axis), {0, kMostFound},
                                   axis < shape_before.size() ? shape_before[axis] : 0);
      next_.sizes.emplace_back(before.named, own[axis]);
      b_.space().check_in_block(
          loop_.label + " joins what its trips give, so those may differ only along axis 0",
          eq(min(done_.size, 1) * (before.size - own[axis]), 0));
      result.shape[axis] = before.size;
    }
    result.input = b_.from_flow(rows->dtype, with(own, 0, offset + own[0]));
    Ranges ranges;
    const Pieces here = ranges.add_all(own);
    const Buffer grown = b_.update(result.input, with(here, 0, offset + here[0].index), "=",
                                   read(rows, here), ranges, Update::OnState::write);
    loop_.stacks.push_back(
        {b_.flow().new_output(grown, Role::shared, result.input), result.input->name});
    results_.push_back(std::move(result));
  }

  Builder& b_;
  const LoopStart& start_;
  Loop loop_;
  Handover next_;
  std::vector<Carried> carried_;
  Carried done_;
  Expr trip_;
  std::vector<Result> results_;  // Of what is carried, and then of the rows.
};

}  // namespace

Buffers branch_on(Builder& b, const Expr& condition, FunctionRef<Buffers()> if_true,
                  FunctionRef<Buffers()> if_false) {
  const std::string label = b.space().label();
  std::array<Side, 2> sides = {side_of(b, if_true), side_of(b, if_false)};
  b.set_label(label);
  if (sides[0].fault && sides[1].fault) fail("{}", *sides[0].fault);
  Buffers& one = sides[sides[0].fault ? 1 : 0].results;
  Buffers& other = sides[sides[1].fault ? 0 : 1].results;
  if (one.size() != other.size())
    fail("its branches give {} and {} values", one.size(), other.size());
  const auto each_side = [&](FunctionRef<void(Handover&, const Buffers&)> use) {
    for (Side& side : sides) {
      if (!side.fault) use(side.block.ending, side.results);
    }
  };
  Buffers results = mapped(axes_between(0, one.size()), [&](size_t i) {
    if (!one[i].defined() && !other[i].defined()) return Buffer();
    if (!one[i].defined()) one[i] = empty_like(b, other[i]);
    if (!other[i].defined()) other[i] = empty_like(b, one[i]);
    require_alike(b, one[i], other[i], i);
    Dims shape = b.shape(one[i]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr rival = b.extent(other[i], axis);
      if (b.space().is_in_scope(shape[axis]) && b.same(shape[axis], rival)) continue;
      Interval range = hull(b.bounds(shape[axis]), b.bounds(rival));
      range = {std::max<int64_t>(range.lo, 0), std::min(range.hi, kMaxExtent)};
      if (range.is_point()) range.hi += 1;
      const SizeSpace::Found found = b.space().find(
          fmt::format("axis {} of value number {}", axis, i + 1), range, /*is_solvable=*/true);
      each_side([&](Handover& ending, const Buffers& own) {
        ending.sizes.emplace_back(found.named, b.extent(own[i], axis));
      });
      shape[axis] = found.size;
    }
    Buffer result = b.from_flow(one[i]->dtype, shape);
    each_side([&](Handover& ending, const Buffers& own) {
      ending.tensors.push_back({b.flow().new_output(own[i], Role::moved), result->name});
    });
    return result;
  });
  b.flow().add({Branch{condition, std::move(sides[0].block), std::move(sides[1].block)}});
  return results;
}

LoopEnd repeat(Builder& b, const LoopStart& start,
               FunctionRef<Trip(const Expr&, const Buffers&)> body) {
  LoopStart own = start;
  for (Buffer& tensor : own.carried) tensor = b.flow().shared(tensor);
  return LoopMaker(b, own).make(body);
}

}  // namespace tw::ops
