// Across kernels, what "program/stages/deferred_checks.h" does within one.
#include <algorithm>
#include <ranges>

#include "arith/simplify.h"
#include "front/lang/operations.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "program/passes/passes.h"
#include "program/rebuild.h"
#include "support/lists.h"

namespace tw::program {
namespace {

using Kind = Term::Kind;

// A longer fault is a node of its own, and is not written into each reader's.
constexpr size_t kLongestFault = 24;

Term choice_term(Term if_true, Term condition, Term if_false) {
  return {.kind = Kind::choice,
          .at = 0,
          .word = "if",
          .operands = {std::move(if_true), std::move(condition), std::move(if_false)}};
}

/// The first of a term's operands that is evaluated only under a condition.
size_t first_lazy_operand(const Term& term) {
  if (term.kind == Kind::logical) return 1;
  return term.kind == Kind::comparison ? 2 : term.operands.size();
}

std::map<std::string, Expr> sizes_of(const Program& graph) {
  std::map<std::string, Expr> sizes;
  for (const Size& size : graph.sizes()) sizes.emplace(size.var->name, size.var);
  return sizes;
}

/// The indices of a formula or of a scatter.
std::vector<lang::Range> ranges_of(const Node& node) {
  std::vector<lang::Range> ranges = node.definition.indices;
  for (size_t axis = 0; node.kind == Node::Kind::formula && axis < node.shape.size(); ++axis)
    ranges.push_back({{index_name(axis)}, std::nullopt, term_of(node.shape[axis])});
  return ranges;
}

/// The values of which the outputs are known to use every element. An update, a scan and a sort
/// count as such, since they are never fused.
class WholeUse {
 public:
  explicit WholeUse(const Program& graph)
      : graph_(graph), sizes_(sizes_of(graph)), facts_(graph.facts()) {
    for (const Output& output : graph.outputs()) is_whole_[output.value] = true;
    PerValue<Uses> uses = uses_of(graph);
    const std::vector<Value> values = graph.values();
    for (const Value value : std::views::reverse(values)) {
      const Node& node = graph[value];
      if (is_ordered(node) && !uses[value].readers.empty()) is_whole_[value] = true;
      if (!is_whole_[value]) continue;
      if (node.kind == Node::Kind::reshape || node.kind == Node::Kind::update)
        is_whole_[node.source] = true;
      if (node.kind != Node::Kind::formula && node.kind != Node::Kind::update) continue;
      note_reads(node.definition.value, ranges_of(node));
      if (!node.definition.scatter) continue;
      for (const Term& subscript : node.definition.scatter->subscripts)
        note_reads(subscript, ranges_of(node));
    }
  }

  bool operator()(Value value) { return is_whole_[value]; }

 private:
  void note_reads(const Term& term, std::vector<lang::Range> ranges) {
    if (term.kind == Kind::choice) {
      note_reads(term.operands[1], std::move(ranges));
      return;
    }
    if (const auto read = value_read(term); read && !is_whole_[*read])
      is_whole_[*read] = reads_all(term, ranges);
    append(ranges, term.ranges);
    for (size_t i = 0; i < first_lazy_operand(term); ++i) note_reads(term.operands[i], ranges);
  }

  bool reads_all(const Term& read, std::vector<lang::Range> ranges) {
    const Dims& shape = graph_[*value_read(read)].shape;
    const Facts::Scope scope(facts_);
    const auto reaches = [&](const lang::Range& range, const Expr& least) {
      const auto extent = range.start || !range.end ? std::nullopt : index_of(*range.end, sizes_);
      return extent && facts_.proves(le(least, *extent));
    };
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (is_const(shape[axis], 1)) continue;
      if (!as_int(shape[axis])) facts_.assume(lt(0, shape[axis]));
      const auto own = std::ranges::find_if(ranges, [&](const lang::Range& range) {
        return read.operands[axis].kind == Kind::name &&
               read.operands[axis].word == range.index.text;
      });
      if (own == ranges.end() || !reaches(*own, shape[axis])) return false;
      ranges.erase(own);
    }
    return all_of(ranges, [&](const lang::Range& range) { return reaches(range, 1); });
  }

  const Program& graph_;
  std::map<std::string, Expr> sizes_;
  Facts facts_;
  PerValue<bool> is_whole_;
};

/// Terms that are at most 0, or the number of a subscript that is out of range.
using Faults = std::map<std::string, Term>;

void add(Faults& faults, Term fault) {
  std::string text = lang::to_text(fault);
  faults.emplace(std::move(text), std::move(fault));
}

Term greatest(const Faults& faults) {
  Terms terms = mapped(faults, [](const auto& entry) { return entry.second; });
  if (terms.size() > 1) return call_term("max", std::move(terms));
  return terms.empty() ? integer_term(0) : terms[0];
}

class Settler {
 public:
  explicit Settler(const Program& graph) : graph_(graph), is_whole_(graph) {}

  Program run() && {
    Program result = rebuild(graph_, [&](Program& made, Value old, Node node) {
      made_ = &made;
      return make(is_whole_(old), std::move(node));
    });
    made_ = &result;
    if (worst_.empty()) return result;
    const std::string worst = lang::to_text(stored(greatest(worst_), {}));
    for (size_t number = 1; const auto& [label, extent] : checks_) {
      result.set_label(label);
      const Value axis = result.define(DType::u8, {extent}, "0");
      result.output("", result.define(DType::u8, {},
                                      fmt::format("{0}[{1} - {2} + {3}] if {1} == {2} else 0", axis,
                                                  worst, number++, text_of(extent))));
    }
    return result;
  }

 private:
  struct Check {
    std::string label;
    Expr extent;
  };

  Value make(bool is_whole, Node node) {
    const auto depends = [&](Value operand) { return depends_on_input_[operand]; };
    const bool is_given = node.kind == Node::Kind::input || any_of(operands_of(node), depends);
    label_ = node.label;
    defers_ = !is_whole;
    indices_ = 0;
    Faults faults;
    if (node.kind == Node::Kind::reshape) {
      faults = reshaped(node);
    } else if (node.kind == Node::Kind::formula || node.kind == Node::Kind::update) {
      faults = settle(node.definition.value);
    }
    if (auto& scatter = node.definition.scatter) {
      for (Term& subscript : scatter->subscripts) faults.merge(settle(subscript));
    }
    const Value value = made_->add(node);
    depends_on_input_[value] = is_given;
    if (faults.empty()) return value;
    Term fault = greatest(faults);
    edit_parts(fault, [&](Term& part) {
      if (part.word == kSelf) part.word = name_of(value);
    });
    if (is_whole) {
      add(worst_, stored(over(ranges_of(node), std::move(fault)), {}));
    } else {
      const bool is_short = !has_reduction(fault) && count_parts(fault) <= kLongestFault;
      faults_[value] = is_short ? std::move(fault) : stored(std::move(fault), node.shape);
    }
    return value;
  }

  /// The read of a new node that holds `fault`, with those of the axes of `shape` that it uses.
  Term stored(Term fault, const Dims& shape) {
    const std::set<std::string> names = names_in(fault);
    Node node = {Node::Kind::formula, DType::i32, {}, checks_.back().label};
    Terms subscripts;
    Replacements renamed;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!names.contains(index_name(axis))) continue;
      renamed.emplace(index_name(axis), name_term(index_name(subscripts.size())));
      subscripts.push_back(name_term(index_name(axis)));
      node.shape.push_back(shape[axis]);
    }
    node.definition.value = substituted(std::move(fault), renamed);
    return read_term(made_->add(std::move(node)), std::move(subscripts));
  }

  /// The greatest that `fault` is over the ranges. Its indices get names that nothing else has.
  Term over(const std::vector<lang::Range>& ranges, Term fault) {
    const std::map<std::string, Expr> sizes = sizes_of(*made_);
    Term worst = {.kind = Kind::reduction, .at = 0, .word = "max"};
    Replacements renamed;
    for (const lang::Range& range : ranges) {
      const auto extent = range.start || !range.end ? std::nullopt : index_of(*range.end, sizes);
      const auto uses = [&](const std::optional<Term>& term) {
        return term && names_in(*term).contains(range.index.text);
      };
      if (extent && !uses(fault) && !any_of(ranges, [&](const auto& other) {
            return uses(other.start) || uses(other.end);
          })) {
        if (!made_->facts().proves(lt(0, *extent)))
          fault = choice_term(std::move(fault), term_of(lt(0, *extent)), integer_term(0));
        continue;
      }
      worst.ranges.push_back(range);
      worst.ranges.back().index.text = fmt::format("k{}", kFirstIndex + indices_++);
      renamed.emplace(range.index.text, name_term(worst.ranges.back().index.text));
    }
    if (worst.ranges.empty()) return fault;
    worst.operands = {cast_term(DType::i32, std::move(fault))};
    return substituted(std::move(worst), renamed);
  }

  /// Clamps the subscripts in `term` whose checks are deferred, and returns its faults.
  Faults settle(Term& term) {
    if (term.kind == Kind::choice) return settle_choice(term);
    Faults faults;
    for (size_t i = 0; i < term.operands.size(); ++i) {
      Faults own = settle(term.operands[i]);
      if (!own.empty() && i >= first_lazy_operand(term)) {
        add(faults, choice_term(greatest(own), reaches_operand(term, i), integer_term(0)));
      } else if (!own.empty() && term.kind == Kind::reduction && i == 0) {
        add(faults, over(term.ranges, greatest(own)));
      } else {
        faults.merge(own);
      }
    }
    if (const std::optional<Value> source = value_read(term)) settle_read(term, *source, faults);
    return faults;
  }

  static Term reaches_operand(const Term& term, size_t position) {
    if (term.kind == Kind::logical) {
      return term.word == "and" ? term.operands[0]
                                : Term{Kind::prefix, 0, "not", {term.operands[0]}};
    }
    Term earlier = term;
    earlier.operands.resize(position);
    earlier.relations.resize(position - 1);
    return earlier;
  }

  Faults settle_choice(Term& choice) {
    Faults faults = settle(choice.operands[1]);
    Faults if_true = settle(choice.operands[0]);
    Faults if_false = settle(choice.operands[2]);
    for (const auto& entry : if_true) {
      if (if_false.contains(entry.first)) faults.insert(entry);
    }
    for (Faults* side : {&if_true, &if_false})
      std::erase_if(*side, [&](const auto& entry) { return faults.contains(entry.first); });
    if (!if_true.empty() || !if_false.empty())
      add(faults, choice_term(greatest(if_true), choice.operands[1], greatest(if_false)));
    return faults;
  }

  void settle_read(Term& read, Value source, Faults& faults) {
    const Node& tensor = (*made_)[source];
    std::vector<Expr> has_elements;
    for (size_t axis = 0; defers_ && axis < read.operands.size(); ++axis) {
      Term& subscript = read.operands[axis];
      if (!may_be_wrong(subscript)) continue;
      const Expr& extent = tensor.shape[axis];
      checks_.push_back({label_, extent});
      add(faults,
          parse_term(fmt::format("i32(0 if 0 <= i64({}) < {} else {})", lang::to_text(subscript),
                                 text_of(extent), checks_.size())));
      subscript = call_term("clamp", {subscript, integer_term(0), term_of(extent - 1)});
      if (!made_->facts().proves(lt(0, extent))) has_elements.push_back(lt(0, extent));
    }
    const auto guarded = [&](Term element, DType type) {
      return has_elements.empty()
                 ? element
                 : choice_term(std::move(element), term_of(conjunction(has_elements)),
                               cast_term(type, integer_term(0)));
    };
    if (faults_[source]) add(faults, guarded(fault_at(source, read.operands), DType::i32));
    read = guarded(std::move(read), tensor.dtype);
  }

  static bool finds_position(const Term& term) {
    return term.kind == Term::Kind::reduction && lang::finds_position(term.word);
  }

  /// Whether the caller's data can put it out of range.
  bool may_be_wrong(const Term& subscript) {
    const std::optional<Value> position = value_read(subscript);
    if (position && finds_position((*made_)[*position].definition.value)) return false;
    return any_of(reads_of(subscript),
                  [&](const Term* read) { return depends_on_input_[*value_read(*read)]; });
  }

  Term fault_at(Value value, const Terms& subscripts) {
    Node like = {Node::Kind::formula};
    like.definition.value = *faults_[value];
    return formula_at(like, subscripts);
  }

  /// The axes that both shapes begin and end with stay apart, so that a fault need not have them.
  Faults reshaped(const Node& reshape) {
    if (!faults_[reshape.source]) return {};
    const Dims& to = reshape.shape;
    const Dims& from = (*made_)[reshape.source].shape;
    const size_t most = std::min(to.size(), from.size());
    size_t head = 0;
    size_t tail = 0;
    while (head < most && equal(to[head], from[head])) ++head;
    while (head + tail < most && equal(to.rbegin()[tail], from.rbegin()[tail])) ++tail;
    Facts facts = made_->facts();
    Expr position = 0;
    for (size_t axis = head; axis + tail < to.size(); ++axis) {
      const Var index = new_var(index_name(axis));
      if (!is_const(to[axis], 0)) facts.bind(index, to[axis]);
      position = position * to[axis] + index;
    }
    Terms subscripts = own_indices(head);
    for (size_t axis = head; axis + tail < from.size(); ++axis) {
      const Expr stride = product(std::span(from).first(from.size() - tail).subspan(axis + 1));
      subscripts.push_back(
          term_of(simplify(floor_mod(floor_div(position, stride), from[axis]), facts)));
    }
    for (size_t axis = to.size() - tail; axis < to.size(); ++axis)
      subscripts.push_back(name_term(index_name(axis)));
    Faults faults;
    add(faults, fault_at(reshape.source, subscripts));
    return faults;
  }

  // No operator has a reduction over this many indices.
  static constexpr int kFirstIndex = 100;

  const Program& graph_;
  WholeUse is_whole_;
  Program* made_ = nullptr;
  std::string label_;    // Of the node in hand.
  bool defers_ = false;  // Whether its checks are left to the outputs that use it.
  int indices_ = 0;
  PerValue<bool> depends_on_input_;
  PerValue<std::optional<Term>> faults_;  // In terms of the value's own indices.
  std::vector<Check> checks_;             // They are numbered from 1.
  Faults worst_;                          // Scalars: one for each node that is used whole.
};

}  // namespace

Program settle_checks(const Program& graph) { return Settler(graph).run(); }

}  // namespace tw::program
