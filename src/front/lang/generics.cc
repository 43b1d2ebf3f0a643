#include "front/lang/generics.h"

#include <algorithm>
#include <set>

#include "front/lang/operations.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

bool is_leading(const Term& term) { return term.word == kLeading; }
bool is_leading_range(const Range& range) { return range.index.text == kLeading; }

void write_type(Term& term, const std::string& name, DType type) {
  each_part(term, [&](Term& part) { write_type(part, name, type); });
  if (term.kind != Kind::call) return;
  if (term.word == name) term.word = name_of(type);
  if (term.word != "bitcast" || term.operands.size() != 2 || term.operands[1].word != name) return;
  term.operands[1].word = name_of(type);
  find_type_argument(term);
}

class LeadingAxes {
 public:
  LeadingAxes(KernelSyntax& kernel, size_t count, const SourceText& text)
      : kernel_(kernel), count_(count), text_(text) {
    std::set<std::string> taken = names_declared(kernel);
    const auto note = [&](const std::vector<Range>& ranges) {
      for (const Range& range : ranges) taken.insert(range.index.text);
    };
    for (Definition& definition : kernel.definitions) {
      note(definition.indices);
      each_term(definition, [&](const Term& whole) {
        visit_terms(whole, [&](const Term& term) { note(term.ranges); });
      });
    }
    for (size_t axis = 0; axis < kMaxRank;) {
      const bool clashes = taken.contains(name('B', axis)) || taken.contains(name('b', axis));
      if (clashes) infix_ += '_';
      axis = clashes ? 0 : axis + 1;
    }
  }

  void run() {
    const auto has = [](const TensorDeclaration& input) { return has_leading_axes(input); };
    const bool is_shown = any_of(kernel_.inputs, has);
    for (size_t axis = 0; !is_shown && axis < count_; ++axis)
      kernel_.declared_sizes.push_back({{name('B', axis), kernel_.name.at}});
    each_declaration(kernel_, [&](TensorDeclaration& tensor) {
      write(tensor.shape, 'B');
      require_rank(tensor.name, tensor.shape.size());
    });
    for (Definition& definition : kernel_.definitions) {
      const std::string& tensor = definition.tensor.text;
      const bool has_shape = find_declaration(kernel_.outputs, tensor) != nullptr ||
                             find_declaration(kernel_.inputs, tensor) != nullptr;
      const bool is_scatter = definition.scatter.has_value();
      const bool binds = write(definition.indices, is_scatter, is_scatter || !has_shape);
      if (is_scatter) write_subscripts(definition.scatter->subscripts, binds);
      if (!is_scatter) require_rank(definition.tensor, definition.indices.size());
      each_term(definition, [&](Term& term) { write(term, binds); });
    }
  }

 private:
  std::string name(char letter, size_t axis) const {
    return fmt::format("{}{}{}", letter, infix_, axis);
  }

  void require_rank(const Name& tensor, size_t rank) const {
    if (rank <= kMaxRank) return;
    text_.fail(tensor.at, "'{}' would have rank {}; the limit is {}", tensor.text, rank, kMaxRank);
  }

  void write(std::vector<Term>& terms, char letter) const {
    auto place = std::ranges::find_if(terms, is_leading);
    if (place == terms.end()) return;
    const Offset at = place->at;
    place = terms.erase(place);
    for (size_t axis = count_; axis-- > 0;)
      place = terms.insert(place, {Kind::name, at, name(letter, axis)});
  }

  /// Returns whether they had a `...`. Those after a `for` must not be left empty.
  bool write(std::vector<Range>& ranges, bool follow_for, bool have_ends) const {
    auto place = std::ranges::find_if(ranges, is_leading_range);
    if (place == ranges.end()) return false;
    const Offset at = place->index.at;
    place = ranges.erase(place);
    for (size_t axis = count_; axis-- > 0;) {
      place = ranges.insert(place, Range{.index = {name('b', axis), at}});
      if (have_ends) place->end = {Kind::name, at, name('B', axis)};
    }
    if (const auto again = std::ranges::find_if(ranges, is_leading_range); again != ranges.end())
      text_.fail(again->index.at, "'...' may stand only once here");
    if (follow_for && ranges.empty())
      ranges.push_back(
          {{name('b', 0), at}, {}, Term{.kind = Kind::integer, .at = at, .integer = 1}});
    return true;
  }

  void write_subscripts(std::vector<Term>& subscripts, bool is_bound) const {
    const auto leading = std::ranges::find_if(subscripts, is_leading);
    if (leading != subscripts.end() && !is_bound) {
      text_.fail(leading->at,
                 "nothing runs over '...' here; name it on the left of '=', or after a 'for', as "
                 "in 'sum(x[..., j] for ...)'");
    }
    write(subscripts, 'b');
  }

  void write(Term& term, bool is_bound) const {
    const auto leading = std::ranges::find_if(term.ranges, is_leading_range);
    if (leading != term.ranges.end() && is_bound)
      text_.fail(leading->index.at, "the leading axes have their indices here already");
    is_bound |= write(term.ranges, true, true);
    if (term.kind == Kind::read) write_subscripts(term.operands, is_bound);
    each_part(term, [&](Term& part) { write(part, is_bound); });
  }

  KernelSyntax& kernel_;
  size_t count_;
  const SourceText& text_;
  std::string infix_;
};

}  // namespace

void check_open_types(const KernelSyntax& kernel, const SourceText& text) {
  if (kernel.open_types.empty()) return;
  std::set<std::string> names = names_declared(kernel);
  for (const TypeDeclaration& open : kernel.open_types) {
    const auto& [name, at] = open.name;
    if (!names.insert(name).second || contains(function_names(), name) || reducer_of(name))
      text.fail(at, "'{}' has a meaning already; choose another name for a type", name);
    if (open.fallback && !admits(open, *open.fallback))
      text.fail(at, "the default of '{}' must be {}, not {}", name, described(open),
                name_of(*open.fallback));
  }
}

bool admits(const TypeDeclaration& open, DType type) {
  return (is_float(type) && open.family != "int") || (is_integer(type) && open.family != "float");
}

std::string described(const TypeDeclaration& open) {
  return open.family == "int" ? "an integer" : "a " + open.family;
}

void bind_type(KernelSyntax& kernel, const std::string& name, DType type) {
  each_declaration(kernel, [&](TensorDeclaration& tensor) {
    if (tensor.generic != name) return;
    tensor.dtype = type;
    tensor.generic.clear();
  });
  for (Definition& definition : kernel.definitions)
    each_term(definition, [&](Term& term) { write_type(term, name, type); });
  std::erase_if(kernel.open_types, [&](const auto& open) { return open.name.text == name; });
}

bool has_leading_axes(const TensorDeclaration& tensor) { return any_of(tensor.shape, is_leading); }

bool has_leading_axes(const KernelSyntax& kernel) {
  const auto has = [](const TensorDeclaration& tensor) { return has_leading_axes(tensor); };
  return any_of(kernel.inputs, has) || any_of(kernel.outputs, has);
}

void bind_leading_axes(KernelSyntax& kernel, size_t count, const SourceText& text) {
  LeadingAxes(kernel, count, text).run();
}

}  // namespace tw::lang
