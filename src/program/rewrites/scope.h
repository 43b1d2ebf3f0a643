// The indices around a part of a formula, and what can be moved out from among them.
#pragma once

#include <optional>
#include <string>

#include "program/dataflow.h"
#include "program/index_facts.h"

namespace tw::program {

class Scope {
 public:
  Scope(const Program& program, IndexRanges ranges);

  const Program& program() const { return program_; }
  /// From the outermost.
  const IndexRanges& ranges() const { return ranges_; }
  /// The same with more indices inside.
  Scope with(const IndexRanges& inner) const;

  /// As `IndexFacts::value_of`, with the sizes that are compiled in put in.
  std::optional<Expr> value_of(const Expr& e) const;
  bool proves(const Expr& condition) const;
  Interval bounds(const Expr& index) const;
  /// Those of the ranges whose indices `e` uses.
  IndexRanges used_by(const Expr& e) const;
  /// Whether each read in `e` is inside its tensor, whatever conditions are around it. With a
  /// `guard`, only the points count at which that holds.
  bool is_safe(const Expr& e, const Expr& guard = {}) const;

 private:
  const Program& program_;
  IndexRanges ranges_;
  mutable std::optional<IndexFacts> facts_;  // Few scopes are ever asked.
};

using PartRewriter =
    FunctionRef<std::optional<Expr>(Program& made, const Op& op, const Scope&, const Expr& part)>;

/// Lets `change` replace the parts of each definition, the outer ones first, and starts again until
/// it replaces none. It may add ops to `made`. Nothing if it never replaced one.
std::optional<Program> change_parts(const Program& program, PartRewriter change);

/// A part of a formula as a tensor of its own.
struct Extraction {
  IndexRanges axes;
  Expr value;
  Dims subscripts;  ///< At which it is read in the part's place.
};

/// It has an axis for each index that the part uses, or one for several that it only uses together
/// as a subscript, as `i + r`. Nothing if one of them is ragged.
std::optional<Extraction> extraction_of(const Scope& scope, const Expr& part);
/// Adds that tensor, and returns the read of it.
Expr extracted(Program& made, const std::string& name, const Extraction& extraction);

}  // namespace tw::program
