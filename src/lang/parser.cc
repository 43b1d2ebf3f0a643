#include "lang/parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/func.h"
#include "lang/lexer.h"
#include "lang/limits.h"
#include "support/function_ref.h"

namespace tw::lang {
namespace {

using Kind = Term::Kind;

std::vector<std::string> type_names() {
  std::vector<std::string> names;
  for (int type = static_cast<int>(DType::f64); type >= 0; --type) {
    names.emplace_back(name_of(static_cast<DType>(type)));
  }
  return names;
}

class Parser {
 public:
  explicit Parser(const Text& text) : text_(text), tokens_(tokenize(text)) {}

  std::vector<KernelSyntax> file() {
    std::vector<KernelSyntax> kernels;
    std::set<std::string> names;
    do {
      kernels.push_back(kernel());
      const Name& name = kernels.back().name;
      if (!names.insert(name.text).second) {
        text_.fail(name.at, "there is already a kernel named '{}'", name.text);
      }
    } while (peek().kind != Token::Kind::end);
    return kernels;
  }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[position_++]; }
  bool sees(std::string_view spelling) const { return peek().spelling == spelling; }

  bool accept(std::string_view spelling) {
    if (!sees(spelling)) return false;
    take();
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    const Token& found = peek();
    if (found.kind == Token::Kind::end)
      text_.fail(found.at, "expected {}, but the text ends", what);
    text_.fail(found.at, "expected {}, found '{}'", what, found.spelling.substr(0, kMaxNameLength));
  }

  void expect(std::string_view spelling, std::string_view why) {
    if (!accept(spelling)) expected(fmt::format("'{}' {}", spelling, why));
  }

  Name name(std::string_view what) {
    if (peek().kind != Token::Kind::name) expected(what);
    const Token& token = take();
    return {std::string(token.spelling), token.at};
  }

  /// Parses items with commas between them, and after the last if the writer likes, up to `close`.
  void list(std::string_view close, size_t limit, std::string_view items,
            FunctionRef<void()> item) {
    for (size_t count = 0; !accept(close); ++count) {
      if (count == limit) text_.fail(peek().at, "too many {}; the limit is {}", items, limit);
      item();
      if (!sees(close) && !accept(",")) expected(fmt::format("',' or '{}'", close));
    }
  }

  /// The same between square brackets, if there are any.
  void dimensions(FunctionRef<void()> item) {
    if (!accept("[")) return;
    if (sees("]")) text_.fail(peek().at, "a tensor of rank 0 is written with no brackets");
    list("]", kMaxRank, "dimensions", item);
  }

  KernelSyntax kernel() {
    KernelSyntax kernel;
    if (!accept("kernel")) expected("'kernel'");
    kernel.name = name("the kernel's name");
    if (accept("[")) {
      list("]", kMaxSizes, "sizes", [&] { kernel.declared_sizes.push_back(size()); });
    }
    expect("(", "before the inputs");
    list(")", kMaxParameters, "inputs", [&] { kernel.inputs.push_back(tensor()); });
    expect("->", "and the outputs");
    expect("(", "before the outputs");
    if (sees(")")) text_.fail(peek().at, "a kernel needs at least one output");
    list(")", kMaxParameters, "outputs", [&] { kernel.outputs.push_back(tensor()); });
    expect("{", "before the definitions");
    while (!accept("}")) {
      if (kernel.definitions.size() == kMaxDefinitions) {
        text_.fail(peek().at, "too many definitions; the limit is {}", kMaxDefinitions);
      }
      kernel.definitions.push_back(definition());
    }
    return kernel;
  }

  SizeDeclaration size() {
    SizeDeclaration size{name("the name of a size")};
    if (!accept("=")) return size;
    if (peek().kind != Token::Kind::integer)
      expected("a default, which is an integer of 0 or more");
    if (peek().integer > kMaxExtent) text_.fail(peek().at, "a size is at most {}", kMaxExtent);
    size.fallback = static_cast<int64_t>(take().integer);
    return size;
  }

  TensorDeclaration tensor() {
    if (sees("inout") && peek(1).kind == Token::Kind::name) {
      text_.fail(peek().at, "'inout' tensors are not supported; return the new value as an output");
    }
    const Name own = name("the name of a tensor");
    expect(":", "and a type after the tensor's name");
    const Name type = name("an element type");
    const std::optional<DType> dtype = parse_dtype(type.text);
    if (!dtype) {
      text_.fail(type.at, "unknown type '{}'{}", type.text,
                 "; the types are f16, bf16, f32, f64, i8 to i64, u8 to u64 and bool" +
                     suggestion(type.text, type_names()));
    }
    TensorDeclaration tensor{own, *dtype};
    dimensions([&] { tensor.shape.push_back(expression()); });
    return tensor;
  }

  Definition definition() {
    Name tensor = name("a definition or '}'");
    std::vector<Range> indices;
    dimensions([&] { indices.push_back(defined_index()); });
    if (sees("+=") || ((sees("max") || sees("min")) && peek(1).spelling == "=")) {
      text_.fail(peek().at,
                 "scatters ('+=', 'max=', 'min=') are not supported; write '=' and a reduction, "
                 "such as 'sum(... for k < K)'");
    }
    expect("=", "after the tensor that is defined");
    Term value = expression();
    if (sees("for")) {
      text_.fail(peek().at,
                 "scatters (a definition with a trailing 'for') are not supported; a reduction "
                 "has its 'for' inside its parentheses");
    }
    if (!accept(";")) {
      // What follows is often on the next line, but the fault is on this one.
      const Token& last = tokens_[position_ - 1];
      if (peek().kind == Token::Kind::symbol && !sees("}")) expected("';' to end the definition");
      text_.fail(last.at + last.spelling.size(), "expected ';' to end the definition");
    }
    return {std::move(tensor), std::move(indices), std::move(value)};
  }

  Range defined_index() {
    Term index = expression(Precedence::bit_or);
    if (sees("<=")) text_.fail(peek().at, "a tensor's indices start at 0; write 'index < extent'");
    if (index.kind != Kind::name) {
      text_.fail(index.at,
                 "scatters (a computed index on the left of '=') are not supported; name a new "
                 "index here");
    }
    Range range{{index.word, index.at}};
    if (accept("<")) range.end = expression(Precedence::bit_or);
    return range;
  }

  Range reduced_index() {
    Range range;
    if (peek(1).spelling == "<=" && peek(3).spelling != "<") {
      text_.fail(peek(1).at, "a range is 'index < end' or 'start <= index < end'");
    }
    if (peek(1).spelling != "<" && peek(1).spelling != "in" && peek(1).spelling != ")") {
      range.start = expression(Precedence::bit_or);
      expect("<=", "in a range, which is 'index < end' or 'start <= index < end'");
    }
    range.index = name("the name of an index");
    expect("<", "in a range, which is 'index < end' or 'start <= index < end'");
    range.end = expression(Precedence::bit_or);
    return range;
  }

  [[noreturn]] void too_deep(Offset at) const {
    text_.fail(at,
               "this expression is more than {} operations deep; give a part of it a name of its "
               "own",
               kMaxDepth);
  }

  void add_operand(Term& parent, Term operand) const {
    // Many arguments or comparisons become a chain of operations on two.
    const bool chains = parent.kind == Kind::call || parent.kind == Kind::comparison;
    parent.depth = std::max(parent.depth + (chains ? 1 : 0), operand.depth + 1);
    if (parent.depth > kMaxDepth) too_deep(parent.at);
    parent.operands.push_back(std::move(operand));
  }

  /// A term whose operators all bind at least as tightly as `least`.
  Term expression(Precedence least = Precedence::choice) {
    if (++recursion_ > kMaxDepth + kMaxNesting) too_deep(peek().at);
    Term left = prefixed(least);
    while (true) {
      const std::optional<Precedence> level = infix_precedence(peek().spelling);
      if (!level || *level < least) break;
      left = continued(std::move(left), *level);
    }
    --recursion_;
    return left;
  }

  /// `left`, the operator that comes next, and the rest of its operands.
  Term continued(Term left, Precedence level) {
    Term term{Kind::infix, peek().at, std::string(peek().spelling)};
    if (level == Precedence::comparison) term.kind = Kind::comparison;
    add_operand(term, std::move(left));
    if (level == Precedence::comparison) {
      while (infix_precedence(peek().spelling) == level) {
        term.relations.push_back({std::string(peek().spelling), peek().at});
        take();
        add_operand(term, expression(Precedence::bit_or));
      }
      return term;
    }
    take();
    add_operand(term,
                expression(level == Precedence::power ? Precedence::sign : tighter_than(level)));
    if (level == Precedence::choice) {
      term.kind = Kind::choice;
      expect("else", "and the value where the condition is false");
      add_operand(term, expression());
    } else if (level <= Precedence::logical_and) {
      term.kind = Kind::logical;
    }
    return term;
  }

  Term prefixed(Precedence least) {
    while (accept("+")) least = Precedence::sign;
    const bool negates = sees("not") && least <= Precedence::logical_not;
    if (!negates && !sees("-") && !sees("~")) return atom();
    Term term{Kind::prefix, peek().at, std::string(peek().spelling)};
    take();
    add_operand(term, expression(negates ? Precedence::logical_not : Precedence::sign));
    return term;
  }

  Term atom() {
    const Token& token = peek();
    if (token.kind == Token::Kind::integer || token.kind == Token::Kind::real) {
      take();
      return {.kind = token.kind == Token::Kind::real ? Kind::real : Kind::integer,
              .at = token.at,
              .integer = token.integer,
              .real = token.real};
    }
    if (sees("(")) {
      enter_brackets();
      take();
      Term inner = expression();
      expect(")", "to match an earlier '('");
      --nesting_;
      return inner;
    }
    Term term{Kind::name, token.at, name("an expression").text};
    if (!sees("[") && !sees("(")) return term;
    enter_brackets();
    if (accept("(")) {
      arguments(term);
    } else {
      term.kind = Kind::read;
      dimensions([&] { add_operand(term, expression()); });
      if (sees("[")) text_.fail(peek().at, "write all the subscripts in one pair of brackets");
    }
    --nesting_;
    return term;
  }

  void enter_brackets() {
    if (++nesting_ > kMaxNesting) {
      text_.fail(peek().at, "brackets are nested too deeply; the limit is {}", kMaxNesting);
    }
  }

  void arguments(Term& call) {
    call.kind = Kind::call;
    while (!accept(")")) {
      add_operand(call, expression());
      if (call.operands.size() == 1 && accept("for")) {
        ranges(call);
        return;
      }
      if (!sees(")") && !accept(",")) expected("',' or ')'");
    }
  }

  void ranges(Term& reduction) {
    reduction.kind = Kind::reduction;
    if (sees(")")) expected("a range, such as 'k < K'");
    list(")", kMaxIndices, "indices", [&] {
      reduction.ranges.push_back(reduced_index());
      if (sees("for")) text_.fail(peek().at, "write one 'for', and commas between the ranges");
      if (sees("if")) {
        text_.fail(peek().at, "a range takes no filter; write 'a if condition else b' as the term");
      }
    });
  }

  const Text& text_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  size_t recursion_ = 0;
  int nesting_ = 0;
};

}  // namespace

std::vector<KernelSyntax> parse_kernels(const Text& text) { return Parser(text).file(); }

}  // namespace tw::lang
