// Checked terms to expressions of the IR, for given sizes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "front/lang/syntax.h"
#include "program/stages/domain.h"
#include "program/stages/integer.h"
#include "program/stages/stages.h"

namespace tw::lang {

/// What the names of a kernel stand for.
struct Bindings {
  std::map<std::string, Expr> integers;  ///< Sizes and indices.
  std::set<std::string> sizes;
  std::map<std::string, Buffer> tensors;
  DType default_float = DType::f32;
};

/// The type in which floats that adapt are computed, for a result of `type`.
inline DType floats_for(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

class Translator {
 public:
  /// Relies on the sizes and the parameters that `signature` has so far.
  Translator(const Text& text, Bindings& bindings, Stages& stages, const Func& signature)
      : text_(text),
        bindings_(bindings),
        stages_(stages),
        domain_(Facts(signature)),
        has_open_sizes_(!signature.sizes.empty()) {}

  /// The extent of a parameter, which a call checks if it has open sizes.
  Expr parameter_extent(const Term& term);
  /// Adds the stages of a definition.
  void define(const Definition& definition);

 private:
  // Definitions, in "definitions.cc".
  std::vector<Axis> defined_axes(const Definition& definition);
  Expr stored_value(const Definition& definition);
  void define_elements(const Definition& definition);
  void define_scan(const Definition& definition, const Buffer& scan, const std::vector<Axis>& axes);
  void note_own_read(const Term& term, const std::vector<Expr>& indices);
  void define_scatter(const Definition& definition, const Scatter& scatter);

  // Extents and ranges, in "ranges.cc".
  Expr size_expression(const Term& term);
  Expr clamped(Expr count);
  bool is_ragged(const Term& bound);
  /// Brings the range's index into scope. `users` are evaluated for each of its values.
  Span enter_range(const Range& range, const std::vector<const Term*>& users);
  Span fixed_span(const Range& range);
  std::optional<Span> span_of_indices(const Range& range, const Expr& start, const Expr& end);
  Span span_of_data(const Range& range, const Expr& start, const Expr& end,
                    const std::vector<const Term*>& users);
  /// The most values that an index can take, given a dimension that it subscripts.
  struct Room {
    Expr extent;
    bool starts_at_zero;
    std::string tensor;
  };
  void find_room(const Term& term, const std::string& index, std::optional<Room>& room);

  /// A float that adapts is computed in the type `floats`.
  Operand value(const Term& term, DType floats = DType::f32);
  Expr value_as(DType type, const Term& term);
  Expr adapted(DType type, const Operand& operand, const Term& term);
  Expr fitted(DType type, const Operand& operand, const Term& term);

  Operand real(const Term& term, DType type) const;
  Operand read(const Term& term, DType type);
  Expr subscript(const Term& term, const Buffer& buffer, size_t dimension);
  Operand unary_operation(UnaryOp op, const Term& term, DType type);
  Operand binary_operation(BinaryOp op, const Operand& a, const Operand& b, const Term& term) const;
  Operand operand_of(const Term& parent, size_t position, DType type);
  Operand call(const Term& term, DType type);
  Expr explicit_cast(const Term& term, DType target);
  DType floats_compared(const Term& chain) const;
  Expr logical(const Term& term);
  Expr comparisons(const Term& chain, size_t first, const Operand& left, DType floats);
  Operand choice(const Term& term, FunctionRef<Operand(const Term&)> side);
  Reduction reduction(const Term& term, DType type, Interval& range);
  Operand embedded_reduction(const Term& term, DType type);
  Expr hoisted(const Term& term, const Reduction& reduction);
  Expr sorted_position(const Term& term, Reduction sort);

  const Text& text_;
  Bindings& bindings_;
  Stages& stages_;
  Domain domain_;
  bool has_open_sizes_;
  Overflow overflow_ = Overflow::wraps;
  std::string defining_;
  int first_hoisted_ = 0;  // The ordinal of the reduction whose stage is numbered 0.
  /// For each axis of a scan, how the reads of itself so far relate to it.
  struct ScanAxis {
    Var var;
    bool is_earlier = true;
    bool is_same = true;
  };
  std::vector<ScanAxis> scan_axes_;
  std::vector<Var> unbounded_;  // The ragged axes for which no tensor gives a limit.
  Var overwritten_;             // In a scatter's value, stands for the element that it writes.
};

}  // namespace tw::lang
