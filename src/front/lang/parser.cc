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

/// Of one `where`.
constexpr size_t kMaxValues = 256;
/// Each may be several times as long as the last.
constexpr size_t kMaxGradients = 4;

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

  FileSyntax file() {
    FileSyntax file;
    std::set<std::string> names;
    while (file.kernels.empty() || peek().kind != Token::Kind::end) {
      if (accept("def")) {
        file.helpers.push_back(helper());
        continue;
      }
      const Name& name = file.kernels.emplace_back(kernel()).name;
      if (!names.insert(name.text).second) {
        text_.fail(name.at, "there is already a kernel named '{}'", name.text);
      }
    }
    return file;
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
    text_.fail(found.at, "expected {}, found '{}'{}", what,
               found.spelling.substr(0, kMaxNameLength),
               found.spelling == "//" ? "; a comment starts with '#'" : "");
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

  /// Extents or subscripts between square brackets, if there are any.
  void dimensions(FunctionRef<void(Term)> item) {
    if (!accept("[")) return;
    if (sees("]")) text_.fail(peek().at, "a tensor of rank 0 is written with no brackets");
    bool has_leading = false;
    list("]", kMaxRank, "dimensions", [&] {
      if (!sees(kLeading)) {
        item(expression());
        return;
      }
      if (std::exchange(has_leading, true)) text_.fail(peek().at, "'...' may stand only once here");
      item({Kind::name, take().at, std::string(kLeading)});
    });
  }

  Helper helper() {
    Helper helper{name("the name of a 'def'")};
    expect("(", "before the parameters");
    list(")", kMaxParameters, "parameters",
         [&] { helper.parameters.push_back(name("the name of a parameter")); });
    expect("=", "and an expression after the parameters");
    helper.body = with_values(expression());
    end_statement("';' to end the 'def'");
    return helper;
  }

  KernelSyntax kernel() {
    KernelSyntax kernel;
    kernel.begin = peek().at;
    while (sees("grad")) {
      if (kernel.gradients.size() == kMaxGradients)
        text_.fail(peek().at, "too many gradients of gradients; the limit is {}", kMaxGradients);
      take();
      expect("(", "before the inputs that the gradient is taken by");
      std::vector<std::string>& wrt = *kernel.gradients.emplace(kernel.gradients.begin());
      list(")", kMaxParameters, "inputs",
           [&] { wrt.push_back(name("the name of an input").text); });
    }
    if (!accept("kernel")) expected("'kernel'");
    kernel.name = name("the kernel's name");
    if (accept("[")) {
      list("]", kMaxSizes, "sizes", [&] {
        if (peek(1).spelling == ":") {
          kernel.open_types.push_back(type());
        } else {
          kernel.declared_sizes.push_back(size());
        }
      });
    }
    has_values_ = false;
    expect("(", "before the inputs");
    list(")", kMaxParameters, "inputs", [&] { kernel.inputs.push_back(input(kernel)); });
    expect("->", "and the outputs");
    expect("(", "before the outputs");
    if (sees(")") && !any_of(kernel.inputs, [](const auto& input) { return input.inout; })) {
      text_.fail(peek().at, "a kernel needs at least one output, or an 'inout' tensor");
    }
    list(")", kMaxParameters, "outputs", [&] { kernel.outputs.push_back(tensor(kernel)); });
    expect("{", "before the definitions");
    while (!accept("}")) {
      if (sees("def") && peek(1).kind == Token::Kind::name && peek(2).spelling == "(") {
        take();
        kernel.helpers.emplace_back(helper()).is_in_kernel = true;
        continue;
      }
      const bool declares = peek(1).spelling == ":";
      if ((declares ? kernel.locals.size() : kernel.definitions.size()) == kMaxDefinitions) {
        text_.fail(peek().at, "too many definitions; the limit is {}", kMaxDefinitions);
      }
      if (declares) {
        kernel.locals.push_back(tensor(kernel));
        expect(";", "to end the declaration, which has no value");
      } else {
        kernel.definitions.push_back(definition(kernel));
      }
    }
    kernel.has_values = has_values_;
    kernel.end = tokens_[position_ - 1].at + 1;
    return kernel;
  }

  TypeDeclaration type() {
    TypeDeclaration type{name("the name of a type")};
    take();
    if (!sees("float") && !sees("int") && !sees("number")) expected("'float', 'int' or 'number'");
    type.family = take().spelling;
    if (accept("=")) type.fallback = known_type(name("an element type"), {});
    return type;
  }

  DType known_type(const Name& type, std::vector<std::string> others) const {
    if (const std::optional<DType> dtype = parse_dtype(type.text)) return *dtype;
    append(others, type_names());
    text_.fail(type.at, "unknown type '{}'{}", type.text,
               "; the types are f16, bf16, f32, f64, i8 to i64, u8 to u64 and bool" +
                   suggestion(type.text, others));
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

  TensorDeclaration input(const KernelSyntax& kernel) {
    const bool inout = sees_inout() && accept("inout");
    TensorDeclaration input = tensor(kernel);
    input.inout = inout;
    return input;
  }

  TensorDeclaration tensor(const KernelSyntax& kernel) {
    if (sees_inout()) text_.fail(peek().at, "an 'inout' tensor stands among the inputs");
    const Name own = name("the name of a tensor");
    expect(":", "and a type after the tensor's name");
    const Name type = name("an element type");
    const auto open = mapped(kernel.open_types, [](const auto& t) { return t.name.text; });
    TensorDeclaration tensor{own, DType::f32};
    if (contains(open, type.text)) {
      tensor.generic = type.text;
    } else {
      tensor.dtype = known_type(type, open);
    }
    dimensions([&](Term extent) { tensor.shape.push_back(std::move(extent)); });
    return tensor;
  }

  Definition definition(const KernelSyntax& kernel) {
    Definition definition{name("a definition or '}'")};
    Scatter left;
    dimensions([&](Term subscript) { left.subscripts.push_back(std::move(subscript)); });
    left.assignment = assignment();
    definition.value = expression();
    std::vector<Range> values;
    add_values(values);
    const bool has_ranges = accept("for");
    if (has_ranges) definition.indices = trailing_ranges();
    add_values(values);
    if (has_ranges || find_declaration(kernel.locals, definition.tensor.text) != nullptr ||
        is_lone_update(kernel, definition.tensor, left, values)) {
      definition.scatter = std::move(left);
    } else if (left.assignment.text != "=") {
      text_.fail(left.assignment.at,
                 "a scatter names its indices last, as in 'y[k[i]] {} x[i] for i < N'",
                 left.assignment.text);
    } else {
      definition.indices = mapped(left.subscripts, [&](const Term& t) { return defined_index(t); });
    }
    each_term(definition, [&](Term& term) {
      const bool is_value = &term == &definition.value;
      if (term.word == kLeading || (!is_value && !definition.scatter)) return;
      std::vector<Range> own = is_value ? values : needed_by(term, values);
      term = where(std::move(term), std::move(own));
    });
    end_statement("';' to end the definition");
    return definition;
  }

  void end_statement(std::string_view what) {
    if (accept(";")) return;
    // What follows is often on the next line, but the fault is on this one.
    const Token& last = tokens_[position_ - 1];
    if (peek().kind == Token::Kind::symbol && !sees("}")) expected(what);
    text_.fail(last.at + last.spelling.size(), "expected {}", what);
  }

  /// The word is not reserved, but no name can follow an expression.
  bool sees_where() const { return sees("where") && peek(1).kind == Token::Kind::name; }

  void add_values(std::vector<Range>& values) {
    while (sees_where() || (sees(",") && !values.empty() && peek(2).spelling == "=")) {
      take();
      has_values_ = true;
      if (values.size() == kMaxValues)
        text_.fail(peek().at, "too many named values; the limit is {}", kMaxValues);
      const Name own = name("the name of a value");
      expect("=", "after the name of a value, which has no subscripts");
      values.push_back({own, {}, expression()});
    }
  }

  static std::vector<Range> needed_by(const Term& term, const std::vector<Range>& values) {
    std::set<std::string> needed;
    for (std::vector<const Term*> next = {&term}; !next.empty() && !values.empty();) {
      const std::set<std::string> names = names_in(*next.back());
      next.pop_back();
      for (const auto& [name, none, value] : values) {
        if (names.contains(name.text) && needed.insert(name.text).second) next.push_back(&*value);
      }
    }
    return filtered(values, [&](const Range& value) { return needed.contains(value.index.text); });
  }

  Term where(Term body, std::vector<Range> values) const {
    if (values.empty()) return body;
    Term term{.kind = Kind::where, .at = body.at, .ranges = std::move(values)};
    term.operands.push_back(std::move(body));
    measure(term);
    if (term.depth > kMaxDepth) too_deep(term.at);
    return term;
  }

  Term with_values(Term body) {
    std::vector<Range> values;
    add_values(values);
    return where(std::move(body), std::move(values));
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
  static bool is_lone_update(const KernelSyntax& kernel, const Name& tensor, const Scatter& left,
                             const std::vector<Range>& values) {
    const auto is_target = [&](const auto& input) {
      return input.inout && input.name.text == tensor.text;
    };
    const auto is_computed = [&](const Term& subscript) {
      const std::string& word = subscript.word;
      return !is_new_index(subscript) ||
             any_of(values, [&](const Range& value) { return value.index.text == word; }) ||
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
    if (sees(kLeading)) return {{std::string(kLeading), take().at}};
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
      Term inner = with_values(expression());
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
      dimensions([&](Term subscript) { add_operand(term, std::move(subscript)); });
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
      Term argument = expression();
      std::vector<Range> values;
      add_values(values);
      if (call.operands.empty() && accept("for")) {
        reduction(call, std::move(argument), std::move(values));
        return;
      }
      add_operand(call, where(std::move(argument), std::move(values)));
      if (!sees(")") && !accept(",")) expected("',' or ')'");
    }
    find_type_argument(call);
  }

  void reduction(Term& reduction, Term body, std::vector<Range> values) {
    reduction.kind = Kind::reduction;
    if (sees(")")) expected("a range, such as 'k < K'");
    list(")", kMaxIndices, "indices", [&] {
      reduction.ranges.push_back(listed_range());
      if (!sees_where()) return;
      add_values(values);
      if (!sees(")")) expected("')' after the named values");
    });
    add_operand(reduction, where(std::move(body), std::move(values)));
    measure(reduction);
    if (!accept("[")) return;
    add_operand(reduction, expression());
    expect("]", "after the place in a sorted order");
  }

  const SourceText& text_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  size_t recursion_ = 0;
  int nesting_ = 0;
  bool has_values_ = false;
};

}  // namespace

FileSyntax parse_file(const SourceText& text) { return Parser(text).file(); }

}  // namespace tw::lang
