#include "front/lang/check.h"

#include <algorithm>
#include <exception>
#include <map>
#include <numbers>
#include <span>

#include "front/lang/joint_scans.h"
#include "front/lang/operations.h"
#include "front/lang/typing.h"
#include "program/limits.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

struct Symbol {
  enum class Role : uint8_t { size, index, value, input, inout, output, local, intermediate };

  Role role;
  DType dtype = DType::i64;
  size_t rank = 0;
  /// False for a tensor until its definition has ended, or its scan of several has begun.
  bool is_defined = true;
  /// An intermediate of floats that is made of literals, sizes and indices; or a scan while its
  /// type is being found.
  bool adapts = false;

  bool is_tensor() const { return role >= Role::input; }
};
using Role = Symbol::Role;

std::string_view described(Role role) {
  switch (role) {
    case Role::size: return "a size";
    case Role::index: return "an index";
    case Role::value: return "a named value";
    case Role::input: return "an input";
    case Role::inout: return "an inout tensor";
    case Role::output: return "an output";
    case Role::local:
    case Role::intermediate: return "an intermediate tensor";
  }
  internal_error("unknown role");
}

/// How many times the IR of `parent` may hold its operand at `position`.
size_t copies_of_operand(const Term& parent, size_t position) {
  if (parent.kind == Kind::comparison) {
    return position > 0 && position + 1 < parent.operands.size() ? 2 : 1;
  }
  return parent.kind == Kind::reduction && parent.word.starts_with("arg") ? 4 : 1;
}

/// A ragged bound is compared with the other, checked, and added to its index.
constexpr size_t kCopiesOfBound = 4;

/// Whether the term is a `bool`, whatever the types of the tensors that it reads.
bool is_plainly_boolean(const Term& term) {
  if (term.kind == Kind::choice)
    return is_plainly_boolean(term.operands[0]) || is_plainly_boolean(term.operands[2]);
  if (term.kind == Kind::where) return is_plainly_boolean(term.operands[0]);
  return term.kind == Kind::comparison || term.kind == Kind::logical ||
         (term.kind == Kind::prefix && term.word == "not") ||
         (term.kind == Kind::call && parse_dtype(term.word) == DType::boolean);
}

class Checker {
 public:
  Checker(KernelSyntax& kernel, const SourceText& text)
      : kernel_(kernel), text_(text), floats_(default_float(kernel)) {}

  void run() {
    kernel_.sizes.clear();
    for (const SizeDeclaration& size : kernel_.declared_sizes) declare_size(size.name);
    declare_tensors(kernel_.inputs, Role::input);
    declare_tensors(kernel_.outputs, Role::output);
    for (const TensorDeclaration& input : kernel_.inputs) {
      for (const Term& extent : input.shape) declare_sizes_in(extent);
    }
    declare_tensors(kernel_.locals, Role::local);
    each_declaration(kernel_, [&](TensorDeclaration& tensor) {
      for (Term& extent : tensor.shape) check_extent(extent);
    });
    gather_joint_scans(kernel_, text_);
    for (std::span rest(kernel_.definitions); !rest.empty();) {
      check_definitions(rest.first(rest[0].scan_size));
      rest = rest.subspan(rest[0].scan_size);
    }
    for (const TensorDeclaration& output : kernel_.outputs) {
      if (symbols_.at(output.name.text).is_defined) continue;
      text_.fail(output.name.at, "the output '{}' is never defined", output.name.text);
    }
    for (const TensorDeclaration& local : kernel_.locals) {
      if (symbols_.at(local.name.text).is_defined) continue;
      text_.fail(local.name.at, "'{}' is declared, but no scatter defines it", local.name.text);
    }
    for (const TensorDeclaration& input : kernel_.inputs) {
      if (symbols_.at(input.name.text).is_defined) continue;
      text_.fail(input.name.at, "no definition changes '{}'; leave out 'inout'", input.name.text);
    }
  }

 private:
  /// Where a signature has them, they have been written out.
  void refuse_leading_axes(const std::string& name, Offset at) const {
    if (name == kLeading)
      text_.fail(at, "'...' stands for leading axes, but no input or output has them");
  }

  Symbol& declare(const Name& name, Symbol symbol) {
    refuse_leading_axes(name.text, name.at);
    const auto [entry, added] = symbols_.emplace(name.text, symbol);
    if (!added) {
      text_.fail(name.at, "'{}' is already {}; choose another name for {}", name.text,
                 described(entry->second.role), described(symbol.role));
    }
    return entry->second;
  }

  void declare_size(const Name& name) {
    if (kernel_.sizes.size() == kMaxSizes) {
      text_.fail(name.at, "too many sizes; the limit is {}", kMaxSizes);
    }
    declare(name, {Role::size});
    kernel_.sizes.push_back(name.text);
  }

  void declare_sizes_in(const Term& term) {
    if (term.kind == Kind::name && !symbols_.contains(term.word))
      declare_size({term.word, term.at});
    for (const Term& operand : term.operands) declare_sizes_in(operand);
  }

  void declare_tensors(const std::vector<TensorDeclaration>& tensors, Role role) {
    for (const TensorDeclaration& tensor : tensors) {
      const Role own = tensor.inout ? Role::inout : role;
      declare(tensor.name, {own, tensor.dtype, tensor.shape.size(), own == Role::input});
    }
  }

  void declare_index(const Range& range) {
    if (++indices_ > kMaxIndices) {
      text_.fail(range.index.at, "too many indices at once; the limit is {}", kMaxIndices);
    }
    declare(range.index, {Role::index});
  }

  /// Each bound may use the indices before its own. Returns how many operations they take.
  size_t enter_ranges(std::vector<Range>& ranges) {
    size_t operations = 0;
    for (Range& range : ranges) {
      if (range.start) operations += check_bound(*range.start);
      if (range.end) operations += check_bound(*range.end);
      declare_index(range);
    }
    return operations;
  }

  bool names_only_sizes(const Term& term) const {
    const auto found = symbols_.find(term.word);
    if (term.kind == Kind::name && found != symbols_.end()) return found->second.role == Role::size;
    return term.kind != Kind::read && term.ranges.empty() &&
           all_of(term.operands, [&](const Term& operand) { return names_only_sizes(operand); });
  }

  size_t check_bound(Term& bound) {
    if (names_only_sizes(bound)) {
      check_extent(bound);
      return 0;
    }
    const size_t operations = check_term(bound, true);
    check_integer(bound, "a bound", text_);
    return kCopiesOfBound * operations;
  }

  void forget_indices(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) symbols_.erase(range.index.text);
    indices_ -= ranges.size();
  }

  void require_sizes_only(const Term& term) const {
    if (term.kind == Kind::name || term.kind == Kind::read) {
      const auto found = symbols_.find(term.word);
      if (found == symbols_.end()) {
        refuse_leading_axes(term.word, term.at);
        const std::string hint = suggestion(term.word, kernel_.sizes);
        text_.fail(term.at, "unknown size '{}'{}", term.word,
                   !hint.empty() ? hint
                                 : fmt::format("; one that is in no input's shape is declared as "
                                               "in 'kernel {}[{}](...)'",
                                               kernel_.name.text, term.word));
      }
      if (found->second.role != Role::size) {
        text_.fail(term.at, "'{}' is {}, but an extent is made of sizes and integers", term.word,
                   described(found->second.role));
      }
    } else if (term.kind != Kind::integer &&
               !contains(std::initializer_list<std::string_view>{"+", "-", "*", "/", "//", "%",
                                                                 "**", "min", "max"},
                         term.word)) {
      text_.fail(term.at, "an extent is made of sizes, integers, + - * // % **, min and max");
    }
    if (term.kind == Kind::reduction) text_.fail(term.at, "an extent cannot hold a reduction");
    for (const Term& operand : term.operands) require_sizes_only(operand);
  }

  void check_extent(Term& extent) {
    require_sizes_only(extent);
    check_term(extent, false);
    if (!extent.type.adapts_as_integer()) text_.fail(extent.at, "this extent is too large");
  }

  /// Those of a scan of several tensors, or else one.
  void check_definitions(std::span<Definition> definitions) {
    std::vector<Definition*> untyped;
    for (Definition& definition : definitions) {
      Symbol& tensor = target_of(definition);
      tensor.is_defined = definitions.size() > 1;
      const bool is_scan =
          tensor.is_defined || names_in(definition.value).contains(definition.tensor.text);
      if (tensor.role == Role::intermediate && is_scan) untyped.push_back(&definition);
    }
    find_types(untyped);
    for (Definition& definition : definitions)
      check_definition(definition, contains(untyped, &definition));
  }

  Symbol& symbol_of(const Definition& definition) { return symbols_.at(definition.tensor.text); }

  void enter(Definition& definition) {
    defining_ = &definition;
    reductions_ = 0;
    if (definition.scatter) {
      enter_scatter(definition, *definition.scatter);
    } else {
      enter_indices(definition, symbol_of(definition).role != Role::intermediate);
    }
  }

  void check_definition(Definition& definition, bool is_scan) {
    enter(definition);
    in_value_ = true;
    check_term(definition.value, false);
    in_value_ = false;
    forget_indices(definition.indices);
    Symbol& tensor = symbol_of(definition);
    if (tensor.role != Role::intermediate || is_scan) {
      check_storable(definition.value, tensor.dtype, definition.tensor.text, text_);
    } else {
      take_type(tensor, definition.value);
    }
    definition.stored = tensor.dtype;
    tensor.is_defined = true;
  }

  void take_type(Symbol& intermediate, const Term& value) const {
    intermediate.adapts = value.type.adapts_as_float();
    intermediate.dtype = intermediate.adapts ? floats_ : stored_type(value);
  }

  Symbol& target_of(const Definition& definition) {
    const Name& name = definition.tensor;
    const size_t rank =
        definition.scatter ? definition.scatter->subscripts.size() : definition.indices.size();
    const auto found = symbols_.find(name.text);
    const bool is_known = found != symbols_.end() && found->second.is_tensor();
    if (is_known && found->second.is_defined) {
      text_.fail(name.at, "'{}' is {}; give the new value another name{}", name.text,
                 found->second.role == Role::input ? "an input" : "already defined",
                 found->second.role == Role::input ? ", or declare it 'inout'" : "");
    }
    if (!is_known && definition.scatter) {
      text_.fail(name.at,
                 "a scatter goes into an output or an 'inout' tensor, or into an intermediate that "
                 "is declared first, as in '{}: f32[N];'",
                 name.text);
    }
    if (const TensorDeclaration* local = find_declaration(kernel_.locals, name.text);
        local != nullptr && local->name.at > name.at) {
      text_.fail(local->name.at, "'{}' is declared after its definition", name.text);
    }
    Symbol& tensor =
        is_known ? found->second : declare(name, {Role::intermediate, DType::f32, rank, false});
    if (tensor.rank != rank) {
      text_.fail(name.at, "'{}' has rank {}, but is defined with {} {}", name.text, tensor.rank,
                 rank, rank == 1 ? "index" : "indices");
    }
    return tensor;
  }

  void enter_indices(Definition& definition, bool has_shape) {
    const std::string& name = definition.tensor.text;
    for (const Range& range : definition.indices) declare_index(range);
    for (Range& range : definition.indices) {
      if (range.end) {
        check_extent(*range.end);
      } else if (!has_shape) {
        text_.fail(range.index.at,
                   "'{}' is not an output, so its index needs an extent, as in '{} < N'{}", name,
                   range.index.text,
                   suggestion(name, mapped(kernel_.outputs,
                                           [](const auto& output) { return output.name.text; })));
      }
    }
  }

  void enter_scatter(Definition& definition, Scatter& scatter) {
    const Reducer combiner = combiner_of(scatter.assignment.text);
    if (symbols_.at(definition.tensor.text).dtype == DType::boolean &&
        (combiner == Reducer::sum || combiner == Reducer::prod)) {
      text_.fail(scatter.assignment.at, "'{}' takes numbers, not a bool; write 'max=' or 'min='",
                 scatter.assignment.text);
    }
    enter_ranges(definition.indices);
    for (Term& subscript : scatter.subscripts) check_subscript(subscript);
  }

  /// Each intermediate of a scan has the type of its expression, in which the reads of those whose
  /// types are not known yet take that of what they meet. The surest are settled first.
  void find_types(std::vector<Definition*> untyped) {
    while (!untyped.empty()) {
      std::exception_ptr first_error;
      std::vector<std::pair<Definition*, Term>> found;
      for (Definition* definition : untyped) {
        try {
          found.emplace_back(definition, checked_step(*definition, untyped));
          if (!found.back().second.type.adapts) break;
        } catch (const Error&) {
          if (!first_error) first_error = std::current_exception();
        }
      }
      if (found.empty()) std::rethrow_exception(first_error);
      const auto& [surest, value] = *std::ranges::max_element(found, {}, [](const auto& entry) {
        return std::pair(!entry.second.type.adapts, entry.second.type.adapts_as_float());
      });
      take_type(symbol_of(*surest), value);
      std::erase(untyped, surest);
    }
  }

  Term checked_step(const Definition& written, const std::vector<Definition*>& untyped) const {
    std::exception_ptr first_error;
    for (const DType guess : {DType::i64, DType::f32, DType::boolean}) {
      Checker trial = *this;
      for (const Definition* other : untyped) {
        Symbol& tensor = trial.symbol_of(*other);
        tensor.dtype = is_plainly_boolean(other->value) ? DType::boolean : guess;
        tensor.adapts = tensor.dtype != DType::boolean;
      }
      Definition definition = written;
      trial.enter(definition);
      trial.in_value_ = true;
      try {
        trial.check_term(definition.value, false);
        return definition.value;
      } catch (const Error&) {
        if (!first_error) first_error = std::current_exception();
      }
    }
    std::rethrow_exception(first_error);
  }

  /// With `widen`, as in a subscript, every integer becomes an `i64`. Returns how many operations
  /// the term takes.
  size_t check_term(Term& term, bool widen) {
    if (term.kind == Kind::where) return check_where(term, widen);
    size_t operations = 1;
    if (is_pi(term)) term = {.kind = Kind::real, .at = term.at, .real = std::numbers::pi};
    if (term.kind == Kind::reduction) {
      term.ordinal = reductions_++;
      if (term.operands.size() > 1) operations += check_subscript(term.operands[1]);
      operations += enter_ranges(term.ranges);
    }
    const Symbol* symbol =
        term.kind == Kind::name || term.kind == Kind::read ? &resolve(term) : nullptr;
    for (size_t i = 0; i < (term.kind == Kind::reduction ? 1 : term.operands.size()); ++i) {
      const bool inner = term.kind == Kind::read || (widen && !keeps_width(term));
      operations += check_term(term.operands[i], inner) * copies_of_operand(term, i);
      if (operations > kMaxOperations) {
        text_.fail(term.at,
                   "this expression takes more than {} operations; give a part of it a name of "
                   "its own",
                   kMaxOperations);
      }
    }
    forget_indices(term.ranges);

    if (symbol == nullptr) {
      term.type = derive_type(term, text_);
    } else if (symbol->is_tensor() || symbol->role == Role::value) {
      for (const Term& subscript : term.operands) check_integer(subscript, "a subscript", text_);
      const bool is_f32 =
          is_narrow_float(symbol->dtype) || (symbol->adapts && is_float(symbol->dtype));
      term.type = {is_f32 ? DType::f32 : symbol->dtype, symbol->adapts};
      term.element = symbol->dtype;
    } else {
      term.type = {DType::i64, true};
    }
    if (widen && is_integer(term.type.dtype)) term.type.dtype = DType::i64;
    return operations;
  }

  /// A named value has its own type, wherever it is used.
  size_t check_where(Term& term, bool widen) {
    size_t operations = 0;
    for (auto& [name, none, value] : term.ranges) {
      operations += check_term(*value, false);
      const DType type = value->kind == Kind::read ? value->element : stored_type(*value);
      declare(name, {.role = Role::value, .dtype = type, .adapts = value->type.adapts});
    }
    operations += check_term(term.operands[0], widen);
    for (const Range& value : term.ranges) symbols_.erase(value.index.text);
    term.type = term.operands[0].type;
    return operations;
  }

  bool is_ever_defined(const std::string& name) const {
    return any_of(kernel_.definitions, [&](const Definition& d) { return d.tensor.text == name; });
  }

  /// The word is not reserved: a kernel that gives it a meaning keeps that.
  bool is_pi(const Term& term) const {
    return term.kind == Kind::name && term.word == "pi" && !symbols_.contains(term.word) &&
           !is_ever_defined(term.word);
  }

  size_t check_subscript(Term& subscript) {
    const size_t operations = check_term(subscript, true);
    check_integer(subscript, "a subscript", text_);
    return operations;
  }

  const Symbol& resolve(Term& term) const {
    const auto found = symbols_.find(term.word);
    if (found == symbols_.end()) unknown_name(term);
    const Symbol& symbol = found->second;
    if (!symbol.is_tensor()) {
      if (term.kind == Kind::name) return symbol;
      text_.fail(term.at, "'{}' is {}, not a tensor", term.word, described(symbol.role));
    }
    const bool is_own = defining_ != nullptr && term.word == defining_->tensor.text;
    if (!symbol.is_defined && !is_own && symbol.role != Role::inout) {
      text_.fail(term.at, "'{}' is read before it is defined", term.word);
    }
    if (symbol.rank != term.operands.size()) {
      text_.fail(term.at, "'{}' has rank {}, but is read with {} subscript{}", term.word,
                 symbol.rank, term.operands.size(), term.operands.size() == 1 ? "" : "s");
    }
    term.kind = Kind::read;
    if (is_own) check_own_read(term, symbol);
    return symbol;
  }

  /// The order in which a scan reads itself is checked once the sizes are known.
  void check_own_read(const Term& read, const Symbol& tensor) const {
    const std::optional<Scatter>& scatter = defining_->scatter;
    if (tensor.role != Role::inout) {
      if (!scatter && tensor.rank > 0) return;
      text_.fail(read.at, "'{}' is read in its own definition, but {}", read.word,
                 scatter ? "a scatter cannot read its output; combine with '+=', 'max=' or 'min='"
                         : "it has no axis along which to read earlier values");
    }
    if (scatter && kernel_.has_values) return;  // Its subscripts are not written out yet.
    const auto spelled = [](const Term& term) { return to_text(term); };
    const std::vector<std::string> written =
        scatter ? mapped(scatter->subscripts, spelled)
                : mapped(defining_->indices, [](const Range& range) { return range.index.text; });
    if (!in_value_ || mapped(read.operands, spelled) != written) {
      text_.fail(read.at,
                 "'{}' is changed in place, so its definition may read it only in its value, at "
                 "the element that "
                 "it writes; compute what needs other elements in an earlier definition",
                 read.word);
    }
    if (scatter && indices_ > defining_->indices.size()) {
      text_.fail(read.at, "a scatter cannot read '{}' inside a reduction", read.word);
    }
  }

  [[noreturn]] void unknown_name(const Term& term) const {
    refuse_leading_axes(term.word, term.at);
    if (is_ever_defined(term.word)) {
      text_.fail(term.at, "'{}' is read before it is defined", term.word);
    }
    if (contains(function_names(), term.word) || contains(reducer_names(), term.word)) {
      text_.fail(term.at, "'{0}' is a function; write {0}(...)", term.word);
    }
    std::string hint = suggestion(
        term.word, mapped(symbols_, [](const auto& entry) { return unmarked(entry.first); }));
    if (hint.empty() && term.kind == Kind::name) {
      const bool in_scatter = defining_ != nullptr && defining_->scatter;
      hint = fmt::format(
          "; an index is named {}, as in '{}for {} < N{}'",
          in_scatter ? "after a scatter's value" : "on the left of '=' or in a reduction",
          in_scatter ? "" : "sum(... ", term.word, in_scatter ? "" : ")");
      if (kernel_.has_values) hint += "; a 'where' that needs it then stands inside that reduction";
    }
    text_.fail(term.at, "unknown name '{}'{}", term.word, hint);
  }

  KernelSyntax& kernel_;
  const SourceText& text_;
  DType floats_;
  std::map<std::string, Symbol> symbols_;
  const Definition* defining_ = nullptr;
  bool in_value_ = false;  // Of that definition, as opposed to its subscripts and ranges.
  size_t indices_ = 0;
  int reductions_ = 0;
};

}  // namespace

DType default_float(const KernelSyntax& kernel) {
  const auto is_f64 = [](const TensorDeclaration& tensor) { return tensor.dtype == DType::f64; };
  const auto is_cast = [](const Term& term) { return named_type(term) == DType::f64; };
  bool names_f64 = any_of(kernel.inputs, is_f64) || any_of(kernel.outputs, is_f64) ||
                   any_of(kernel.locals, is_f64);
  for (const Definition& definition : kernel.definitions)
    each_term(definition, [&](const Term& term) { names_f64 |= has_term(term, is_cast); });
  return names_f64 ? DType::f64 : DType::f32;
}

void check(KernelSyntax& kernel, const SourceText& text) { Checker(kernel, text).run(); }

}  // namespace tw::lang
