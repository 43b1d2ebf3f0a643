#include "interp/interpret.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "interp/actions.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace interp {
namespace {

/// A count of the allocations and concurrent iterations so far. Stamping each element with one
/// makes it free to forget a buffer's contents, and tells which iteration touched an element.
using Time = uint64_t;

struct History {
  Time written;
  Time read;
  double carry;  ///< What a sum of floats has rounded off so far.
};

struct Memory {
  ShapedBuffer shaped;
  void* data = nullptr;
  bool read_only = false;
  const void* overwritten = nullptr;  ///< For an old value: where compiled code would read it.
  Time born = 0;  ///< What is older belongs to an earlier allocation. 0 outside any.
  Tensor storage;
  Tensor history;
};

/// A running loop whose iterations may overlap in time.
struct ConcurrentLoop {
  const Action* action;
  Time start;
  Time iteration_start;
};

std::string element_name(const ShapedBuffer& in, int64_t position) {
  std::vector<std::string> indices(in.shape.size());
  for (size_t i = indices.size(); i-- > 0; position /= in.shape[i]) {
    indices[i] = std::to_string(position % in.shape[i]);
  }
  return fmt::format("{}[{}]", in.buffer->name, joined(indices));
}

class Machine {
 public:
  Machine(const Func& func, std::span<const TensorView> tensors, const Slots& slots)
      : values_(slots.initial_values()) {
    std::vector<Buffer> placed;
    visit<Allocate>(func.body, [&](const Allocate& node) { placed.push_back(node.buffer); });
    for (const ShapedBuffer& shaped : slots.buffers()) {
      const size_t slot = memories_.size();
      Memory& memory = memories_.emplace_back(Memory{shaped});
      if (slot < tensors.size()) {
        memory.data = tensors[slot].data;
        memory.read_only = !is_written(func.params[slot].role);
      } else if (const Param* param = find_param(func, shaped.buffer)) {
        const TensorView& inout = tensors[param - func.params.data()];
        memory.storage = Tensor::copy_of(inout);
        memory.data = memory.storage.data();
        memory.overwritten = inout.data;
        memory.read_only = true;
      } else {
        memory.storage = Tensor(shaped.buffer->dtype, shaped.shape);
        memory.data = memory.storage.data();
      }
      if (memory.read_only) continue;
      Shape words = shaped.shape;
      words.push_back(sizeof(History) / sizeof(uint64_t));
      memory.history = Tensor(DType::u64, words);
      std::ranges::fill(memory.history.elements<History>(), History{});
      if (!contains(placed, shaped.buffer)) memory.born = now_;
    }
  }

  void run(const Action& action) {
    switch (action.kind) {
      case Action::Kind::sequence: break;
      case Action::Kind::loop: loop(action); return;
      case Action::Kind::sort: sort(action); return;
      case Action::Kind::guard:
        for (const Code& term : action.operands) {
          if (evaluate(term).whole == 0) return;
        }
        break;
      case Action::Kind::let: values_[action.slot] = evaluate(action.operands[0]); break;
      case Action::Kind::axis: {
        const Scalar value = values_[action.slot] = evaluate(action.operands[0]);
        if (value.whole < 0 || value.whole >= action.extent) return;
        break;
      }
      case Action::Kind::store: store(action); return;
      case Action::Kind::allocate:
        memories_[action.slot].born = ++now_;
        run(action.body[0]);
        memories_[action.slot].born = 0;
        return;
    }
    for (const Action& inner : action.body) run(inner);
  }

  void check_written(size_t slot) const {
    const Memory& memory = memories_[slot];
    if (memory.read_only) return;
    const auto history = memory.history.elements<History>();
    const auto missed = std::ranges::find(history, Time{0}, &History::written);
    if (missed == history.end()) return;
    internal_error("the output {} is never written",
                   element_name(memory.shaped, missed - history.begin()));
  }

 private:
  void loop(const Action& action) {
    const int64_t extent = evaluate(action.operands[0]).whole;
    const bool concurrent = is_concurrent(action.loop_kind);
    if (concurrent) loops_.push_back({&action, ++now_});
    for (int64_t i = evaluate(action.operands[1]).whole; i < extent; ++i) {
      if (concurrent) loops_.back().iteration_start = ++now_;
      values_[action.slot] = whole(i);
      run(action.body[0]);
    }
    if (concurrent) loops_.pop_back();
  }

  void sort(const Action& action) {
    const int64_t places = evaluate(action.operands[0]).whole;
    values_[action.slot] = whole(0);
    if (places > 0) run(action.body[0]);
    if (keys_.empty()) return;
    const Action& store = *sorted_store_;
    const auto order =
        sorted_order(std::exchange(keys_, {}), store.operands.back().type, store.reducer);
    for (int64_t place = 0; place < places; ++place) {
      write(memories_[store.slot], first_place_ + place, whole(order.at(place)), Reducer::none);
    }
  }

  /// The running loop in another iteration of which `time` lies, if there is one.
  const Action* racing_loop(const Memory& memory, Time time) const {
    if (time < memory.born) return nullptr;
    for (const ConcurrentLoop& loop : loops_) {
      if (time >= loop.start && time < loop.iteration_start) return loop.action;
    }
    return nullptr;
  }

  [[noreturn]] static void race(const Action& loop, const Memory& memory, int64_t position) {
    internal_error("iterations of the {} loop '{}' race on {}", name_of(loop.loop_kind), loop.name,
                   element_name(memory.shaped, position));
  }

  static History& history_of(const Memory& memory, int64_t position) {
    if (memory.born == 0) {
      internal_error("'{}' is used outside its allocation", memory.shaped.buffer->name);
    }
    return memory.history.elements<History>()[position];
  }

  static void require_written(const Memory& memory, int64_t position, const History& history) {
    if (history.written >= memory.born) return;
    internal_error("{} is read, but was never written", element_name(memory.shaped, position));
  }

  int64_t position_in(const Memory& memory, const std::vector<Code>& indices) {
    int64_t position = 0;
    for (size_t i = 0; i < memory.shaped.shape.size(); ++i) {
      position = advance_position(position, evaluate(indices[i]).whole, memory.shaped, i);
    }
    return position;
  }

  Scalar load(const Code& code) {
    const Memory& memory = memories_[code.slot];
    const int64_t position = position_in(memory, code.operands);
    if (!memory.read_only) {
      History& history = history_of(memory, position);
      require_written(memory, position, history);
      if (const Action* loop = racing_loop(memory, history.written)) race(*loop, memory, position);
      // A read by another iteration is the one that a later write would race with, so it stays.
      if (racing_loop(memory, history.read) == nullptr) history.read = now_;
    }
    if (const int64_t width = size_of(code.type);
        memory.overwritten != nullptr &&
        std::memcmp(static_cast<const char*>(memory.data) + position * width,
                    static_cast<const char*>(memory.overwritten) + position * width, width) != 0) {
      internal_error("{} is read, but is already overwritten",
                     element_name(memory.shaped, position));
    }
    return read_element(memory.data, code.type, position);
  }

  void store(const Action& action) {
    const Memory& memory = memories_[action.slot];
    if (memory.read_only) internal_error("the input '{}' is written", memory.shaped.buffer->name);
    const int64_t position = position_in(memory, action.operands);
    const Scalar value = evaluate(action.operands.back());
    if (!is_sort(action.reducer)) {
      write(memory, position, value, action.reducer);
      return;
    }
    keys_.push_back(value);
    sorted_store_ = &action;
    first_place_ = position;
  }

  void write(const Memory& memory, int64_t position, Scalar value, Reducer reducer) {
    const DType type = memory.shaped.buffer->dtype;
    History& history = history_of(memory, position);
    const bool reduces = reducer != Reducer::none;
    if (const Action* loop = racing_loop(memory, history.read)) race(*loop, memory, position);
    if (const Action* loop = racing_loop(memory, history.written)) {
      // The lanes of a vector, and the threads of a block, combine their terms in order.
      const bool combines =
          loop->loop_kind == LoopKind::vectorized || is_bound_to_threads(loop->loop_kind);
      if (!reduces || !combines) race(*loop, memory, position);
    }
    const double carry = std::exchange(history.carry, 0);
    if (reduces) {
      require_written(memory, position, history);
      const Scalar old = read_element(memory.data, type, position);
      if (reducer == Reducer::sum && is_float(type)) {
        // Kahan's summation, so that a long sum does not drift.
        const double term = value.real + carry;
        value = apply(BinaryOp::add, type, old, real(term));
        if (const double lost = term - (value.real - old.real); std::isfinite(lost))
          history.carry = lost;
      } else {
        value = apply(operator_of(reducer), type, old, value);
      }
    }
    history.written = now_;
    write_element(memory.data, type, position, value);
  }

  Scalar evaluate(const Code& code) {
    if (code.kind == NodeKind::Variable) return values_[code.slot];
    return code.kind == NodeKind::IntImm ? code.constant : compute(code);
  }

  Scalar compute(const Code& code) {
    if (code.kind == NodeKind::Load) return load(code);
    const std::vector<Code>& operands = code.operands;
    const DType type = operands[0].type;
    const Scalar a = evaluate(operands[0]);
    switch (code.kind) {
      case NodeKind::Binary: return apply(code.binary, type, a, evaluate(operands[1]));
      case NodeKind::Unary: return apply(code.unary, type, a);
      case NodeKind::Cast: return convert(code.type, type, a);
      case NodeKind::MulAdd: {
        const Scalar product = apply(BinaryOp::mul, type, a, evaluate(operands[1]));
        return apply(BinaryOp::add, type, product, evaluate(operands[2]));
      }
      case NodeKind::Select: return evaluate(operands[a.whole != 0 ? 1 : 2]);
      default: return whole(checked(code, a.whole, evaluate(operands[1]).whole));
    }
  }

  std::vector<Scalar> values_;
  std::vector<Memory> memories_;
  std::vector<ConcurrentLoop> loops_;
  Time now_ = 1;
  // Of the sort that is running.
  std::vector<Scalar> keys_;
  const Action* sorted_store_ = nullptr;
  int64_t first_place_ = 0;
};

}  // namespace
}  // namespace interp

void interpret(const Func& func, std::span<const TensorView> tensors,
               std::span<const int64_t> sizes) {
  interp::Slots slots(func, tensors, sizes);
  const interp::Action program = interp::action_of(func.body, slots);
  interp::Machine machine(func, tensors, slots);
  machine.run(program);
  for (size_t slot = 0; slot < func.params.size(); ++slot) machine.check_written(slot);
}

}  // namespace tw
