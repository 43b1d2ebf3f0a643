// Shapes of formulas that several passes look for.
#pragma once

#include "program/terms.h"

namespace tw::program {

/// The term without the casts around it.
inline const Term& uncast(const Term& term) {
  const Term* inner = &term;
  while (inner->kind == Term::Kind::call && parse_dtype(inner->word))
    inner = inner->operands.data();
  return *inner;
}

inline bool is_zero(const Term& term) {
  const Term& number = uncast(term);
  return (number.kind == Term::Kind::integer && number.integer == 0) ||
         (number.kind == Term::Kind::real && number.real == 0);
}

/// Whether it is `a <word> b`.
inline bool is_infix(const Term& term, std::string_view word) {
  return term.kind == Term::Kind::infix && term.word == word;
}

}  // namespace tw::program
