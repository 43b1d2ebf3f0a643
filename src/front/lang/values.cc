#include "front/lang/values.h"

#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "front/lang/budget.h"
#include "front/lang/typing.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

/// The terms that the copies of one value may add.
constexpr size_t kMostCopiedTerms = 100;
/// A chain of values must not pass the limits on depth and on brackets.
constexpr size_t kDeepestCopy = kMaxNesting / 2;

Term combined(Kind kind, std::string word, std::vector<Term> operands) {
  Term term{kind, operands[0].at, std::move(word), std::move(operands)};
  measure(term);
  return term;
}

Term cast_term(DType type, Term term) {
  return combined(Kind::call, std::string(name_of(type)), {std::move(term)});
}

bool is_short_or_unsigned(Typing type) {
  return is_integer(type.dtype) && type.dtype != DType::i64;
}

/// Whether it would have another value if its integers were first widened to `i64`.
bool depends_on_widths(const Term& term) {
  if (term.kind == Kind::read || keeps_width(term)) return false;
  const bool is_cast = named_type(term).has_value();
  return any_of(term.operands, [&](const Term& operand) {
    return (is_cast ? operand.type.dtype == DType::u64 : is_short_or_unsigned(operand.type)) ||
           depends_on_widths(operand);
  });
}

/// The same value in a form that a subscript does not widen within.
Term at_own_width(Term term) {
  if (!depends_on_widths(term)) return term;
  const Typing type = term.type;
  const bool is_bool = type.dtype == DType::boolean;
  const DType bits = is_bool ? DType::u8 : type.dtype;
  const Term target{Kind::type, term.at, std::string(name_of(bits))};
  term = combined(Kind::call, "bitcast", {is_bool ? cast_term(bits, term) : term, target});
  return is_bool ? cast_term(DType::boolean, term) : term;
}

/// Gives each index its written name, or one with a number where that is in use.
class IndexNamer {
 public:
  explicit IndexNamer(const std::set<std::string>& declared) : declared_(declared) {}

  void run(Definition& definition) {
    for (Range& range : definition.indices) enter(range.index);
    each_term(definition, [&](Term& term) { rename(term); });
  }

 private:
  void enter(Name& index) {
    const std::string own = unused_name(unmarked(index.text), [&](const std::string& name) {
      return (declared_.contains(name) && name != index.text) ||
             any_of(names_, [&](const auto& entry) { return entry.second == name; });
    });
    names_.emplace_back(std::exchange(index.text, own), own);
  }

  void rename(Term& term) {
    for (auto entry = names_.rbegin(); term.kind == Kind::name && entry != names_.rend(); ++entry) {
      if (entry->first != term.word) continue;
      term.word = entry->second;
      return;
    }
    // The place of a sort is outside its range.
    for (size_t i = 1; i < term.operands.size(); ++i) rename(term.operands[i]);
    for (Range& range : term.ranges) {
      if (range.start) rename(*range.start);
      if (range.end) rename(*range.end);
      enter(range.index);
    }
    if (!term.operands.empty()) rename(term.operands[0]);
    names_.resize(names_.size() - term.ranges.size());
  }

  const std::set<std::string>& declared_;
  std::vector<std::pair<std::string, std::string>> names_;  // In scope, the innermost last.
};

class ValueWriter {
 public:
  ValueWriter(KernelSyntax& kernel, const SourceText& text)
      : kernel_(kernel), budget_(text), declared_(names_declared(kernel)) {
    each_declaration(
        kernel, [&](const TensorDeclaration& tensor) { shapes_[tensor.name.text] = tensor.shape; });
    for (const Definition& definition : kernel.definitions) {
      for (const Range& range : definition.indices) indices_.insert(range.index.text);
      if (shapes_.contains(definition.tensor.text)) continue;
      shapes_[definition.tensor.text] =
          mapped(definition.indices, [](const Range& range) { return *range.end; });
    }
  }

  void run() {
    std::vector<Definition> written = std::exchange(kernel_.definitions, {});
    for (std::span rest(written); !rest.empty();) {
      const std::span together = rest.first(rest[0].scan_size);
      rest = rest.subspan(together.size());
      unfinished_.clear();
      for (const Definition& definition : together) unfinished_.insert(definition.tensor.text);
      for (Definition& definition : together) write(definition);
    }
    for (Definition& definition : kernel_.definitions) IndexNamer(declared_).run(definition);
    kernel_.has_values = false;
  }

 private:
  /// What decides whether a place is evaluated.
  struct Condition {
    size_t id;
    const Term* term;  ///< Null if no term can say it.
    bool holds;
  };
  struct Axis {
    Name index;
    const Term* extent;  ///< Null if the range is no tensor's.
  };
  /// A value as it may be used at any place under the first `conditions`.
  struct Version {
    size_t conditions;
    size_t last_condition;
    Term term;
  };
  struct Value {
    const Range* written;
    size_t uses = 0;
    std::vector<Version> versions;
  };

  void write(Definition& definition) {
    budget_.begin(definition.tensor);
    is_scatter_ = definition.scatter.has_value();
    known_.clear();
    for (size_t axis = 0; Range& range : definition.indices) {
      if (is_scatter_) {
        enter(range);
      } else {
        axes_.push_back({range.index, &shapes_.at(definition.tensor.text)[axis++]});
      }
    }
    if (definition.scatter) {
      for (Term& subscript : definition.scatter->subscripts) write(subscript, true);
    }
    write(definition.value, false);
    axes_.clear();
    conditions_.clear();
    kernel_.definitions.push_back(std::move(definition));
  }

  void enter(Range& range) {
    if (range.start) write(*range.start, true);
    write(*range.end, true);
    const bool is_ragged =
        range.start || has_term(*range.end, [&](const Term& term) {
          return term.kind == Kind::read || term.kind == Kind::reduction ||
                 (term.kind == Kind::name && !contains(kernel_.sizes, term.word));
        });
    axes_.push_back({range.index, is_ragged ? nullptr : &*range.end});
    if (is_ragged) assume(nullptr, true);
  }

  void assume(const Term* term, bool holds) { conditions_.push_back({++last_id_, term, holds}); }

  /// With `widen`, the place is one where integers are widened, as in a subscript.
  void write(Term& term, bool widen) {
    const Budget::Step step = budget_.step(term.at);
    if (term.kind == Kind::where) {
      for (const Range& value : term.ranges) values_[value.index.text] = {&value};
      count_uses(term);
      write(term.operands[0], widen);
      for (const Range& value : term.ranges) values_.erase(value.index.text);
      term = Term(std::move(term.operands[0]));
    } else if (term.kind == Kind::name && values_.contains(term.word)) {
      term = use(values_.at(term.word));
      if (widen) term = at_own_width(std::move(term));
    } else {
      write_operands(term, widen);
    }
    budget_.measure(term);
  }

  void count_uses(const Term& where) {
    visit_terms(where, [&](const Term& term) {
      const auto is_it = [&](const Range& own) { return own.index.text == term.word; };
      if (term.kind == Kind::name && any_of(where.ranges, is_it)) ++values_.at(term.word).uses;
    });
  }

  void write_operands(Term& term, bool widen) {
    std::vector<Term>& operands = term.operands;
    const size_t conditions = conditions_.size();
    // A condition would not be widened in an intermediate's definition.
    const auto only_if = [&](const Term& condition, bool holds) {
      conditions_.resize(conditions);
      assume(widen ? nullptr : &condition, holds);
    };
    if (term.kind == Kind::reduction) {
      if (operands.size() > 1) write(operands[1], true);
      for (Range& range : term.ranges) enter(range);
      write(operands[0], widen && !keeps_width(term));
      axes_.resize(axes_.size() - term.ranges.size());
    } else if (term.kind == Kind::choice) {
      write(operands[1], widen);
      only_if(operands[1], true);
      write(operands[0], widen);
      only_if(operands[1], false);
      write(operands[2], widen);
    } else {
      for (size_t i = 0; i < operands.size(); ++i) {
        if (term.kind == Kind::logical && i == 1) only_if(operands[0], term.word == "and");
        if (term.kind == Kind::comparison && i == 2) assume(nullptr, true);
        write(operands[i], term.kind == Kind::read || (widen && !keeps_width(term)));
      }
    }
    conditions_.resize(conditions);
  }

  Term use(Value& value) {
    for (const auto& [conditions, last, term] : value.versions) {
      if (conditions == 0 ||
          (conditions <= conditions_.size() && conditions_[conditions - 1].id == last))
        return budget_.copy(term);
    }
    Term term = *value.written->end;
    write(term, false);
    const size_t conditions = is_harmless(term) ? 0 : conditions_.size();
    const bool reduces = has_term(term, [](const Term& t) { return t.kind == Kind::reduction; });
    const size_t copies = value.uses - 1;
    if (term.depth > kDeepestCopy || copies * size_of_term(term) > kMostCopiedTerms ||
        (copies > 0 && reduces)) {
      if (auto read = stored(value.written->index, term, std::span(conditions_).first(conditions)))
        term = *std::move(read);
    }
    value.versions.push_back({conditions, conditions == 0 ? 0 : conditions_.back().id, term});
    return term;
  }

  /// Whether it can be neither refused nor wrong where the conditions around it do not hold.
  bool is_harmless(const Term& value) {
    std::vector<Axis> axes = axes_;
    return !has_term(value, [&](const Term& term) {
      for (const Range& range : term.ranges)
        axes.push_back({range.index, range.start ? nullptr : &*range.end});
      if (term.kind == Kind::read) return !is_inside(term, axes);
      if (term.kind == Kind::reduction && keeps_width(term)) return true;
      // An index may not fit the type that it meets.
      return any_of(term.operands, [](const Term& t) { return is_short_or_unsigned(t.type); }) &&
             any_of(term.operands, [](const Term& t) {
               return t.type.adapts_as_integer() && t.kind != Kind::integer;
             });
    });
  }

  bool is_inside(const Term& read, const std::vector<Axis>& axes) const {
    const auto shape = shapes_.find(read.word);
    if (shape == shapes_.end() || unfinished_.contains(read.word)) return false;
    for (size_t d = 0; const Term& subscript : read.operands) {
      const std::string extent = to_text(shape->second[d++]);
      const auto spans = [&](const Axis& axis) {
        return axis.index.text == subscript.word && axis.extent != nullptr &&
               to_text(*axis.extent) == extent;
      };
      if (subscript.kind != Kind::name || !any_of(axes, spans)) return false;
    }
    return true;
  }

  /// `value` where the conditions hold, and else 0.
  std::optional<Term> guarded(Term value, std::span<const Condition> conditions) {
    const Typing type = value.type;
    for (const auto& [id, term, holds] : std::views::reverse(conditions)) {
      if (term == nullptr) return std::nullopt;
      Term zero{Kind::integer, value.at};
      if (type.dtype == DType::boolean) zero = cast_term(DType::boolean, zero);
      if (!holds) std::swap(value, zero);
      value =
          combined(Kind::choice, "if", {std::move(value), budget_.copy(*term), std::move(zero)});
    }
    return value;
  }

  /// Defines an intermediate that holds the value, if one can, and gives the read of it.
  std::optional<Term> stored(const Name& name, const Term& value,
                             std::span<const Condition> conditions) {
    // A read of it would not take the type of what it meets.
    if (value.type.adapts_as_integer()) return std::nullopt;
    std::optional<Term> whole = guarded(value, conditions);
    if (!whole) return std::nullopt;
    const std::set<std::string> names = names_in(*whole);
    Definition definition{name, {}, *std::move(whole)};
    Term read{.kind = Kind::read, .at = name.at, .type = value.type};
    for (const auto& [index, extent] : axes_) {
      if (!names.contains(index.text)) continue;
      if (extent == nullptr) return std::nullopt;
      definition.indices.push_back({index, {}, *extent});
      read.operands.push_back({Kind::name, name.at, index.text});
    }
    const bool joins_scan =
        any_of(unfinished_, [&](const std::string& tensor) { return names.contains(tensor); });
    if (read.operands.size() > kMaxRank || (joins_scan && (is_scatter_ || read.operands.empty())))
      return std::nullopt;
    // A scan's types are found by trial, unless a cast states them.
    if (joins_scan && !value.type.adapts)
      definition.value = cast_term(value.type.dtype, std::move(definition.value));

    Definition spelled = definition;
    IndexNamer(declared_).run(spelled);
    std::string& tensor = known_[to_text(spelled)];
    if (tensor.empty()) {
      tensor = definition.tensor.text =
          unused_name(unmarked(name.text), [&](const std::string& wanted) {
            return declared_.contains(wanted) || indices_.contains(wanted) || wanted == "pi";
          });
      declared_.insert(tensor);
      if (joins_scan) unfinished_.insert(tensor);
      if (conditions.empty())
        shapes_[tensor] = mapped(definition.indices, [](const Range& range) { return *range.end; });
      kernel_.definitions.push_back(std::move(definition));
    }
    read.word = tensor;
    measure(read);
    return read;
  }

  KernelSyntax& kernel_;
  Budget budget_;
  std::set<std::string> declared_;
  std::set<std::string> indices_;  // Of the kernel's own definitions.
  /// Of the tensors that have a value at every element.
  std::map<std::string, std::vector<Term>> shapes_;

  std::set<std::string> unfinished_;  // The tensors that are being defined.
  bool is_scatter_ = false;
  std::map<std::string, std::string> known_;  // From an intermediate's text to its name.
  std::map<std::string, Value> values_;
  std::vector<Axis> axes_;
  std::vector<Condition> conditions_;
  size_t last_id_ = 0;
};

}  // namespace

void write_out_values(KernelSyntax& kernel, const SourceText& text) {
  ValueWriter(kernel, text).run();
}

}  // namespace tw::lang
