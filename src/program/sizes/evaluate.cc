#include "program/sizes/evaluate.h"

#include <algorithm>
#include <cmath>

#include "ir/build.h"
#include "program/dataflow.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Reads within reads. A longer chain is evaluated in pieces, so that the stack stays shallow.
constexpr int kMostDepth = 32;
/// The terms that one request may evaluate.
constexpr int64_t kMostSteps = int64_t{1} << 22;

/// Thrown to have an element evaluated before the one that needs it.
struct Postponed {
  Buffer tensor;
  std::vector<int64_t> position;
};

}  // namespace

/// One evaluation of an op's formulas. An `index` is worked out as an `i64`.
class Evaluator::Formula {
 public:
  explicit Formula(Evaluator& owner) : owner_(owner), math_(owner.arithmetic_) {}

  Element defined_at(const Define& define, const Dims& position) {
    for (size_t axis = 0; axis < position.size(); ++axis)
      indices_[define.axes[axis].var->id] = position[axis];
    return value(define.value);
  }

  /// `element`, after each write of the scatter that lands on it.
  Element updated_at(const Update& update, const Dims& position, Element element) {
    each_point(update.over, [&] {
      const Dims target = subscripts(*as_element(update.target));
      for (size_t axis = 0; axis < target.size(); ++axis) {
        if (!owner_.extents_.decide(eq(target[axis], position[axis]))) return;
      }
      const Element next = value(update.value);
      element =
          update.combine == Reducer::none
              ? next
              : math_.apply(operator_of(update.combine), math_.convert(next.dtype, element), next);
    });
    return element;
  }

 private:
  Element value(const Expr& e) {
    if (++owner_.steps_ > kMostSteps) fail("a shape takes too long to work out");
    const DType type = e.dtype() == DType::index ? DType::i64 : e.dtype();
    if (const auto whole = as_int(e)) return {type, interp::whole(*whole)};
    if (const auto* real = e.as<FloatImm>()) return {type, interp::real(real->value)};
    if (const auto* var = e.as<Variable>())
      return math_.integer(type, indices_.contains(var->id) ? indices_[var->id] : e);
    if (const auto* read = e.as<Load>()) return owner_.read(read->buffer, subscripts(*read));
    if (const auto* node = e.as<Cast>()) return math_.convert(type, value(node->value));
    if (const auto* node = e.as<Fit>()) return math_.convert(type, value(node->value));
    if (const auto* node = e.as<Unary>()) return math_.apply(node->op, value(node->a));
    if (const std::optional<Logical> node = as_logical(e)) {
      const Element a = value(node->a);
      if (a.is_number()) return (a.number.whole != 0) == node->runs_if ? value(node->b) : a;
      return math_.apply(node->runs_if ? BinaryOp::bit_and : BinaryOp::bit_or, a, value(node->b));
    }
    if (const auto* node = e.as<Binary>())
      return math_.apply(node->op, value(node->a), value(node->b));
    if (const auto* node = e.as<Select>()) {
      const Element condition = value(node->condition);
      if (condition.is_number())
        return value(condition.number.whole != 0 ? node->if_true : node->if_false);
      return math_.choose(condition, value(node->if_true), value(node->if_false));
    }
    const Reduce& node = *e.as<Reduce>();
    return gives_position(node) ? position(node) : reduction(node, type);
  }

  Dims subscripts(const Load& read) {
    Dims position = mapped(read.indices, [&](const Expr& e) { return value(e).as_index(); });
    const Dims& shape = read.buffer->shape;
    const Extents& extents = owner_.extents_;
    for (size_t axis = 0; axis < position.size(); ++axis) {
      if (!extents.decide(le(0, position[axis])) ||
          !extents.decide(lt(position[axis], shape[axis]))) {
        fail("the index {} is out of range for the shape {}", extents.describe(position[axis]),
             extents.describe(shape));
      }
    }
    return position;
  }

  void each_point(std::span<const IndexRange> ranges, FunctionRef<void()> visit) {
    if (ranges.empty()) {
      visit();
      return;
    }
    const auto bound = [&](const Expr& e) {
      return owner_.extents_.fixed(value(e).as_index(),
                                   "the length of a reduction that decides a shape");
    };
    const int64_t end = bound(ranges[0].end);
    for (int64_t k = ranges[0].start.defined() ? bound(ranges[0].start) : 0; k < end; ++k) {
      indices_[ranges[0].var->id] = k;
      each_point(ranges.subspan(1), visit);
    }
  }

  Element reduction(const Reduce& node, DType type) {
    Element result = value(identity_of(node.reducer, type));
    each_point(node.ranges,
               [&] { result = math_.apply(operator_of(node.reducer), result, value(node.term)); });
    return result;
  }

  /// `argmax`, `argmin` and the sorts.
  Element position(const Reduce& node) {
    std::vector<std::pair<Element, Expr>> keys;
    each_point(node.ranges,
               [&] { keys.emplace_back(value(node.term), indices_.at(node.ranges[0].var->id)); });
    const bool sorts = is_sort(node.reducer);
    const bool descends = node.reducer == Reducer::max || node.reducer == Reducer::descending;
    const auto is_nan = [](const Element& key) {
      return is_float(key.dtype) && key.is_number() && std::isnan(key.number.real);
    };
    std::ranges::stable_sort(keys, [&](const auto& a, const auto& b) {
      if (is_nan(a.first) != is_nan(b.first)) return is_nan(a.first) == (descends || !sorts);
      const Element less =
          math_.apply(BinaryOp::lt, (descends ? b : a).first, (descends ? a : b).first);
      if (less.is_number()) return less.number.whole != 0;
      owner_.extents_.fail_over_range("a shape depends on the order of extents", less.symbol);
    });
    const int64_t place =
        sorts ? owner_.extents_.fixed(value(node.place).as_index(), "a place") : 0;
    if (place < 0 || place >= std::ssize(keys)) fail("'{}' has no answer", word_for(node));
    return math_.integer(DType::i64, keys[place].second);
  }

  Evaluator& owner_;
  const ElementArithmetic& math_;
  std::map<uint64_t, Expr> indices_;
};

Element Evaluator::compute(const Buffer& tensor, const Dims& position) {
  const Op& op = program_[tensor];
  if (const auto original = originals_.find(tensor); original != originals_.end())
    return read(original->second, position);
  if (op.as<Input>() != nullptr) fail("a shape depends on the data of the input '{}'", op.label);
  if (!is_known(tensor) && (is_joint(op) || is_contraction(op)))
    fail("a shape depends on what {} computes", op.label);
  if (const auto* define = op.as<Define>()) return Formula(*this).defined_at(*define, position);
  if (const auto* update = op.as<Update>())
    return Formula(*this).updated_at(*update, position, read(update->old, position));

  Expr offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis)
    offset = offset * tensor->shape[axis] + position[axis];
  offset = extents_.simplified(offset);
  if (const auto* constant = op.as<Constant>()) {
    return {tensor->dtype, interp::read_element(constant->elements.data(), tensor->dtype,
                                                extents_.fixed(offset, "a place in a constant"))};
  }
  const Buffer source = source_of(op);
  Dims there(source->shape.size());
  for (size_t axis = there.size(); axis-- > 0;) {
    there[axis] = extents_.simplified(floor_mod(offset, source->shape[axis]));
    offset = extents_.simplified(floor_div(offset, source->shape[axis]));
  }
  return read(source, there);
}

Element Evaluator::read(const Buffer& tensor, const Dims& position) {
  if (program_[tensor].as<Constant>() != nullptr) return compute(tensor, position);
  const bool is_fixed = all_of(position, [](const Expr& e) { return as_int(e).has_value(); });
  Place place = {tensor, mapped(position, [](const Expr& e) { return as_int(e).value_or(0); })};
  if (is_fixed) {
    if (const auto found = computed_.find(place); found != computed_.end()) return found->second;
    if (depth_ >= kMostDepth) throw Postponed{tensor, std::move(place.second)};
  } else if (depth_ >= 2 * kMostDepth) {
    extents_.fail_over_range("a shape is too complex to work out", product(position));
  }
  ++depth_;
  Element result = compute(tensor, position);
  --depth_;
  if (is_fixed) computed_.emplace(std::move(place), result);
  return result;
}

Element Evaluator::fixed_element(const Buffer& tensor, std::vector<int64_t> position) {
  std::vector<Postponed> waiting = {{tensor, std::move(position)}};
  while (true) {
    try {
      depth_ = 0;
      const Postponed& next = waiting.back();
      Element result = read(next.tensor, Dims(next.position.begin(), next.position.end()));
      waiting.pop_back();
      if (waiting.empty()) return result;
    } catch (Postponed& needed) {
      waiting.push_back(std::move(needed));
    }
  }
}

std::vector<Element> Evaluator::elements(const Buffer& tensor) {
  steps_ = 0;
  return mapped(positions_in(tensor), [&](const auto& at) { return fixed_element(tensor, at); });
}

std::vector<std::optional<Element>> Evaluator::known_elements(const Buffer& tensor) {
  return mapped(positions_in(tensor), [&](const auto& at) -> std::optional<Element> {
    try {
      steps_ = 0;
      return fixed_element(tensor, at);
    } catch (const Error&) {
      // With sizes that a user can fix, saying so leads to better code.
      if (is_known(tensor) && !extents_.has_found_sizes()) throw;
      return std::nullopt;
    }
  });
}

std::optional<Element> Evaluator::element_if_known(const Buffer& scalar) {
  try {
    return elements(scalar).at(0);
  } catch (const Error&) {
    return std::nullopt;  // The compiled formula does what the evaluator cannot.
  }
}

std::vector<std::vector<int64_t>> Evaluator::positions_in(const Buffer& tensor) {
  const std::vector<int64_t> shape = mapped(tensor->shape, [&](const Expr& extent) {
    return extents_.fixed(extent, "the length of a list");
  });
  std::vector<std::vector<int64_t>> all;
  std::vector<int64_t> position(shape.size());
  for (bool more = !contains(shape, 0); more;) {
    all.push_back(position);
    more = false;
    for (size_t axis = shape.size(); !more && axis-- > 0;) {
      position[axis] = (position[axis] + 1) % shape[axis];
      more = position[axis] != 0;
    }
  }
  return all;
}

}  // namespace tw::program
