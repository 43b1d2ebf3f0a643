#include "program/state.h"

#include <algorithm>
#include <ranges>

#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "program/index_facts.h"
#include "program/sizes/sizing.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// How an output comes from its input: by an append, and then by scatters. Either may be lacking.
struct Change {
  Buffer old;
  Buffer appended;
  std::vector<Buffer> scatters;
};

std::string describe(const Sizing& sizing, const Buffer& tensor) {
  const auto spell = [&](const Expr& extent) { return spelled(sizing.in_named(extent)); };
  return fmt::format("{}[{}]", name_of(tensor->dtype), joined(mapped(tensor->shape, spell)));
}

std::optional<size_t> growing_axis(const Program& program, const HeldTensor& held,
                                   const Buffer& old, const Buffer& next) {
  std::vector<size_t> axes;
  const bool is_alike = old->dtype == next->dtype && old->shape.size() == next->shape.size();
  for (size_t axis = 0; is_alike && axis < old->shape.size(); ++axis) {
    if (!equal(old->shape[axis], next->shape[axis])) axes.push_back(axis);
  }
  if (!is_alike || axes.size() > 1) {
    fail("the output '{}' cannot feed the input '{}': it is {}, and the input is {}", held.output,
         held.input, describe(*program.sizing, next), describe(*program.sizing, old));
  }
  return axes.empty() ? std::nullopt : std::optional(axes[0]);
}

/// The value of a definition within `extent` elements of an axis, from `first` on.
Define part_of(const Program& program, const Op& op, size_t axis, const Expr& first,
               const Expr& extent) {
  Define part = {new_axes(op.tensor->shape)};
  part.axes[axis].end = program.simplified(extent);
  Dims at = indices_of(part.axes);
  at[axis] = at[axis] + first;
  part.value = value_at(*op.as<Define>(), at);
  tidy(program, part);
  return part;
}

Define tail_of(const Program& program, const Op& op, size_t axis, const Expr& length) {
  return part_of(program, op, axis, length, op.tensor->shape[axis] - length);
}

bool only_appends(const Program& program, const Op& op, const Buffer& old, size_t axis) {
  const Expr& length = old->shape[axis];
  if (!is_map(op) || !program.facts().proves(le(length, op.tensor->shape[axis]))) return false;
  const Define head = part_of(program, op, axis, 0, length);
  Define kept = {head.axes, element(old, indices_of(head.axes))};
  tidy(program, kept);
  return equal(head.value, kept.value) &&
         !loads_from(tail_of(program, op, axis, length).value, old);
}

bool is_copy_of(const Op& op, const Buffer& old) {
  const Load* read = is_map(op) ? as_element(op.as<Define>()->value) : nullptr;
  return op.tensor == old || (op.as<View>() != nullptr && source_of(op) == old) ||
         (read != nullptr && read->buffer == old && reads_in_place(*op.as<Define>(), *read) &&
          equal(op.tensor->shape, old->shape));
}

/// Whether a scatter can be made in place, and be undone for less than a copy would cost.
bool is_reversible(const Program& program, const Op& op) {
  const Update& update = *op.as<Update>();
  const auto is_fixed = [&](const IndexRange& range) {
    return fixed_extent(program, range).has_value();
  };
  const auto reads_old = [&](const Expr& formula) { return loads_from(formula, update.old); };
  return update.combine == Reducer::none && all_of(update.over, is_fixed) &&
         !any_of(formulas_of(op), reads_old) &&
         !equal(program.simplified(product(ends_of(update.over))),
                program.simplified(product(op.tensor->shape)));
}

std::optional<Change> change_in_place(const Program& program, const std::map<Buffer, Uses>& uses,
                                      const Buffer& old, Buffer next, std::optional<size_t> axis) {
  const auto has_one_use = [&](const Buffer& tensor) {
    const auto is_own = [&](const Output& output) { return output.tensor == tensor; };
    return uses.at(tensor).readers.size() == 1 && !any_of(program.outputs, is_own);
  };
  Change change = {old};
  for (; program[next].as<Update>() != nullptr; next = source_of(program[next])) {
    if (!is_reversible(program, program[next]) || !has_one_use(source_of(program[next])))
      return std::nullopt;
    change.scatters.insert(change.scatters.begin(), next);
  }
  if (!axis) return next == old ? std::optional(change) : std::nullopt;
  // An append leaves what the other readers see.
  if (!only_appends(program, program[next], old, *axis) ||
      !(change.scatters.empty() || has_one_use(old))) {
    return std::nullopt;
  }
  change.appended = next;
  return change;
}

/// Settles the sizes that only the state's inputs show.
class HiddenSizes {
 public:
  HiddenSizes(const Program& program, HeldState& state)
      : program_(program), state_(state), sizing_(*program.sizing) {}

  Sizing settle() && {
    for (const HeldTensor& held : state_.tensors) {
      if (held.growing_axis) take_length(held);
    }
    for (const HeldTensor& held : state_.tensors) sizing_.input_shapes.erase(held.input);
    for (size_t size = sizing_.named.size(); size-- > 0;) {
      if (!is_shown(size)) replace(size);
    }
    if (state_.length.defined()) {
      const int64_t capacity = sizing_.named[position_of(state_.length)].hi;
      sizing_.requirements.insert(
          sizing_.requirements.begin(),
          {fmt::format("the state has room for a length of {}, with what a call adds", capacity),
           capacity - sizing_.in_named(first_->shape[*first_->growing_axis])});
    }
    return std::move(sizing_);
  }

 private:
  size_t position_of(const Expr& size) const {
    const auto is_it = [&](const Size& named) { return named.var.same_as(size); };
    return std::ranges::find_if(sizing_.named, is_it) - sizing_.named.begin();
  }

  void take_length(const HeldTensor& held) {
    const size_t axis = *held.growing_axis;
    const Expr& extent = sizing_.input_shapes.at(held.input)[axis];
    const size_t size = position_of(extent);
    if (size == sizing_.named.size() || sizing_.named[size].lo != 0) {
      fail("the state '{}' grows along axis {}, so the size of that axis needs a range from 0",
           held.input, axis);
    }
    if (first_ == nullptr) {
      first_ = &held;
      state_.length = Var(extent);
    }
    if (!equal(sizing_.values[size], sizing_.values[position_of(state_.length)]) ||
        !equal(held.shape[axis], first_->shape[*first_->growing_axis])) {
      fail("a state has one length, but '{}' and '{}' need not be equally long", first_->input,
           held.input);
    }
  }

  bool is_shown(size_t size) const {
    const Var& var = sizing_.named[size].var;
    return var.same_as(state_.length) || any_of(sizing_.input_shapes, [&](const auto& input) {
             return contains_equal(input.second, var);
           });
  }

  Expr equal_of(size_t size) const {
    if (as_int(sizing_.values[size])) return sizing_.values[size];
    for (size_t other = 0; other < sizing_.named.size(); ++other) {
      if (is_shown(other) && equal(sizing_.values[other], sizing_.values[size]))
        return sizing_.named[other].var;
    }
    fail("only the state of '{}' has the size {}, so it needs one value", program_.name,
         spelled(sizing_.named[size].var));
  }

  void replace(size_t size) {
    const Substitution value = {{sizing_.named[size].var, equal_of(size)}};
    for (Expr& origin : sizing_.origins) origin = substitute(origin, value);
    for (Requirement& own : sizing_.requirements) own.margin = substitute(own.margin, value);
    sizing_.named.erase(sizing_.named.begin() + static_cast<ptrdiff_t>(size));
    sizing_.values.erase(sizing_.values.begin() + static_cast<ptrdiff_t>(size));
  }

  const Program& program_;
  HeldState& state_;
  Sizing sizing_;
  const HeldTensor* first_ = nullptr;  // That grows.
};

class InPlace;

/// What puts back the elements that a scatter replaced.
struct Undo {
  InPlace* tensor;
  std::string label;
  Update update;
};

/// One tensor of the state, as the ops that change it in place are added to a new program.
class InPlace {
 public:
  InPlace(Change change, const HeldTensor& held, std::vector<Undo>& undos)
      : change_(std::move(change)), held_(held), undos_(undos) {}

  std::vector<Buffer> tensors() const {
    std::vector<Buffer> all = change_.scatters;
    all.push_back(change_.old);
    if (change_.appended.defined()) all.push_back(change_.appended);
    return all;
  }

  /// For the op of one of those. What it gives has the shape that the model sees.
  Buffer make(Program& made, const Op& op) {
    const Buffer& seen = op.tensor;
    const std::string& label = op.label;
    if (seen == change_.old) {
      Dims shape = seen->shape;
      if (held_.room > 0) shape[*held_.growing_axis] = held_.room;
      input_ = latest_ = made.add({{seen->name, seen->dtype, shape}, label, Input{}});
    } else if (seen == change_.appended) {
      append_tail(made, op);
    } else {
      scatter(made, op);
    }
    if (held_.room == 0) return latest_;
    return made.add(defining(made.new_tensor(seen->dtype, seen->shape), label,
                             [&](const Dims& at) { return element(latest_, at); }));
  }

  Output output() const { return {held_.output, latest_, input_}; }

  /// `update` may name the latest tensor, or any earlier one, as its target.
  void add(Program& made, const std::string& label, Update update) {
    const Buffer next = made.new_tensor(latest_->dtype, latest_->shape);
    update.old = latest_;
    update.target = element(next, as_element(update.target)->indices);
    update.value = as_stored(next->dtype, update.value);
    latest_ = made.add({next, label, std::move(update)});
  }

 private:
  void append_tail(Program& made, const Op& op) {
    const size_t axis = *held_.growing_axis;
    const Expr& length = change_.old->shape[axis];
    const Define tail = tail_of(made, op, axis, length);
    Dims at = indices_of(tail.axes);
    at[axis] = length + at[axis];
    add(made, op.label,
        {{}, tail.axes, element(latest_, at), Reducer::none, tail.value, Update::OnState::write});
  }

  void scatter(Program& made, const Op& op) {
    Update write = *op.as<Update>();
    Dims at = as_element(write.target)->indices;
    Dims inside = at;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const Expr& extent = op.tensor->shape[axis];
      const std::optional<size_t> own = axis_of(write.over, at[axis]);
      if (own && made.facts().proves(le(write.over[*own].end, extent))) continue;
      const Expr zero = number(DType::i64, 0);
      const Expr last = widened(latest_->shape[axis] - 1);
      inside[axis] = binary(BinaryOp::min, binary(BinaryOp::max, widened(at[axis]), zero), last);
      // The room after the end is as far out of range as what is past it.
      if (held_.room > 0 && axis == held_.growing_axis) {
        at[axis] =
            select(lt(widened(at[axis]), widened(extent)), widened(at[axis]), widened(held_.room));
      }
    }
    const Dims extents = ends_of(write.over);
    const Buffer saved =
        made.add(defining(made.new_tensor(latest_->dtype, extents), op.label, [&](const Dims& own) {
          return at_indices(element(latest_, inside), write.over, own);
        }));
    const IndexRanges points = new_axes(extents);
    undos_.push_back({this, op.label,
                      Update{{},
                             points,
                             at_indices(element(latest_, inside), write.over, indices_of(points)),
                             Reducer::none,
                             element(saved, indices_of(points)),
                             Update::OnState::undo}});
    write.target = element(latest_, at);
    write.on_state = Update::OnState::write;
    add(made, op.label, std::move(write));
  }

  Change change_;
  const HeldTensor& held_;
  Buffer input_;
  Buffer latest_;
  std::vector<Undo>& undos_;
};

}  // namespace

Program hold_state(const Program& program, const StatePairs& pairs) {
  const std::map<Buffer, Uses> uses = uses_of(program);
  const auto state = std::make_shared<HeldState>();
  state->tensors.reserve(pairs.size());
  std::map<std::string, InPlace> in_place;  // By the output's name.
  std::map<Buffer, InPlace*> owners;
  std::vector<Undo> undos;
  for (const Op& op : program.ops()) {
    const Buffer& old = op.tensor;
    if (op.as<Input>() == nullptr || !pairs.contains(old->name)) continue;
    HeldTensor& held = state->tensors.emplace_back(HeldTensor{old->name, pairs.at(old->name)});
    const Buffer& next = std::ranges::find(program.outputs, held.output, &Output::name)->tensor;
    if (is_copy_of(program[next], old)) {
      fail(
          "the output '{}' is the input '{}' unchanged, so as a state it would stay empty or zero; "
          "name the other pairs",
          held.output, held.input);
    }
    held.shape = next->shape;
    for (const Expr& extent : held.shape) {
      if (!program.sizing->is_found(program.sizing->in_named(extent))) continue;
      fail("the output '{}' cannot be a state, since its shape depends on data", held.output);
    }
    held.growing_axis = growing_axis(program, held, old, next);
    const auto is_next = [&](const Output& output) { return output.tensor == next; };
    const auto change = change_in_place(program, uses, old, next, held.growing_axis);
    if (!change || std::ranges::count_if(program.outputs, is_next) > 1) continue;
    held.is_in_place = true;
    if (held.growing_axis) held.room = program.facts().bounds(next->shape[*held.growing_axis]).hi;
    InPlace& own = in_place.try_emplace(held.output, *change, held, undos).first->second;
    for (const Buffer& tensor : own.tensors()) owners[tensor] = &own;
  }
  const auto sizing = std::make_shared<const Sizing>(HiddenSizes(program, *state).settle());
  Program result = rebuild(program, [&](Program& made, Op op) {
    const auto owner = owners.find(op.tensor);
    return owner != owners.end() ? owner->second->make(made, op) : made.add(std::move(op));
  });
  // The last comes first, since its subscripts may be from another tensor of the state.
  for (const Undo& undo : std::views::reverse(undos))
    undo.tensor->add(result, undo.label, undo.update);
  for (Output& output : result.outputs) {
    if (in_place.contains(output.name)) output = in_place.at(output.name).output();
  }
  result.sizing = sizing;
  result.state = state;
  return result;
}

}  // namespace tw::program
