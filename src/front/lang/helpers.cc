#include "front/lang/helpers.h"

#include <deque>
#include <map>
#include <numbers>
#include <utility>

#include "front/lang/budget.h"
#include "front/lang/operations.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

/// Whether a copy of it is no longer than a name for it.
bool is_trivial(const Term& term) {
  const Term& bare = term.kind == Kind::prefix && term.word == "-" ? term.operands[0] : term;
  return bare.kind == Kind::integer || bare.kind == Kind::real || term.kind == Kind::name;
}

class Expander {
 public:
  Expander(KernelSyntax& kernel, SourceText& text)
      : kernel_(kernel), text_(text), declared_(names_declared(kernel)) {
    for (const TypeDeclaration& open : kernel.open_types) declared_.insert(open.name.text);
    for (const Helper& helper : kernel.helpers) {
      const auto& [name, at] = helper.name;
      if (parse_dtype(name)) text.fail(at, "'{}' is a type; choose another name for a 'def'", name);
      if (!helpers_.emplace(name, &helper).second)
        text.fail(std::max(at, helpers_[name]->name.at), "there is already a 'def' named '{}'",
                  name);
    }
  }

  void run() {
    each_declaration(kernel_, [&](TensorDeclaration& tensor) {
      budget_.begin(tensor.name);
      for (Term& extent : tensor.shape) extent = expanded(extent, {.is_extent = true});
    });
    for (Definition& definition : kernel_.definitions) {
      budget_.begin(definition.tensor);
      Scope scope;
      for (const Range& range : definition.indices)
        scope.meanings.push_back({range.index, "an index", name_term(range.index)});
      each_term(definition, [&](Term& term) {
        const bool is_extent = !definition.scatter && &term != &definition.value;
        term = expanded(term, {.scope = &scope, .is_extent = is_extent});
      });
    }
  }

 private:
  struct Meaning {
    Name name;
    std::string_view role;
    std::optional<Term> term;     ///< What stands in the name's place, once that is known.
    const Term* value = nullptr;  ///< In a `where`, until its expansion begins.
  };
  struct Scope;
  /// Where a term stands.
  struct Place {
    Scope* scope = nullptr;
    const Helper* helper = nullptr;
    Offset call = 0;         ///< What the text gave for that helper's call.
    bool is_extent = false;  ///< No `where` may be left there.
  };
  /// The names that a definition, a call, a reduction or a `where` binds.
  struct Scope {
    Place outer;
    std::deque<Meaning> meanings;
    std::vector<Range> values;  ///< Those that keep a name.

    Place inside() { return {this, outer.helper, outer.call, outer.is_extent}; }
  };

  static Term name_term(const Name& name) { return {Kind::name, name.at, name.text}; }

  Name marked(const Name& name) { return {fmt::format("{}'{}", name.text, ++marks_), name.at}; }

  static std::pair<Scope*, Meaning*> find(const std::string& name, Scope* scope) {
    for (; scope != nullptr; scope = scope->outer.scope) {
      for (Meaning& meaning : scope->meanings) {
        if (meaning.name.text == name) return {scope, &meaning};
      }
    }
    return {};
  }

  Meaning& bind(Scope& scope, const Name& name, std::string_view role) {
    const Offset at = name.at + scope.outer.call;
    if (const Meaning* other = find(name.text, &scope).second) {
      text_.fail(at, "'{}' is already {}; choose another name for {}", name.text, other->role,
                 role);
    }
    if (scope.outer.helper == nullptr && declared_.contains(name.text)) {
      text_.fail(at, "'{}' is already a tensor or a size; choose another name for {}", name.text,
                 role);
    }
    return scope.meanings.emplace_back(Meaning{{name.text, at}, role});
  }

  void settle(Scope& scope, Meaning& meaning, Term value) {
    if (!is_trivial(value) && !scope.outer.is_extent) {
      scope.values.push_back({marked(meaning.name), {}, std::move(value)});
      value = name_term(scope.values.back().index);
    }
    meaning.term = std::move(value);
  }

  /// Null if no scope binds the name.
  const Term* meaning_of(const std::string& name, Offset at, Scope* innermost) {
    const auto [scope, meaning] = find(name, innermost);
    if (meaning == nullptr) return nullptr;
    if (const Term* value = std::exchange(meaning->value, nullptr))
      settle(*scope, *meaning, expanded(*value, scope->inside()));
    if (!meaning->term) text_.fail(at, "the value of '{}' depends on itself", name);
    return &*meaning->term;
  }

  Term expanded(const Term& term, Place place) {
    const Offset at = term.at + place.call;
    const Budget::Step step = budget_.step(at);
    Term result = term.kind == Kind::where  ? where(term, place)
                  : term.kind == Kind::name ? name(term, place)
                                            : operation(term, place);
    budget_.measure(result);
    return result;
  }

  Term name(const Term& term, Place place) {
    const Offset at = term.at + place.call;
    if (const Term* meaning = meaning_of(term.word, at, place.scope)) {
      Term copy = budget_.copy(*meaning);
      // A name from outside the helper is best shown where it was written.
      if (copy.kind == Kind::name && (unmarked(copy.word) == term.word || place.helper == nullptr))
        copy.at = at;
      return copy;
    }
    if (place.helper != nullptr && !is_visible(term.word, *place.helper)) {
      if (term.word == "pi") return {.kind = Kind::real, .at = at, .real = std::numbers::pi};
      const bool is_function =
          helpers_.contains(term.word) || contains(function_names(), term.word);
      if (!is_function) unknown(term.word, at, *place.helper);
    }
    return name_term({term.word, at});
  }

  bool is_visible(const std::string& name, const Helper& helper) const {
    return name == kLeading || (helper.is_in_kernel && declared_.contains(name));
  }

  [[noreturn]] void unknown(const std::string& name, Offset at, const Helper& helper) const {
    text_.fail(at, "unknown name '{}'; '{}' sees only its parameters{}", name, helper.name.text,
               helper.is_in_kernel ? ", and the kernel's tensors and sizes" : "");
  }

  /// The tensor that a read names, or the function of a call. A parameter may stand for either.
  std::string word_of(const Term& term, Place place) {
    const Offset at = term.at + place.call;
    const bool reads = term.kind == Kind::read;
    if (const auto [scope, meaning] = find(term.word, place.scope); meaning != nullptr) {
      const bool is_parameter = meaning->role == "a parameter";
      if (is_parameter && meaning->term->kind == Kind::name &&
          meaning->term->word == unmarked(meaning->term->word))
        return meaning->term->word;
      if (is_parameter && reads)
        text_.fail(at, "'{}' has subscripts, so its argument must be a tensor's name", term.word);
      if (reads) text_.fail(at, "'{}' is {}, not a tensor", term.word, meaning->role);
    }
    if (reads && place.helper != nullptr && !is_visible(term.word, *place.helper))
      unknown(term.word, at, *place.helper);
    return term.word;
  }

  Term operation(const Term& term, Place place) {
    const bool is_named = term.kind == Kind::read || term.kind == Kind::call;
    Term result{.kind = term.kind,
                .at = term.at + place.call,
                .word = is_named ? word_of(term, place) : term.word,
                .relations = term.relations,
                .integer = term.integer,
                .real = term.real};
    for (Name& relation : result.relations) relation.at += place.call;
    Scope scope{place};
    for (const Range& range : term.ranges) result.ranges.push_back(enter(range, scope));
    for (const Term& operand : term.operands)
      result.operands.push_back(
          expanded(operand, result.operands.empty() ? scope.inside() : place));
    if (term.kind != Kind::call) return result;
    find_type_argument(result);
    const auto helper = helpers_.find(result.word);
    return helper == helpers_.end() ? result : call(*helper->second, std::move(result), place);
  }

  Range enter(const Range& range, Scope& scope) {
    Range own{{range.index.text, range.index.at + scope.outer.call}};
    if (range.index.text == kLeading) return own;
    if (range.start) own.start = expanded(*range.start, scope.inside());
    if (range.end) own.end = expanded(*range.end, scope.inside());
    own.index = marked(own.index);
    bind(scope, range.index, "an index").term = name_term(own.index);
    return own;
  }

  Term call(const Helper& helper, Term call, Place place) {
    const std::string& name = helper.name.text;
    if (call.operands.size() != helper.parameters.size()) {
      text_.fail(call.at, "'{}' takes {}, not {}", name,
                 counted(helper.parameters.size(), "argument"), call.operands.size());
    }
    if (contains(calling_, &helper))
      text_.fail(call.at, "'{}' calls itself, but a 'def' cannot be recursive", name);
    Scope scope{{nullptr, &helper, text_.add_call(call.at, name), place.is_extent}};
    for (size_t i = 0; i < call.operands.size(); ++i)
      settle(scope, bind(scope, helper.parameters[i], "a parameter"), std::move(call.operands[i]));
    calling_.push_back(&helper);
    Term result = within(scope, helper.body);
    calling_.pop_back();
    return result;
  }

  Term where(const Term& term, Place place) {
    Scope scope{place};
    for (const auto& [name, none, value] : term.ranges)
      bind(scope, name, "a named value").value = &*value;
    for (const Meaning& own : scope.meanings) meaning_of(own.name.text, own.name.at, &scope);
    return within(scope, term.operands[0]);
  }

  Term within(Scope& scope, const Term& body) {
    Term inner = expanded(body, scope.inside());
    if (scope.values.empty()) return inner;
    Term result{.kind = Kind::where, .at = inner.at, .ranges = std::move(scope.values)};
    result.operands.push_back(std::move(inner));
    return result;
  }

  KernelSyntax& kernel_;
  SourceText& text_;
  std::set<std::string> declared_;
  std::map<std::string, const Helper*> helpers_;
  std::vector<const Helper*> calling_;
  Budget budget_{text_};
  size_t marks_ = 0;
};

}  // namespace

void expand_helpers(KernelSyntax& kernel, SourceText& text) {
  if (kernel.helpers.empty() && !kernel.has_values) return;
  Expander expander(kernel, text);
  std::set<std::string> names;
  for (const Helper& helper : kernel.helpers) names.insert(helper.name.text);
  const auto note = [&](const Term& term) {
    kernel.has_values |= has_term(term, [&](const Term& part) {
      return part.kind == Kind::call && names.contains(part.word);
    });
  };
  each_declaration(kernel, [&](const auto& tensor) { std::ranges::for_each(tensor.shape, note); });
  for (Definition& definition : kernel.definitions) each_term(definition, note);
  if (kernel.has_values) expander.run();
  kernel.helpers.clear();
}

}  // namespace tw::lang
