// Branches and loops.
#include "front/operators/control.h"

#include "front/onnx/growth.h"
#include "front/onnx/operators/sequences.h"
#include "front/operators/movement.h"

namespace tw::onnx {
namespace {

/// The one element of a `bool` input, as 0 or 1.
Expr truth_in(Builder& b, const Buffer& condition) {
  if (condition->dtype != DType::boolean)
    fail("a condition is {}, but must be bool", name_of(condition->dtype));
  return b.size_from(text("i64({})", b.scalar(condition)), "the condition", 1);
}

const Buffer& tensor_in(const Value& value, std::string_view what) {
  if (value.kind != Value::Kind::tensor) fail("{} must be a tensor", what);
  return value.tensors[0];
}

bool is_like(const Value& one, const Value& other) {
  return one.kind == other.kind && one.tensors.size() == other.tensors.size() &&
         one.has_scalars == other.has_scalars && one.small == other.small;
}

/// The key under which the space remembers that a sequence is not of one length.
std::string length_key(Builder& b, size_t position) {
  return text("{} length {}", b.space().label(), position);
}

[[noreturn]] void let_length_vary(Builder& b, const std::string& key) {
  b.space().let_vary(key);
  fail("the length of a sequence varies");
}

/// What the branches of an `If` give. Sequences that differ in length pass as rows.
class BranchValues {
 public:
  BranchValues(Builder& b, size_t count)
      : b_(b), keys_(mapped(axes_between(0, count), [&](size_t i) { return length_key(b, i); })) {}

  Buffers add(Values values) {
    Buffers tensors;
    for (size_t i = 0; i < values.size(); ++i) {
      Value& own = values[i];
      if (own.is_sequence() && b_.space().varies(keys_[i])) {
        own = own.tensors.empty() ? Value(Value::Kind::rows, Buffers(2)) : as_rows(b_, own);
      } else if (own.is_sequence() && !sides_.empty() && sides_[0][i].is_sequence() &&
                 !is_like(own, sides_[0][i])) {
        let_length_vary(b_, keys_[i]);
      }
      append(tensors, own.tensors);
    }
    sides_.push_back(std::move(values));
    return tensors;
  }

  Values joined(const Buffers& tensors) const {
    auto next = tensors.begin();
    return mapped(axes_between(0, keys_.size()), [&](size_t i) {
      Value value = sides_[is_blank(sides_.front()[i]) ? sides_.size() - 1 : 0][i];
      const Value other = is_blank(sides_.back()[i]) ? value : sides_.back()[i];
      if (!is_like(value, other)) fail("its branches must give the same kinds of value");
      for (Buffer& tensor : value.tensors) tensor = *next++;
      if (!value.length.defined() || !other.length.defined() ||
          !b_.space().is_in_scope(value.length) || !b_.same(value.length, other.length))
        value.length = {};
      return is_blank(value) ? Value(Value::Kind::list, {}) : value;
    });
  }

 private:
  /// Whether it is an empty sequence, whose items have no type yet.
  static bool is_blank(const Value& value) {
    return value.kind == Value::Kind::rows && !value.tensors[0].defined();
  }

  Builder& b_;
  std::vector<std::string> keys_;
  std::vector<Values> sides_;
};

Values conditional(Builder& b, const Call& call) {
  const Expr condition = truth_in(b, call["condition"]);
  if (as_int(condition))
    return call.run(is_const(condition, 0) ? "else_branch" : "then_branch", {});
  // A branch that a call may take must be supported.
  for (const std::string_view name : {"then_branch", "else_branch"})
    require_supported(call.body(name));
  const size_t count = call.body("then_branch").outputs.size();
  if (const size_t other = call.body("else_branch").outputs.size(); other != count)
    fail("its branches give {} and {} values", count, other);
  BranchValues values(b, count);
  const auto take = [&](std::string_view name) { return values.add(call.run(name, {})); };
  try {
    return values.joined(branch_on(
        b, condition, [&] { return take("then_branch"); }, [&] { return take("else_branch"); }));
  } catch (const Error& error) {
    if (b.space().is_found(condition)) throw;
    b.fail_over_range(text("its condition differs within the ranges, and {}", error.what()),
                      condition);
  }
}

/// A trip's value, as one row.
Buffer as_row(Builder& b, const Value& value) {
  const Buffer& tensor = tensor_in(value, "what each trip gives");
  return b.reshape(tensor, Dims{1} + b.shape(tensor));
}

/// A value that only grows is not handed from trip to trip, which would copy it. Each trip starts
/// from an empty one, and what they give is joined.
class LoopValue {
 public:
  LoopValue(Value first, bool grows, std::string key)
      : first_(std::move(first)), grows_(grows), key_(std::move(key)) {
    if (first_.kind == Value::Kind::none) fail("a loop cannot carry an empty optional value");
  }

  void start(Builder& b, Buffers& carried) {
    if (grows_) return;
    if (b.space().varies(key_)) first_ = as_rows(b, first_);
    place_ = carried.size();
    append(carried, first_.tensors);
  }

  Value handed(Builder& b, const Buffers& carried) const {
    if (!grows_) return like(first_, carried);
    if (first_.is_sequence()) return {Value::Kind::list, {}};
    const Buffer& first = first_.tensors[0];
    b.require_rank(first, 1, kMaxRank, "what a loop joins to");
    return {b.define(first->dtype, with(b.shape(first), 0, 0), zero(first->dtype)), first_.small};
  }

  void hand_on(Builder& b, const Value& next, Trip& trip) {
    if (next.is_sequence() != first_.is_sequence() || next.kind == Value::Kind::none)
      fail("a value that it carries changes its kind");
    const bool stays_list = first_.kind == Value::Kind::list && !grows_;
    if (stays_list && !is_like(first_, next)) let_length_vary(b, key_);
    const bool adds_nothing = grows_ && next.tensors.empty();
    next_ = next.is_sequence() && !stays_list && !adds_nothing ? as_rows(b, next) : next;
    if (grows_ && !adds_nothing) {
      place_ = trip.rows.size();
      if (!first_.tensors.empty()) trip.shapes_before[place_] = b.shape(first_.tensors[0]);
    }
    append(grows_ ? trip.rows : trip.carried, next_.tensors);
  }

  Value last(Builder& b, const LoopEnd& end) const {
    if (!grows_) return like(first_, end.carried);
    Value added = like(next_, end.rows);
    if (!first_.is_sequence())
      return {concatenate(b, first_.tensors + added.tensors, 0), first_.small};
    if (next_.length.defined() && as_int(next_.length)) added.length = next_.length;
    return chained(b, first_, added);
  }

 private:
  Value like(Value value, const Buffers& all) const {
    for (size_t i = place_; Buffer& tensor : value.tensors) tensor = all[i++];
    value.length = value.has_scalars ? 1 : Expr();
    return value;
  }

  Value first_;
  Value next_;
  bool grows_;
  std::string key_;
  size_t place_ = 0;  // Among what is carried, or among the rows.
};

void require_ports(const Body& body, size_t inputs, size_t least_outputs) {
  require_supported(body);
  if (body.inputs.size() != inputs)
    fail("its body takes {} inputs, but is given {}", body.inputs.size(), inputs);
  if (body.outputs.size() < least_outputs)
    fail("its body gives {} outputs, but must give at least {}", body.outputs.size(),
         least_outputs);
}

Expr most_trips_of(Builder& b, const Call& call) {
  if (!call.has("trips")) return {};
  // Exporters write the greatest integer for a loop that only its condition ends.
  const Piece stated = call.amounts("trips").at(0);
  if (!stated.index.defined())
    return b.size_from(text("clamp({}, 0, {})", stated, kMostFound), "the number of trips");
  return b.proves(le(kMaxExtent, stated.index)) ? Expr() : stated.index;
}

Values loop(Builder& b, const Call& call) {
  const Body& body = call.body("body");
  const size_t count = std::max(call.values().size(), kLoopInputs) - kLoopInputs;
  require_ports(body, count + kLoopInputs, count + 1);
  LoopStart start = {most_trips_of(b, call),
                     call.has("condition") ? truth_in(b, call["condition"]) : 1};
  // The body may be invalid for the shapes of such a call, as where it reads an empty tensor.
  const bool has_no_trips = is_const(start.goes_on, 0) ||
                            (start.most_trips.defined() && b.proves(le(start.most_trips, 0)));
  if (has_no_trips && count > 0 && body.outputs.size() == count + 1)
    return {call.values().begin() + kLoopInputs, call.values().end()};
  std::vector<LoopValue> values;
  for (size_t i = 0; i < count; ++i) {
    values.emplace_back(call.values()[i + kLoopInputs], only_grows(body, i), length_key(b, i))
        .start(b, start.carried);
  }
  const std::string label = b.space().label();
  const LoopEnd end = repeat(b, start, [&](const Expr& number, const Buffers& carried) {
    Values given = {b.define(DType::i64, {}, "{}", number),
                    b.define(DType::boolean, {}, "bool(1)")};
    for (const LoopValue& value : values) given.push_back(value.handed(b, carried));
    const Values results = call.run("body", given);
    b.set_label(label);
    Trip trip = {truth_in(b, tensor_in(results[0], "the condition"))};
    for (size_t i = 0; i < count; ++i) values[i].hand_on(b, results[i + 1], trip);
    for (size_t i = count + 1; i < results.size(); ++i) trip.rows.push_back(as_row(b, results[i]));
    return trip;
  });
  Values results = mapped(values, [&](const LoopValue& value) { return value.last(b, end); });
  append(results, std::span(end.rows).last(body.outputs.size() - count - 1));
  return results;
}

/// What a list of a `Scan` has for one of its `count` inputs or outputs.
int64_t setting_of(const Call& call, std::string_view name, size_t which, size_t count) {
  const std::vector<int64_t> list = call.integers(name);
  if (!list.empty()) require_length(list, count, name);
  return list.empty() ? 0 : list[which];
}

size_t scanned_axis(const Call& call, std::string_view name, size_t which, const Buffers& all) {
  const auto rank = static_cast<int64_t>(rank_of(all[which]));
  const int64_t axis = setting_of(call, name, which, all.size());
  if (axis < -rank || axis >= rank)
    fail("'{}' holds {}, which is out of range for rank {}", name, axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Buffers scan_slices(Builder& b, const Call& call) {
  const Buffers inputs = call.inputs();
  const int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs)) fail("'num_scan_inputs' is {}", scanned);
  const Buffers states(inputs.begin(), inputs.end() - scanned);
  const Buffers series(inputs.end() - scanned, inputs.end());
  require_ports(call.body("body"), inputs.size(), states.size());
  const Axes axes = mapped(axes_between(0, series.size()), [&](size_t i) {
    return scanned_axis(call, "scan_input_axes", i, series);
  });
  const Expr length = b.extent(series[0], axes[0]);
  for (size_t i = 1; i < series.size(); ++i)
    b.require(eq(b.extent(series[i], axes[i]), length), "what it scans has the lengths {} and {}",
              length, b.extent(series[i], axes[i]));
  const LoopEnd end =
      repeat(b, {length, 1, states}, [&](const Expr& number, const Buffers& carried) {
        Values given(carried.begin(), carried.end());
        for (size_t i = 0; i < series.size(); ++i) {
          const bool goes_back = setting_of(call, "scan_input_directions", i, series.size()) != 0;
          const Dims own = b.shape(series[i]);
          const Piece step = goes_back ? length - 1 - number : number;
          given.emplace_back(
              view(b, series[i], part(own, 0, axes[i]) + part(own, axes[i] + 1, own.size()),
                   indices(axes[i]) + Pieces{step} + indices(axes[i], own.size() - 1)));
        }
        Trip trip;
        for (const Value& result : call.run("body", given)) {
          if (trip.carried.size() < states.size()) {
            trip.carried.push_back(tensor_in(result, "a state"));
          } else {
            trip.rows.push_back(as_row(b, result));
          }
        }
        return trip;
      });
  return end.carried + mapped(axes_between(0, end.rows.size()), [&](size_t i) {
           const bool goes_back =
               setting_of(call, "scan_output_directions", i, end.rows.size()) != 0;
           return first_axis_to(b, goes_back ? reversed(b, end.rows[i], 0) : end.rows[i],
                                scanned_axis(call, "scan_output_axes", i, end.rows));
         });
}

constexpr Operator kControlOperators[] = {
    {"If", 1, "$condition:B", "then_branch:graph else_branch:graph", conditional, "", "y*",
     "If its condition is known, only the branch that is taken has to be supported."},
    {"Loop", 1, "trips:I? condition:B? values:X?*", "body:graph", loop, "", "y*",
     "The body's condition counts even without a first one, as in ONNX Runtime."},
    {"Scan", 9, "x:V*",
     "body:graph num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     scan_slices, "", "y*"},
};

}  // namespace

Operators control_operators() { return kControlOperators; }

}  // namespace tw::onnx
