#include "interp/reference.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "interp/code.h"
#include "interp/estimate.h"
#include "interp/live_range.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {

using interp::Code;
using interp::Estimate;

namespace {

/// How deep evaluation may recurse. A long chain of stages would otherwise overflow the stack.
constexpr int kMostDepth = 1024;

struct Element {
  size_t buffer;
  int64_t position;
};

struct Index {
  size_t slot;
  int64_t extent;
};

/// A reduction axis, and the part of it that does anything.
struct Terms {
  Index index;
  Code first;
  Code end;
};

struct Formula {
  std::vector<Index> spatial;
  std::vector<Terms> reduced;
  Code value;
  Reducer reducer = Reducer::none;
  interp::Scalar identity{};
  std::unique_ptr<Formula> start;  ///< The initialiser of a scatter.
  /// While a scatter with no reducer takes its terms, the value that they find.
  std::optional<Estimate> so_far;
  std::unordered_map<int64_t, Estimate> known;
};

}  // namespace

class Reference::Evaluator {
 public:
  Evaluator(const Func& plain, std::span<const TensorView> tensors, std::span<const int64_t> sizes)
      : slots_(plain, tensors, sizes) {
    visit<Block>(plain.body, [&](const Block& block) { add_stage(block); });
    stages_.resize(slots_.buffers().size());
    values_ = slots_.initial_values();
    for (const TensorView& tensor : tensors) data_.push_back(tensor.data);
    for (const OldValue& old : plain.old_values)
      data_.push_back(tensors[slots_.slot_of(old.param)].data);
  }

  std::optional<Point> at(size_t output, int64_t position, int64_t last_work) {
    TW_CHECK(output < data_.size() && stages_[output].has_value());
    const interp::ShapedBuffer& shaped = slots_.buffers()[output];
    const DType type = shaped.buffer->dtype;
    TW_CHECK(position >= 0 && position < byte_size(type, shaped.shape) / size_of(type));

    // Where the recursion gets too deep, it unwinds and starts again from the element it needed.
    std::vector<Element> wanted = {{output, position}};
    Estimate result;
    last_work_ = last_work;
    while (!wanted.empty()) {
      postponed_.clear();
      result = element(wanted.back(), 0);
      if (work_ > last_work_) return std::nullopt;
      if (postponed_.empty()) wanted.pop_back();
      wanted.insert(wanted.end(), postponed_.begin(), postponed_.end());
    }
    return Point{interp::to_double(type, result.value), result.error,
                 is_float(type) ? 0 : result.value.whole};
  }

  int64_t work() const { return work_; }

 private:
  void add_stage(const Block& block) {
    const Store& store = store_of(block);
    Formula stage{.reducer = store.reducer};
    std::vector<Var> later = mapped(block.axes, [](const Axis& axis) { return axis.var; });
    for (const Axis& axis : block.axes) {
      const Index index = {slots_.bind(axis.var), slots_.extent(axis.extent)};
      if (axis.kind == AxisKind::spatial) {
        stage.spatial.push_back(index);
      } else {
        const auto live =
            interp::live_range(block, axis.var, later).value_or(interp::LiveRange{0, axis.extent});
        stage.reduced.push_back({index, slots_.compile(live.first), slots_.compile(live.end)});
      }
      later.erase(later.begin());
    }
    stage.value = slots_.compile(store.value);
    if (store.reducer != Reducer::none && !is_sort(store.reducer)) {
      stage.identity = slots_.compile(identity_of(store.reducer, store.buffer->dtype)).constant;
    }
    const size_t slot = slots_.slot_of(store.buffer);
    stages_.resize(slots_.buffers().size());
    std::optional<Formula>& earlier = stages_[slot];
    TW_CHECK(earlier.has_value() == (block.role == BlockRole::update));
    if (earlier) stage.start = std::make_unique<Formula>(*std::move(earlier));
    stages_[slot] = std::move(stage);
  }

  Estimate element(Element wanted, int depth) {
    std::optional<Formula>& stage = stages_[wanted.buffer];
    if (!stage) {
      TW_CHECK(wanted.buffer < data_.size());
      const DType type = slots_.buffers()[wanted.buffer].buffer->dtype;
      return {interp::read_element(data_[wanted.buffer], type, wanted.position)};
    }
    if (stage->so_far) return *stage->so_far;
    const auto found = stage->known.find(wanted.position);
    if (found != stage->known.end()) return found->second;
    if ((depth > kMostDepth || work_ > last_work_) && postponed_.empty())
      postponed_.push_back(wanted);
    if (!postponed_.empty()) return interp::kUnknown;

    // A scan comes back to its own stage, which then needs its indices again.
    const size_t outer = saved_.size();
    const auto each_slot = [&](const auto& f) {
      for (const Index& index : stage->spatial) f(values_[index.slot]);
      for (const Terms& terms : stage->reduced) f(values_[terms.index.slot]);
    };
    each_slot([&](interp::Scalar value) { saved_.push_back(value); });
    const Estimate result = compute_element(*stage, wanted.position, depth);
    size_t next = outer;
    each_slot([&](interp::Scalar& value) { value = saved_[next++]; });
    saved_.resize(outer);
    if (postponed_.empty()) stage->known.emplace(wanted.position, result);
    return result;
  }

  Estimate compute_element(Formula& stage, int64_t position, int depth) {
    int64_t rest = position;
    for (const Index& index : std::views::reverse(stage.spatial)) {
      values_[index.slot] = interp::whole(rest % index.extent);
      rest /= index.extent;
    }
    if (is_sort(stage.reducer)) return sort(stage, position, depth);
    if (stage.reducer == Reducer::none && !stage.start) return evaluate(stage.value, depth);
    if (stage.reducer == Reducer::none) {
      Estimate value = compute_element(*stage.start, position, depth);
      const bool is_sure = each_term(stage, 0, depth, [&] {
        stage.so_far = value;
        value = evaluate(stage.value, depth);
        stage.so_far.reset();
      });
      return is_sure ? value : interp::kUnknown;
    }
    interp::Accumulator total(stage.reducer, stage.value.type, stage.identity);
    if (stage.start) total.add(compute_element(*stage.start, position, depth));
    const bool is_sure = each_term(stage, 0, depth, [&] {
      if (const Code* term = taken_term(stage, depth)) total.add(evaluate(*term, depth + 1));
    });
    return is_sure ? total.result() : interp::kUnknown;
  }

  /// Null if a condition leaves the term out, so that it adds nothing to the bound on the error.
  const Code* taken_term(const Formula& stage, int depth) {
    const Code* term = &stage.value;
    while (term->kind == NodeKind::Select && term->operands[2].kind == NodeKind::IntImm &&
           term->operands[2].constant.whole == stage.identity.whole) {
      const Estimate holds = evaluate(term->operands[0], depth + 1);
      if (holds.is_unknown()) break;
      if (holds.value.whole == 0) return nullptr;
      term = &term->operands[1];
    }
    return term;
  }

  /// Returns false if rounding could change which terms there are.
  bool each_term(const Formula& stage, size_t level, int depth, FunctionRef<void()> take) {
    if (level == stage.reduced.size()) {
      take();
      return true;
    }
    const Terms& terms = stage.reduced[level];
    const Estimate first = evaluate(terms.first, depth);
    const Estimate end = evaluate(terms.end, depth);
    bool is_sure = !first.is_unknown() && !end.is_unknown();
    for (int64_t i = first.value.whole;
         is_sure && i < std::min(end.value.whole, terms.index.extent) && postponed_.empty(); ++i) {
      values_[terms.index.slot] = interp::whole(i);
      is_sure = each_term(stage, level + 1, depth + 1, take);
    }
    return is_sure;
  }

  /// Finds all places of the row at once. One is sure if rounding cannot move its key past a
  /// neighbour's.
  Estimate sort(Formula& stage, int64_t position, int depth) {
    std::vector<interp::Scalar> keys;
    double error = 0;
    each_term(stage, 0, depth, [&] {
      const Estimate key = evaluate(stage.value, depth + 1);
      keys.push_back(key.value);
      error = std::max(error, key.error);
    });
    if (!postponed_.empty()) return interp::kUnknown;
    const std::vector<int64_t> order = interp::sorted_order(keys, stage.value.type, stage.reducer);
    const auto is_apart = [&](int64_t a, int64_t b) {
      return a < 0 || b == std::ssize(order) ||
             std::abs(keys[order[a]].real - keys[order[b]].real) > 2 * error;
    };
    const int64_t places = stage.spatial.back().extent;
    for (int64_t place = 0; place < places; ++place) {
      const bool is_sure = error == 0 || (error != interp::kUnbounded &&
                                          is_apart(place - 1, place) && is_apart(place, place + 1));
      stage.known[position - position % places + place] =
          is_sure ? Estimate{interp::whole(order[place])} : interp::kUnknown;
    }
    return stage.known.at(position);
  }

  Estimate load(const Code& code, int depth) {
    int64_t position = 0;
    for (size_t i = 0; i < code.operands.size(); ++i) {
      const Estimate index = evaluate(code.operands[i], depth);
      if (index.is_unknown()) return interp::kUnknown;
      position = advance_position(position, index.value.whole, slots_.buffers()[code.slot], i);
    }
    return element({code.slot, position}, depth + 1);
  }

  Estimate evaluate(const Code& code, int depth) {
    if (code.kind == NodeKind::Variable) return {values_[code.slot]};
    return code.kind == NodeKind::IntImm ? Estimate{code.constant} : compute(code, depth + 1);
  }

  Estimate compute(const Code& code, int depth) {
    ++work_;
    if (code.kind == NodeKind::Load) return load(code, depth);
    const std::vector<Code>& operands = code.operands;
    const DType type = operands[0].type;
    const Estimate a = evaluate(operands[0], depth);
    if (a.is_unknown()) return interp::kUnknown;
    switch (code.kind) {
      case NodeKind::Binary: return estimate(code.binary, type, a, evaluate(operands[1], depth));
      case NodeKind::Unary: return estimate(code.unary, type, a);
      case NodeKind::Cast: return estimate_cast(code.type, type, a);
      case NodeKind::Select: return evaluate(operands[a.value.whole != 0 ? 1 : 2], depth);
      default:
        return {
            interp::whole(checked(code, a.value.whole, evaluate(operands[1], depth).value.whole))};
    }
  }

  interp::Slots slots_;
  std::vector<std::optional<Formula>> stages_;  // By the slot of the buffer; none for an input.
  std::vector<const void*> data_;
  std::vector<interp::Scalar> values_;
  std::vector<interp::Scalar> saved_;
  std::vector<Element> postponed_;
  int64_t work_ = 0;
  int64_t last_work_ = 0;
};

Reference::Reference(const Func& plain, std::span<const TensorView> tensors,
                     std::span<const int64_t> sizes)
    : evaluator_(std::make_unique<Evaluator>(plain, tensors, sizes)) {}

Reference::~Reference() = default;

Reference::Point Reference::at(size_t output_param, int64_t flat_position) {
  return *evaluator_->at(output_param, flat_position, INT64_MAX);
}

std::optional<Reference::Point> Reference::at(size_t output_param, int64_t flat_position,
                                              int64_t most_work) {
  return evaluator_->at(output_param, flat_position, work() + most_work);
}

int64_t Reference::work() const { return evaluator_->work(); }

}  // namespace tw
