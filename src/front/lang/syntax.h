// A kernel as it was written. The parser builds the tree, and the checker fills in the types.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/precedence.h"
#include "support/dtype.h"
#include "support/source_text.h"

namespace tw::lang {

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

struct TensorDeclaration {
  Name name;
  DType dtype;
  std::vector<Term> shape;
  bool inout = false;  ///< Only an input can be.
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

struct KernelSyntax {
  Name name;
  std::vector<SizeDeclaration> declared_sizes;
  std::vector<TensorDeclaration> inputs;
  std::vector<TensorDeclaration> outputs;
  std::vector<TensorDeclaration> locals;  ///< The intermediates that scatters define.
  std::vector<Definition> definitions;
  /// Once checked: the declared sizes, then those of the inputs' shapes as they first appear.
  std::vector<std::string> sizes;
};

/// Null if none has that name.
const TensorDeclaration* find_declaration(const std::vector<TensorDeclaration>& tensors,
                                          std::string_view name);

/// Of a symbol that stands between two operands.
std::optional<Precedence> infix_precedence(std::string_view symbol);

/// The sizes, indices and tensors that a definition names, but for the one that it defines.
std::set<std::string> names_in(const Definition& definition);

/// The term in canonical form, with only the parentheses that it needs.
std::string to_text(const Term& term);
/// The same for a message: a long one is cut short.
std::string quote(const Term& term);
/// The kernel in canonical form. It parses to the same tree.
std::string to_text(const KernelSyntax& kernel);

}  // namespace tw::lang
