#include "front/lang/lexer.h"

#include <array>
#include <charconv>
#include <limits>
#include <string>
#include <utility>

#include "support/lists.h"

namespace tw::lang {
namespace {

constexpr std::array<std::string_view, 6> kReserved = {"if", "else", "for", "and", "or", "not"};
constexpr std::array<std::string_view, 11> kPairs = {
    "->", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "+=", "*="};
constexpr std::string_view kSingles = "()[]{},:;=+-*/%&|^~<>";

/// What other languages write, and what to write here.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kForeign = {{
    {"&&", "write 'and'"},
    {"||", "write 'or'"},
    {"!", "write 'not'"},
    {"-=", "write '+=' and a minus sign"},
    {"?", "write 'a if condition else b'"},
    {"/*", "a comment starts with '#'"},
}};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

int base_of(std::string_view number) {
  if (number.size() < 2 || number[0] != '0') return 10;
  switch (number[1] | ' ') {
    case 'x': return 16;
    case 'o': return 8;
    case 'b': return 2;
    default: return 10;
  }
}

class Lexer {
 public:
  explicit Lexer(const SourceText& text) : text_(text), content_(text.content()) {}

  std::vector<Token> run() {
    std::vector<Token> tokens;
    Offset end = 0;
    while (skip_blanks()) {
      tokens.push_back(next());
      end = at_ += tokens.back().spelling.size();
    }
    tokens.push_back({Token::Kind::end, "", end});
    return tokens;
  }

 private:
  char peek(size_t ahead) const {
    return at_ + ahead < content_.size() ? content_[at_ + ahead] : '\0';
  }

  /// Returns whether any text is left.
  bool skip_blanks() {
    while (at_ < content_.size()) {
      if (peek(0) == '#') {
        at_ = content_.find_first_of("\r\n", at_);
      } else if (is_space(peek(0))) {
        ++at_;
      } else {
        return true;
      }
    }
    return false;
  }

  Token next() const {
    if (is_letter(peek(0))) return word();
    if (is_digit(peek(0)) || (peek(0) == '.' && is_digit(peek(1)))) return number();
    return symbol();
  }

  Token word() const {
    size_t length = 1;
    while (is_letter(peek(length)) || is_digit(peek(length))) ++length;
    if (length > kMaxNameLength) {
      text_.fail(at_, "this name has {} characters; the limit is {}", length, kMaxNameLength);
    }
    const std::string_view spelling = content_.substr(at_, length);
    using Limits = std::numeric_limits<double>;
    if (spelling == "inf") return {Token::Kind::real, spelling, at_, 0, Limits::infinity()};
    if (spelling == "nan") return {Token::Kind::real, spelling, at_, 0, Limits::quiet_NaN()};
    return {contains(kReserved, spelling) ? Token::Kind::symbol : Token::Kind::name, spelling, at_};
  }

  Token number() const {
    const int base = base_of(content_.substr(at_));
    // Takes in any letters that follow, so that "2x" or "1.0f" is one bad number.
    size_t length = 1;
    for (;; ++length) {
      const char c = peek(length);
      const bool sign = (c == '+' || c == '-') && base == 10 && (peek(length - 1) | ' ') == 'e';
      if (!is_digit(c) && !is_letter(c) && c != '.' && !sign) break;
    }
    Token token{Token::Kind::integer, content_.substr(at_, length), at_};
    std::string digits(token.spelling.substr(base == 10 ? 0 : 2));
    std::erase(digits, '_');
    if (base == 10 && digits.find_first_of(".eE") != std::string::npos)
      token.kind = Token::Kind::real;

    const char* last = digits.data() + digits.size();
    const auto [stop, error] = token.kind == Token::Kind::real
                                   ? std::from_chars(digits.data(), last, token.real)
                                   : std::from_chars(digits.data(), last, token.integer, base);
    if (error == std::errc::invalid_argument || stop != last) {
      text_.fail(at_, "this is not a number; write one like 42, 0xff, 0.5 or 1e-5");
    }
    if (error != std::errc()) text_.fail(at_, "this number does not fit in 64 bits");
    if (token.kind == Token::Kind::integer && base == 10 && digits[0] == '0' &&
        token.integer != 0) {
      text_.fail(at_, "an integer cannot start with 0; for octal, write '0o'");
    }
    return token;
  }

  Token symbol() const {
    const std::string_view rest = content_.substr(at_);
    if (rest.starts_with("...")) return {Token::Kind::symbol, rest.substr(0, 3), at_};
    if (contains(kPairs, rest.substr(0, 2))) return {Token::Kind::symbol, rest.substr(0, 2), at_};
    for (const auto& [spelling, remedy] : kForeign) {
      if (rest.starts_with(spelling)) text_.fail(at_, "unexpected '{}'; {}", spelling, remedy);
    }
    if (contains(kSingles, rest[0])) return {Token::Kind::symbol, rest.substr(0, 1), at_};
    if (rest[0] > ' ' && rest[0] <= '~') text_.fail(at_, "unexpected '{}'", rest[0]);
    if (const size_t length = character_length(rest); length > 1) {
      text_.fail(at_, "unexpected '{}'; only comments may hold characters outside ASCII",
                 rest.substr(0, length));
    }
    text_.fail(at_, "unexpected byte {:#04x}", static_cast<uint8_t>(rest[0]));
  }

  const SourceText& text_;
  std::string_view content_;
  Offset at_ = 0;
};

}  // namespace

std::vector<Token> tokenize(const SourceText& text) { return Lexer(text).run(); }

}  // namespace tw::lang
