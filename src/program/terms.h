// Reading and editing the formulas of a graph.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "program/program.h"
#include "support/function_ref.h"

namespace tw::program {

using lang::Term;
using Terms = std::vector<Term>;
/// What stands for each name.
using Replacements = std::map<std::string, Term>;

/// What a scan or a scatter calls its own tensor.
constexpr std::string_view kSelf = "self";

/// Every use of a tensor becomes a `read`, also one of rank 0.
lang::Definition parse_definition(std::string_view text);
Term parse_term(std::string_view text);

/// "i0", "i1", ...
std::string index_name(size_t axis);
Term name_term(std::string name);
Term integer_term(int64_t value);
Term read_term(Value value, Terms subscripts);
Term infix_term(std::string word, Term a, Term b);
Term call_term(std::string word, Terms operands);
Term cast_term(DType dtype, Term operand);
/// `i0`, `i1`, ...
Terms own_indices(size_t rank);

/// The tensor, if the term is a read of one other than `self`.
std::optional<Value> value_read(const Term& term);
/// The axis, if the term is just one of `i0`, `i1`, ...
std::optional<size_t> axis_of(const Term& term);
/// Whether its subscripts are `own_indices(rank)`.
bool reads_in_place(const Term& read, size_t rank);
/// Whether it takes the type of what it meets, as literals and indices do.
bool adapts(const Term& term);

/// Visits every part, the bounds of reductions included, the inner ones first.
void each_part(const Term& term, FunctionRef<void(const Term&)> visit);
void each_part(const lang::Definition& definition, FunctionRef<void(const Term&)> visit);
/// The same; what `edit` puts in a part's place is not visited again.
void edit_parts(Term& term, FunctionRef<void(Term&)> edit);
void edit_parts(lang::Definition& definition, FunctionRef<void(Term&)> edit);

/// Of tensors other than `self`. They point into the term.
std::vector<const Term*> reads_of(const Term& term);
/// The sizes and indices that it uses.
std::set<std::string> names_in(const Term& term);
size_t count_parts(const Term& term);
bool has_reduction(const Term& term);
/// Whether it reads any tensor, `self` included.
bool has_read(const Term& term);
bool reads_self(const Term& term);

/// Replaces all the names at once.
Term substituted(Term term, const Replacements& replacements);
/// A node's formula at these subscripts, which must use none of the indices that it reduces over.
Term formula_at(const Node& node, const Terms& subscripts);
/// The same, as a term that can take the place of a read: it has the type that the read has.
Term inlined(const Node& node, const Terms& subscripts);

/// The tensors that a node reads, each once.
std::vector<Value> operands_of(const Node& node);

/// An `index` expression or a condition on indices, as a term.
Term term_of(const Expr& e);
/// The reverse. Nothing unless the term is made of integers, of the names in `names`, and of the
/// arithmetic, comparisons and choices that indices have.
std::optional<Expr> index_of(const Term& term, const std::map<std::string, Expr>& names);

}  // namespace tw::program
