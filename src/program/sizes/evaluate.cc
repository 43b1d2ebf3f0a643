#include "program/sizes/evaluate.h"

#include <algorithm>
#include <cmath>

#include "front/lang/operations.h"
#include "front/lang/typing.h"
#include "ir/build.h"
#include "program/terms.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::program {
namespace {

using Kind = Term::Kind;

/// Reads within reads. A longer chain is evaluated in pieces, so that the stack stays shallow.
constexpr int kMostDepth = 32;
/// The terms that one request may evaluate.
constexpr int64_t kMostSteps = int64_t{1} << 22;

/// Thrown to have an element evaluated before the one that needs it.
struct Postponed {
  Value value;
  std::vector<int64_t> position;
};

/// Fills in the types, as the checker of kernels does.
void add_types(Term& term, const Program& graph, DType own, bool in_subscript) {
  const bool positional = term.kind == Kind::reduction && lang::finds_position(term.word);
  for (Term& operand : term.operands) {
    add_types(operand, graph, own, term.kind == Kind::read || (in_subscript && !positional));
  }
  for (lang::Range& range : term.ranges) {
    if (range.start) add_types(*range.start, graph, own, true);
    if (range.end) add_types(*range.end, graph, own, true);
  }
  if (term.kind == Kind::read) {
    const std::optional<Value> read = value_read(term);
    const DType stored = read ? graph[*read].dtype : own;
    term.type = {is_narrow_float(stored) ? DType::f32 : stored};
  } else if (term.kind == Kind::name) {
    term.type = {DType::i64, true};
  } else if (positional) {
    term.type = {DType::i64};
  } else {
    static const lang::Text kNoText("", "formula");
    term.at = 0;
    for (lang::Name& relation : term.relations) relation.at = 0;
    term.type = lang::derive_type(term, kNoText);
  }
  if (in_subscript && is_integer(term.type.dtype)) term.type.dtype = DType::i64;
}

DType floats_for(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

}  // namespace

/// One evaluation of a node's definition.
class Evaluator::Formula {
 public:
  Formula(Evaluator& owner, Value self) : owner_(owner), math_(owner.arithmetic_), self_(self) {
    for (const Size& size : owner.graph_.sizes()) names_[size.var->name] = size.var;
  }

  Element defined_at(const lang::Definition& definition, const Dims& position) {
    for (size_t axis = 0; axis < position.size(); ++axis) names_[index_name(axis)] = position[axis];
    const DType stored = owner_.graph_[self_].dtype;
    return value_as(is_narrow_float(stored) ? DType::f32 : stored, definition.value);
  }

  /// `element`, after each write of the scatter that lands on it.
  Element updated_at(const lang::Definition& definition, const Dims& position, Element element) {
    const Node& node = owner_.graph_[self_];
    const std::string& assignment = definition.scatter->assignment.text;
    const std::string_view word = std::string_view(assignment).substr(0, assignment.size() - 1);
    const DType wide = is_narrow_float(node.dtype) ? DType::f32 : node.dtype;
    each_point(definition.indices, [&] {
      const Dims target = subscripts(definition.scatter->subscripts, node);
      for (size_t axis = 0; axis < target.size(); ++axis) {
        if (!owner_.extents_.decide(eq(target[axis], position[axis]))) return;
      }
      Element next = value_as(wide, definition.value);
      if (!word.empty())
        next = math_.apply(lang::binary_op(word), math_.convert(wide, element), next);
      element = next;
    });
    return element;
  }

 private:
  Element value_as(DType type, const Term& term) {
    return math_.convert(type, value(term, floats_for(type)));
  }
  Expr index(const Term& term) { return value_as(DType::i64, term).as_index(); }

  /// `floats` is the type that a term of float literals takes.
  Element value(const Term& term, DType floats) {
    if (++owner_.steps_ > kMostSteps) fail("a shape takes too long to work out");
    const DType type = term.type.adapts_as_float() ? floats : term.type.dtype;
    const auto operand = [&](size_t i) { return value_as(type, term.operands[i]); };
    switch (term.kind) {
      case Kind::integer: return {type, interp::whole(static_cast<int64_t>(term.integer))};
      case Kind::real: return {type, interp::real(round_to(type, term.real))};
      case Kind::name: return math_.integer(DType::i64, names_.at(term.word));
      case Kind::read: {
        const Value source = value_read(term).value_or(self_);
        return math_.convert(type,
                             owner_.read(source, subscripts(term.operands, owner_.graph_[source])));
      }
      case Kind::prefix:
        return math_.apply(term.word == "-" ? UnaryOp::neg : UnaryOp::invert, operand(0));
      case Kind::infix: return math_.apply(lang::binary_op(term.word), operand(0), operand(1));
      case Kind::logical: {
        const bool is_and = term.word == "and";
        const Element first = operand(0);
        if (first.is_number()) return (first.number.whole != 0) == is_and ? operand(1) : first;
        return math_.apply(is_and ? BinaryOp::bit_and : BinaryOp::bit_or, first, operand(1));
      }
      case Kind::comparison: return comparisons(term);
      case Kind::choice: {
        const Element condition = value(term.operands[1], DType::f32);
        if (condition.is_number()) return operand(condition.number.whole != 0 ? 0 : 2);
        return math_.choose(condition, operand(0), operand(2));
      }
      case Kind::call: return call(term, type);
      case Kind::reduction:
        return lang::finds_position(term.word) ? position(term) : reduction(term, type);
    }
    internal_error("unknown kind of term");
  }

  Dims subscripts(const Terms& terms, const Node& tensor) {
    Dims position = mapped(terms, [&](const Term& term) { return index(term); });
    for (size_t axis = 0; axis < position.size(); ++axis) {
      const Extents& extents = owner_.extents_;
      if (!extents.decide(le(0, position[axis])) ||
          !extents.decide(lt(position[axis], tensor.shape[axis]))) {
        fail("the index {} is out of range for the shape {}", extents.describe(position[axis]),
             extents.describe(tensor.shape));
      }
    }
    return position;
  }

  Element comparisons(const Term& chain) {
    Element all = {DType::boolean, interp::whole(1)};
    for (size_t i = 0; i < chain.relations.size() && !is_const(all.as_index(), 0); ++i) {
      const DType type =
          lang::common_type(chain.operands[i].type, chain.operands[i + 1].type).dtype;
      Element a = value_as(type, chain.operands[i]);
      Element b = value_as(type, chain.operands[i + 1]);
      std::string relation = chain.relations[i].text;
      if (relation[0] == '>') {
        std::swap(a, b);
        relation[0] = '<';
      }
      all = math_.apply(BinaryOp::bit_and, all, math_.apply(lang::binary_op(relation), a, b));
    }
    return all;
  }

  Element call(const Term& term, DType type) {
    if (const std::optional<DType> target = parse_dtype(term.word)) {
      return math_.convert(type, value_as(*target, term.operands[0]));
    }
    Element result = value_as(type, term.operands[0]);
    if (const auto op = lang::float_function(term.word)) return math_.apply(*op, result);
    if (term.word == "abs") return math_.apply(UnaryOp::abs, result);
    if (term.word == "relu") return math_.apply(BinaryOp::max, result, math_.convert(type, {}));
    for (size_t i = 1; i < term.operands.size(); ++i) {
      const bool raises = term.word == "max" || (term.word == "clamp" && i == 1);
      result = math_.apply(raises ? BinaryOp::max : BinaryOp::min, result,
                           value_as(type, term.operands[i]));
    }
    return result;
  }

  void each_point(std::span<const lang::Range> ranges, FunctionRef<void()> visit) {
    if (ranges.empty()) {
      visit();
      return;
    }
    const auto bound = [&](const Term& term) {
      return owner_.extents_.fixed(index(term), "the length of a reduction that decides a shape");
    };
    const int64_t end = bound(*ranges[0].end);
    for (int64_t k = ranges[0].start ? bound(*ranges[0].start) : 0; k < end; ++k) {
      names_[ranges[0].index.text] = k;
      each_point(ranges.subspan(1), visit);
    }
  }

  Element reduction(const Term& term, DType type) {
    const Reducer reducer = lang::reducer_of(term.word).value();
    const Expr identity = identity_of(reducer, type);
    Element result = {type, is_float(type) ? interp::real(identity.as<FloatImm>()->value)
                                           : interp::whole(as_int(identity).value())};
    each_point(term.ranges, [&] {
      result = math_.apply(operator_of(reducer), result, value_as(type, term.operands[0]));
    });
    return result;
  }

  /// `argmax`, `argmin` and the sorts.
  Element position(const Term& term) {
    std::vector<std::pair<Element, Expr>> keys;
    each_point(term.ranges, [&] {
      keys.emplace_back(value(term.operands[0], DType::f32), names_.at(term.ranges[0].index.text));
    });
    const bool sorts = term.operands.size() > 1;
    const bool descends = term.word == "argmax" || term.word == "argsort_descending";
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
    const int64_t place = sorts ? owner_.extents_.fixed(index(term.operands[1]), "a place") : 0;
    if (place < 0 || place >= std::ssize(keys)) fail("'{}' has no answer", term.word);
    return math_.integer(DType::i64, keys[place].second);
  }

  Evaluator& owner_;
  const ElementArithmetic& math_;
  Value self_;
  std::map<std::string, Expr> names_;
};

bool Evaluator::is_known(Value value) {
  while (is_known_.size() <= static_cast<size_t>(value)) {
    const Node& node = graph_[static_cast<Value>(is_known_.size())];
    is_known_.push_back(
        node.kind != Node::Kind::input &&
        all_of(operands_of(node), [&](Value operand) { return is_known(operand); }));
  }
  return is_known_[static_cast<size_t>(value)];
}

const lang::Definition& Evaluator::typed_definition(Value value) {
  const auto found = typed_.find(value);
  if (found != typed_.end()) return found->second;
  const Node& node = graph_[value];
  lang::Definition definition = node.definition;
  add_types(definition.value, graph_, node.dtype, false);
  if (definition.scatter) {
    for (Term& term : definition.scatter->subscripts) add_types(term, graph_, node.dtype, true);
    for (lang::Range& range : definition.indices) add_types(*range.end, graph_, node.dtype, true);
  }
  return typed_.emplace(value, std::move(definition)).first->second;
}

Element Evaluator::compute(Value value, const Dims& position) {
  const Node& node = graph_[value];
  const auto offset = [&] {
    Expr flat = 0;
    for (size_t axis = 0; axis < position.size(); ++axis) {
      flat = flat * node.shape[axis] + position[axis];
    }
    return extents_.simplified(flat);
  };
  switch (node.kind) {
    case Node::Kind::input: fail("a shape depends on the data of the input '{}'", node.label);
    case Node::Kind::constant:
      return {node.dtype, interp::read_element(node.data.get(), node.dtype,
                                               extents_.fixed(offset(), "a place in a constant"))};
    case Node::Kind::reshape: {
      Dims source = graph_[node.source].shape;
      Expr rest = offset();
      for (size_t axis = source.size(); axis-- > 0;) {
        const Expr extent = source[axis];
        source[axis] = extents_.simplified(floor_mod(rest, extent));
        rest = extents_.simplified(floor_div(rest, extent));
      }
      return read(node.source, source);
    }
    case Node::Kind::formula:
      return Formula(*this, value).defined_at(typed_definition(value), position);
    case Node::Kind::update:
      return Formula(*this, value)
          .updated_at(typed_definition(value), position, read(node.source, position));
  }
  internal_error("unknown kind of node");
}

Element Evaluator::read(Value value, const Dims& position) {
  if (graph_[value].kind == Node::Kind::constant) return compute(value, position);
  const bool is_fixed = all_of(position, [](const Expr& e) { return as_int(e).has_value(); });
  Place place = {value, mapped(position, [](const Expr& e) { return as_int(e).value_or(0); })};
  if (is_fixed) {
    if (const auto found = computed_.find(place); found != computed_.end()) return found->second;
    if (depth_ >= kMostDepth) throw Postponed{value, std::move(place.second)};
  } else if (depth_ >= 2 * kMostDepth) {
    extents_.fail_over_range("a shape is too complex to work out", product(position));
  }
  ++depth_;
  Element result = compute(value, position);
  --depth_;
  if (is_fixed) computed_.emplace(std::move(place), result);
  return result;
}

Element Evaluator::fixed_element(Value value, std::vector<int64_t> position) {
  std::vector<Postponed> waiting = {{value, std::move(position)}};
  while (true) {
    try {
      depth_ = 0;
      const Postponed& next = waiting.back();
      Element result = read(next.value, Dims(next.position.begin(), next.position.end()));
      waiting.pop_back();
      if (waiting.empty()) return result;
    } catch (Postponed& needed) {
      waiting.push_back(std::move(needed));
    }
  }
}

Element Evaluator::element(Value value, std::vector<int64_t> position) {
  steps_ = 0;
  return fixed_element(value, std::move(position));
}

std::vector<Element> Evaluator::elements(Value value) {
  steps_ = 0;
  const std::vector<int64_t> shape = mapped(graph_[value].shape, [&](const Expr& extent) {
    return extents_.fixed(extent, "the length of a list");
  });
  std::vector<Element> all;
  std::vector<int64_t> position(shape.size());
  for (bool more = !contains(shape, 0); more;) {
    all.push_back(fixed_element(value, position));
    more = false;
    for (size_t axis = shape.size(); !more && axis-- > 0;) {
      position[axis] = (position[axis] + 1) % shape[axis];
      more = position[axis] != 0;
    }
  }
  return all;
}

}  // namespace tw::program
