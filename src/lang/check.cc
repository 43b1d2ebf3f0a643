#include "lang/check.h"

#include <map>

#include "lang/limits.h"
#include "lang/operations.h"
#include "lang/typing.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

struct Symbol {
  enum class Role : uint8_t { size, index, input, output, intermediate };

  Role role;
  DType dtype = DType::i64;
  size_t rank = 0;
  bool readable = true;  ///< False for a tensor until its definition has ended.

  bool is_tensor() const { return role >= Role::input; }
};
using Role = Symbol::Role;

std::string_view described(Role role) {
  switch (role) {
    case Role::size: return "a size";
    case Role::index: return "an index";
    case Role::input: return "an input";
    case Role::output: return "an output";
    case Role::intermediate: return "an intermediate tensor";
  }
  internal_error("unknown role");
}

/// How many times the IR of `parent` may hold its operand at `position`.
size_t copies_of_operand(const Term& parent, size_t position) {
  if (parent.kind == Kind::comparison) {
    return position > 0 && position + 1 < parent.operands.size() ? 2 : 1;
  }
  return parent.kind == Kind::reduction && finds_position(parent.word) ? 4 : 1;
}

class Checker {
 public:
  Checker(KernelSyntax& kernel, const Text& text) : kernel_(kernel), text_(text) {}

  void run() {
    for (const SizeDeclaration& size : kernel_.declared_sizes) declare_size(size.name);
    declare_tensors(kernel_.inputs, Role::input);
    declare_tensors(kernel_.outputs, Role::output);
    for (const TensorDeclaration& input : kernel_.inputs) {
      for (const Term& extent : input.shape) declare_sizes_in(extent);
    }
    for (auto* tensors : {&kernel_.inputs, &kernel_.outputs}) {
      for (TensorDeclaration& tensor : *tensors) {
        for (Term& extent : tensor.shape) check_extent(extent);
      }
    }
    for (Definition& definition : kernel_.definitions) check_definition(definition);
    for (const TensorDeclaration& output : kernel_.outputs) {
      if (symbols_.at(output.name.text).readable) continue;
      text_.fail(output.name.at, "the output '{}' is never defined", output.name.text);
    }
  }

 private:
  Symbol& declare(const Name& name, Symbol symbol) {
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
      declare(tensor.name, {role, tensor.dtype, tensor.shape.size(), role == Role::input});
    }
  }

  void declare_indices(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) {
      if (++indices_ > kMaxIndices) {
        text_.fail(range.index.at, "too many indices at once; the limit is {}", kMaxIndices);
      }
      declare(range.index, {Role::index});
    }
  }

  void forget_indices(const std::vector<Range>& ranges) {
    for (const Range& range : ranges) symbols_.erase(range.index.text);
    indices_ -= ranges.size();
  }

  void require_sizes_only(const Term& term, bool in_reduction) const {
    if (term.kind == Kind::name || term.kind == Kind::read) {
      const auto found = symbols_.find(term.word);
      if (found == symbols_.end()) {
        const std::string hint = suggestion(term.word, kernel_.sizes);
        text_.fail(term.at, "unknown size '{}'{}", term.word,
                   !hint.empty() ? hint
                                 : fmt::format("; one that is in no input's shape is declared as "
                                               "in 'kernel {}[{}](...)'",
                                               kernel_.name.text, term.word));
      }
      if (found->second.role != Role::size) {
        text_.fail(term.at, "'{}' is {}, but {}", term.word, described(found->second.role),
                   in_reduction ? "bounds that depend on indices or tensors (ragged loops) are not "
                                  "supported; put a condition in the term instead"
                                : "an extent is made of sizes and integers");
      }
    } else if (term.kind != Kind::integer &&
               !contains(std::initializer_list<std::string_view>{"+", "-", "*", "/", "//", "%",
                                                                 "**", "min", "max"},
                         term.word)) {
      text_.fail(term.at, "an extent is made of sizes, integers, + - * // % **, min and max");
    }
    if (term.kind == Kind::reduction) text_.fail(term.at, "an extent cannot hold a reduction");
    for (const Term& operand : term.operands) require_sizes_only(operand, in_reduction);
  }

  void check_extent(Term& extent, bool in_reduction = false) {
    require_sizes_only(extent, in_reduction);
    check_term(extent, false);
    if (!extent.type.adapts_as_integer()) text_.fail(extent.at, "this extent is too large");
  }

  void check_definition(Definition& definition) {
    const Name& name = definition.tensor;
    const size_t rank = definition.indices.size();
    const auto found = symbols_.find(name.text);
    if (found != symbols_.end() && found->second.is_tensor() && found->second.readable) {
      text_.fail(name.at, "'{}' is {}; give the new value another name", name.text,
                 found->second.role == Role::input ? "an input" : "already defined");
    }
    const bool is_output = found != symbols_.end() && found->second.role == Role::output;
    Symbol& tensor =
        is_output ? found->second : declare(name, {Role::intermediate, DType::f32, rank, false});
    if (tensor.rank != rank) {
      text_.fail(name.at, "'{}' has rank {}, but is defined with {} {}", name.text, tensor.rank,
                 rank, rank == 1 ? "index" : "indices");
    }

    defining_ = name.text;
    reductions_ = 0;
    declare_indices(definition.indices);
    for (Range& range : definition.indices) {
      if (range.end) {
        check_extent(*range.end);
      } else if (!is_output) {
        text_.fail(
            range.index.at, "'{}' is not an output, so its index needs an extent, as in '{} < N'{}",
            name.text, range.index.text,
            suggestion(name.text, mapped(kernel_.outputs,
                                         [](const auto& output) { return output.name.text; })));
      }
    }
    check_term(definition.value, false);
    forget_indices(definition.indices);

    if (is_output) {
      check_storable(definition.value, tensor.dtype, name.text, text_);
    } else {
      tensor.dtype = stored_type(definition.value);
    }
    definition.stored = tensor.dtype;
    tensor.readable = true;
  }

  /// With `widen`, as in a subscript, every integer becomes an `i64`. Returns how many operations
  /// the term takes.
  size_t check_term(Term& term, bool widen) {
    if (term.kind == Kind::reduction) enter_reduction(term);
    const Symbol* symbol =
        term.kind == Kind::name || term.kind == Kind::read ? &resolve(term) : nullptr;

    const bool positional = term.kind == Kind::reduction && finds_position(term.word);
    size_t operations = 1;
    for (size_t i = 0; i < term.operands.size(); ++i) {
      const bool inner = term.kind == Kind::read || (widen && !positional);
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
    } else if (symbol->is_tensor()) {
      for (const Term& subscript : term.operands) check_subscript(subscript, text_);
      term.type = {is_narrow_float(symbol->dtype) ? DType::f32 : symbol->dtype};
    } else {
      term.type = {DType::i64, true};
    }
    if (widen && is_integer(term.type.dtype)) term.type.dtype = DType::i64;
    return operations;
  }

  void enter_reduction(Term& reduction) {
    reduction.ordinal = reductions_++;
    declare_indices(reduction.ranges);
    for (Range& range : reduction.ranges) {
      if (range.start) check_extent(*range.start, true);
      if (range.end) check_extent(*range.end, true);
    }
  }

  const Symbol& resolve(Term& term) const {
    const auto found = symbols_.find(term.word);
    if (found == symbols_.end()) unknown_name(term);
    const Symbol& symbol = found->second;
    if (!symbol.is_tensor()) {
      if (term.kind == Kind::name) return symbol;
      text_.fail(term.at, "'{}' is {}, not a tensor", term.word, described(symbol.role));
    }
    if (term.word == defining_) {
      text_.fail(term.at, "'{}' is read in its own definition; scans are not supported", term.word);
    }
    if (!symbol.readable) text_.fail(term.at, "'{}' is read before it is defined", term.word);
    if (symbol.rank != term.operands.size()) {
      text_.fail(term.at, "'{}' has rank {}, but is read with {} subscript{}", term.word,
                 symbol.rank, term.operands.size(), term.operands.size() == 1 ? "" : "s");
    }
    term.kind = Kind::read;
    return symbol;
  }

  [[noreturn]] void unknown_name(const Term& term) const {
    const auto defines = [&](const Definition& later) { return later.tensor.text == term.word; };
    if (any_of(kernel_.definitions, defines)) {
      text_.fail(term.at, "'{}' is read before it is defined", term.word);
    }
    if (contains(function_names(), term.word) || contains(reducer_names(), term.word)) {
      text_.fail(term.at, "'{0}' is a function; write {0}(...)", term.word);
    }
    std::string hint =
        suggestion(term.word, mapped(symbols_, [](const auto& entry) { return entry.first; }));
    if (hint.empty() && term.kind == Kind::name) {
      hint = fmt::format(
          "; an index is named on the left of '=' or in a reduction, as in 'sum(... for {} < N)'",
          term.word);
    }
    text_.fail(term.at, "unknown name '{}'{}", term.word, hint);
  }

  KernelSyntax& kernel_;
  const Text& text_;
  std::map<std::string, Symbol> symbols_;
  std::string defining_;
  size_t indices_ = 0;
  int reductions_ = 0;
};

}  // namespace

void check(KernelSyntax& kernel, const Text& text) { Checker(kernel, text).run(); }

}  // namespace tw::lang
