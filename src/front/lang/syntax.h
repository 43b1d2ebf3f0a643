// A kernel as it was written. The parser builds the tree, and the checker fills in the types.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/precedence.h"
#include "support/dtype.h"
#include "support/function_ref.h"
#include "support/source_text.h"

namespace tw::lang {

/// As a name or an index, it stands for the leading axes.
constexpr std::string_view kLeading = "...";

struct Name {
  std::string text;
  Offset at = 0;
};

/// The type of a term. It is never a narrow float.
struct Typing {
  DType dtype = DType::i64;
  /// The term is made of literals, sizes and indices, and takes the type of what it meets.
  /// `dtype` is then the type that it has if it meets nothing: `i64` or `f32`.
  bool adapts = false;

  bool adapts_as_integer() const { return adapts && dtype == DType::i64; }
  bool adapts_as_float() const { return adapts && dtype == DType::f32; }
};

struct Range;

struct Term {
  enum class Kind : uint8_t {
    integer,
    real,
    name,        ///< A size, an index or, until it is checked, a tensor of rank 0.
    type,        ///< The second argument of `bitcast`.
    read,        ///< `word[operands]`
    prefix,      ///< `word` is "-", "~" or "not".
    infix,       ///< `word` is an operator of arithmetic.
    logical,     ///< `word` is "and" or "or".
    comparison,  ///< A chain, with one of `relations` between each two operands.
    choice,      ///< `operands[0] if operands[1] else operands[2]`
    call,        ///< `word(operands)`: a function or a cast.
    /// `word(operands[0] for ranges)`. For a sort, `[operands[1]]` follows, outside the scope of
    /// the range.
    reduction,
    /// `operands[0] where name = value, ...`, with a name and a value as the index and the end of
    /// each of `ranges`. A program is made only once none is left.
    where,
  };

  Kind kind;
  Offset at;  ///< Of its operator, or else of its start.
  std::string word;
  std::vector<Term> operands;
  std::vector<Name> relations;
  std::vector<Range> ranges;
  uint64_t integer = 0;
  double real = 0;
  size_t depth = 1;  ///< Of the deepest tree that it can become.

  Typing type;
  DType element = DType::f32;  ///< Of the tensor that a read names, which may be a narrow float.
  int ordinal = 0;  ///< Of a reduction among those of its definition, in the order of the text.
  /// Of a subscript whose tensor has had its axes reordered: the one that it was written for.
  std::optional<uint8_t> written_axis;
};

/// `start <= index < end`
struct Range {
  Name index;
  std::optional<Term> start;
  std::optional<Term> end;  ///< Only an output's index may lack it.
};

struct SizeDeclaration {
  Name name;
  std::optional<int64_t> fallback;
};

/// `T: float = f32`
struct TypeDeclaration {
  Name name;
  std::string family;  ///< "float", "int" or "number".
  std::optional<DType> fallback;
};

struct TensorDeclaration {
  Name name;
  DType dtype;
  std::vector<Term> shape;
  bool inout = false;   ///< Only an input can be.
  std::string generic;  ///< The type's name, as long as that is open.
};

/// The left side of a scatter.
struct Scatter {
  std::vector<Term> subscripts;
  Name assignment;  ///< "=", "+=", "*=", "max=" or "min=".
};

/// `tensor[indices] = value;`, or for a scatter `tensor[subscripts] += value for indices;`
struct Definition {
  Name tensor;
  std::vector<Range> indices;
  Term value;
  DType stored = DType::f32;  ///< The tensor's element type, once checked.
  std::optional<Scatter> scatter;
  /// Once checked: how many definitions in a row, this among them, read one another.
  size_t scan_size = 1;
};

/// `def name(parameters) = body;`
struct Helper {
  Name name;
  std::vector<Name> parameters;
  Term body;
  bool is_in_kernel = false;  ///< It then sees the kernel's tensors and sizes.
};

struct KernelSyntax {
  Name name;
  Offset begin = 0;  ///< Its place in the text, as is the next.
  Offset end = 0;
  /// For each `grad(...)` before it, the nearest first: the inputs that it is taken by.
  std::vector<std::vector<std::string>> gradients;
  std::vector<TypeDeclaration> open_types;
  std::vector<SizeDeclaration> declared_sizes;
  std::vector<TensorDeclaration> inputs;
  std::vector<TensorDeclaration> outputs;
  std::vector<TensorDeclaration> locals;  ///< The intermediates that scatters define.
  std::vector<Definition> definitions;
  /// Once checked: the declared sizes, then those of the inputs' shapes as they first appear.
  std::vector<std::string> sizes;
  std::vector<Helper> helpers;  ///< Until they are expanded.
  /// It has a `where`, or has had a helper expanded, and is not written out yet. The names that its
  /// terms bind are then made unique by a mark, as in "k'2".
  bool has_values = false;
};

/// The name without its mark.
std::string unmarked(const std::string& name);

/// Calls `f` on the term's operands, and on the bounds or values of its ranges.
template <class MaybeConstTerm, class F>
void each_part(MaybeConstTerm& term, const F& f) {
  for (auto& operand : term.operands) f(operand);
  for (auto& range : term.ranges) {
    if (range.start) f(*range.start);
    if (range.end) f(*range.end);
  }
}
/// Whether the term, or one at any depth within it, passes `test`.
template <class Test>
bool has_term(const Term& term, const Test& test) {
  bool found = test(term);
  each_part(term, [&](const Term& part) { found = found || has_term(part, test); });
  return found;
}
/// Calls `f` on all of those.
void visit_terms(const Term& term, FunctionRef<void(const Term&)> f);

/// Calls `f` on the bounds of the definition's indices, on a scatter's subscripts, and on the
/// value.
template <class MaybeConstDefinition, class F>
void each_term(MaybeConstDefinition& definition, const F& f) {
  for (auto& range : definition.indices) {
    if (range.start) f(*range.start);
    if (range.end) f(*range.end);
  }
  if (definition.scatter) std::ranges::for_each(definition.scatter->subscripts, f);
  f(definition.value);
}
void each_declaration(KernelSyntax& kernel, FunctionRef<void(TensorDeclaration&)> f);
/// Sets the term's depth from those of its parts.
void measure(Term& term);
/// How many terms it is made of.
size_t size_of_term(const Term& term);
/// Makes the second argument of a `bitcast` a type, if it names one.
void find_type_argument(Term& call);

/// Null if none has that name.
const TensorDeclaration* find_declaration(const std::vector<TensorDeclaration>& tensors,
                                          std::string_view name);

/// Of a symbol that stands between two operands.
std::optional<Precedence> infix_precedence(std::string_view symbol);

/// The sizes, indices and tensors that a definition names, but for the one that it defines.
std::set<std::string> names_in(const Definition& definition);
std::set<std::string> names_in(const Term& term);
/// The names of its sizes and tensors.
std::set<std::string> names_declared(const KernelSyntax& kernel);
/// `wanted`, or that with a number, so that it is not `taken`.
std::string unused_name(const std::string& wanted, FunctionRef<bool(const std::string&)> taken);

/// The term in canonical form, with only the parentheses that it needs.
std::string to_text(const Term& term);
std::string to_text(const Definition& definition);
/// The same for a message: a long one is cut short.
std::string quote(const Term& term);
/// The kernel in canonical form. It parses to the same tree.
std::string to_text(const KernelSyntax& kernel);

}  // namespace tw::lang
