#include "front/lang/parser.h"

#include <algorithm>
#include <set>
#include <utility>

#include "front/lang/lexer.h"
#include "ir/func.h"
#include "program/limits.h"
#include "support/function_ref.h"
#include "support/lists.h"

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
  explicit Parser(const SourceText& text) : text_(text), tokens_(tokenize(text)) {}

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
    list(")", kMaxParameters, "inputs", [&] { kernel.inputs.push_back(input()); });
    expect("->", "and the outputs");
    expect("(", "before the outputs");
    if (sees(")") && !any_of(kernel.inputs, [](const auto& input) { return input.inout; })) {
      text_.fail(peek().at, "a kernel needs at least one output, or an 'inout' tensor");
    }
    list(")", kMaxParameters, "outputs", [&] { kernel.outputs.push_back(tensor()); });
    expect("{", "before the definitions");
    while (!accept("}")) {
      const bool declares = peek(1).spelling == ":";
      if ((declares ? kernel.locals.size() : kernel.definitions.size()) == kMaxDefinitions) {
        text_.fail(peek().at, "too many definitions; the limit is {}", kMaxDefinitions);
      }
      if (declares) {
        kernel.locals.push_back(tensor());
        expect(";", "to end the declaration, which has no value");
      } else {
        kernel.definitions.push_back(definition(kernel));
      }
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

  bool sees_inout() const { return sees("inout") && peek(1).kind == Token::Kind::name; }

  TensorDeclaration input() {
    const bool inout = sees_inout() && accept("inout");
    TensorDeclaration input = tensor();
    input.inout = inout;
    return input;
  }

  TensorDeclaration tensor() {
    if (sees_inout()) text_.fail(peek().at, "an 'inout' tensor stands among the inputs");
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

  Definition definition(const KernelSyntax& kernel) {
    Definition definition{name("a definition or '}'")};
    Scatter left;
    dimensions([&] { left.subscripts.push_back(expression()); });
    left.assignment = assignment();
    definition.value = expression();
    const bool has_ranges = accept("for");
    if (has_ranges) definition.indices = trailing_ranges();
    if (has_ranges || find_declaration(kernel.locals, definition.tensor.text) != nullptr ||
        is_lone_update(kernel, definition.tensor, left)) {
      definition.scatter = std::move(left);
    } else if (left.assignment.text != "=") {
      text_.fail(left.assignment.at,
                 "a scatter names its indices last, as in 'y[k[i]] {} x[i] for i < N'",
                 left.assignment.text);
    } else {
      definition.indices = mapped(left.subscripts, [&](const Term& t) { return defined_index(t); });
    }
    if (!accept(";")) {
      // What follows is often on the next line, but the fault is on this one.
      const Token& last = tokens_[position_ - 1];
      if (peek().kind == Token::Kind::symbol && !sees("}")) expected("';' to end the definition");
      text_.fail(last.at + last.spelling.size(), "expected ';' to end the definition");
    }
    return definition;
  }

  Name assignment() {
    Name spelled{std::string(peek().spelling), peek().at};
    if (accept("+=") || accept("*=")) return spelled;
    if ((sees("max") || sees("min")) && peek(1).spelling == "=") {
      take();
      spelled.text += '=';
    }
    expect("=", "after the tensor that is defined");
    return spelled;
  }

  std::vector<Range> trailing_ranges() {
    std::vector<Range> ranges;
    do {
      if (ranges.size() == kMaxIndices) {
        text_.fail(peek().at, "too many indices; the limit is {}", kMaxIndices);
      }
      ranges.push_back(listed_range());
    } while (accept(","));
    return ranges;
  }

  static bool is_new_index(const Term& term) {
    return term.kind == Kind::name ||
           (term.kind == Kind::comparison && term.relations.size() == 1 &&
            term.relations[0].text == "<" && term.operands[0].kind == Kind::name);
  }

  /// Whether a definition with no `for` changes one element of an `inout`.
  static bool is_lone_update(const KernelSyntax& kernel, const Name& tensor, const Scatter& left) {
    const auto is_target = [&](const auto& input) {
      return input.inout && input.name.text == tensor.text;
    };
    const auto is_computed = [&](const Term& subscript) {
      const std::string& word = subscript.word;
      return !is_new_index(subscript) ||
             any_of(kernel.inputs, [&](const auto& input) { return input.name.text == word; }) ||
             any_of(kernel.definitions, [&](const auto& d) { return d.tensor.text == word; });
    };
    return any_of(kernel.inputs, is_target) &&
           (left.assignment.text != "=" || any_of(left.subscripts, is_computed));
  }

  Range defined_index(const Term& index) const {
    if (index.kind == Kind::comparison && index.relations[0].text == "<=") {
      text_.fail(index.relations[0].at, "a tensor's indices start at 0; write 'index < extent'");
    }
    if (!is_new_index(index)) {
      text_.fail(index.at,
                 "name a new index here; a computed one makes a scatter, which names its indices "
                 "last, as in 'y[k[i]] = x[i] for i < N'");
    }
    if (index.kind == Kind::name) return {{index.word, index.at}};
    return {{index.operands[0].word, index.operands[0].at}, {}, index.operands[1]};
  }

  Range listed_range() {
    Range range = reduced_index();
    if (sees("for")) text_.fail(peek().at, "write one 'for', and commas between the ranges");
    if (sees("if")) {
      text_.fail(peek().at, "a range takes no filter; write 'a if condition else b' as the term");
    }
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
    if (call.word != "bitcast" || call.operands.size() != 2) return;
    Term& target = call.operands[1];
    if (target.kind == Kind::name && parse_dtype(target.word)) target.kind = Kind::type;
  }

  void ranges(Term& reduction) {
    reduction.kind = Kind::reduction;
    if (sees(")")) expected("a range, such as 'k < K'");
    list(")", kMaxIndices, "indices", [&] { reduction.ranges.push_back(listed_range()); });
    for (const Range& range : reduction.ranges) {
      for (const std::optional<Term>* bound : {&range.start, &range.end}) {
        if (*bound) reduction.depth = std::max(reduction.depth, (*bound)->depth + 1);
      }
    }
    if (!accept("[")) return;
    add_operand(reduction, expression());
    expect("]", "after the place in a sorted order");
  }

  const SourceText& text_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  size_t recursion_ = 0;
  int nesting_ = 0;
};

}  // namespace

std::vector<KernelSyntax> parse_kernels(const SourceText& text) { return Parser(text).file(); }

}  // namespace tw::lang
