#include "interp/reference.h"

#include <optional>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "interp/code.h"
#include "interp/estimate.h"
#include "ir/build.h"
#include "ir/rewrite.h"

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

struct Stage {
  std::vector<Index> spatial;
  std::vector<Index> reduced;
  Code value;
  Reducer reducer = Reducer::none;
  interp::Scalar identity{};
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
  }

  Point at(size_t output, int64_t position) {
    TW_CHECK(output < data_.size() && stages_[output].has_value());
    const interp::ShapedBuffer& shaped = slots_.buffers()[output];
    const DType type = shaped.buffer->dtype;
    TW_CHECK(position >= 0 && position < byte_size(type, shaped.shape) / size_of(type));

    // Where the recursion gets too deep, it unwinds and starts again from the element it needed.
    std::vector<Element> wanted = {{output, position}};
    Estimate result;
    while (!wanted.empty()) {
      postponed_.clear();
      result = element(wanted.back(), 0);
      if (postponed_.empty()) wanted.pop_back();
      wanted.insert(wanted.end(), postponed_.begin(), postponed_.end());
    }
    return {interp::to_double(type, result.value), result.error,
            is_float(type) ? 0 : result.value.whole};
  }

  int64_t work() const { return work_; }

 private:
  void add_stage(const Block& block) {
    const Store& store = store_of(block);
    Stage stage{.reducer = store.reducer};
    for (const Axis& axis : block.axes) {
      (axis.kind == AxisKind::spatial ? stage.spatial : stage.reduced)
          .push_back({slots_.bind(axis.var), slots_.extent(axis.extent)});
    }
    stage.value = slots_.compile(store.value);
    if (store.reducer != Reducer::none) {
      stage.identity = slots_.compile(identity_of(store.reducer, store.buffer->dtype)).constant;
    }
    const size_t slot = slots_.slot_of(store.buffer);
    stages_.resize(slots_.buffers().size());
    TW_CHECK(block.role == BlockRole::compute && !stages_[slot].has_value());
    stages_[slot] = std::move(stage);
  }

  Estimate element(Element wanted, int depth) {
    std::optional<Stage>& stage = stages_[wanted.buffer];
    if (!stage) {
      TW_CHECK(wanted.buffer < data_.size());
      const DType type = slots_.buffers()[wanted.buffer].buffer->dtype;
      return {interp::read_element(data_[wanted.buffer], type, wanted.position)};
    }
    const auto found = stage->known.find(wanted.position);
    if (found != stage->known.end()) return found->second;
    if (depth > kMostDepth && postponed_.empty()) postponed_.push_back(wanted);
    if (!postponed_.empty()) return interp::kUnknown;

    // No stage reads itself, so nothing else sets its indices meanwhile.
    int64_t rest = wanted.position;
    for (const Index& index : std::views::reverse(stage->spatial)) {
      values_[index.slot] = interp::whole(rest % index.extent);
      rest /= index.extent;
    }
    Estimate result;
    if (stage->reducer == Reducer::none) {
      result = evaluate(stage->value, depth);
    } else {
      interp::Accumulator total(stage->reducer, stage->value.type, stage->identity);
      accumulate(*stage, 0, total, depth);
      result = total.result();
    }
    if (postponed_.empty()) stage->known.emplace(wanted.position, result);
    return result;
  }

  void accumulate(const Stage& stage, size_t level, interp::Accumulator& total, int depth) {
    if (level == stage.reduced.size()) {
      total.add(evaluate(stage.value, depth));
      return;
    }
    const Index index = stage.reduced[level];
    for (int64_t i = 0; i < index.extent && postponed_.empty(); ++i) {
      values_[index.slot] = interp::whole(i);
      accumulate(stage, level + 1, total, depth + 1);
    }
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
  std::vector<std::optional<Stage>> stages_;  // By the slot of the buffer; none for an input.
  std::vector<const void*> data_;
  std::vector<interp::Scalar> values_;
  std::vector<Element> postponed_;
  int64_t work_ = 0;
};

Reference::Reference(const Func& plain, std::span<const TensorView> tensors,
                     std::span<const int64_t> sizes)
    : evaluator_(std::make_unique<Evaluator>(plain, tensors, sizes)) {}

Reference::Reference(Reference&& other) noexcept = default;
Reference& Reference::operator=(Reference&& other) noexcept = default;
Reference::~Reference() = default;

Reference::Point Reference::at(size_t output_param, int64_t flat_position) {
  return evaluator_->at(output_param, flat_position);
}

int64_t Reference::work() const { return evaluator_->work(); }

}  // namespace tw
