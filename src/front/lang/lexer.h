// Kernel text to tokens.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "support/source_text.h"

namespace tw::lang {

struct Token {
  enum class Kind : uint8_t {
    name,
    symbol,  ///< An operator, a mark of punctuation or a reserved word.
    integer,
    real,  ///< `inf` and `nan` too.
    end,
  };

  Kind kind;
  std::string_view spelling;  ///< Points into the text.
  Offset at;
  uint64_t integer = 0;
  double real = 0;
};

/// The last token is the `end`.
std::vector<Token> tokenize(const SourceText& text);

}  // namespace tw::lang
