// A program's formulas to the expressions of a function, for given sizes. This is where each
// subscript is proved or checked, and each reduction gets a stage.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "program/formulas.h"
#include "program/origins.h"
#include "program/stages/domain.h"
#include "program/stages/integer.h"
#include "program/stages/scan_order.h"
#include "program/stages/stages.h"

namespace tw::program {

/// What stands in the function for each part of the program.
struct Bindings {
  std::map<uint64_t, Expr> sizes;
  std::map<Buffer, Buffer> tensors;
};

class Translator {
 public:
  /// Relies on the sizes and the parameters that `signature` has so far.
  Translator(const Origins& origins, Bindings& bindings, Stages& stages, const Func& signature)
      : origins_(origins),
        text_(origins.text()),
        bindings_(bindings),
        stages_(stages),
        domain_(Facts(signature)),
        has_open_sizes_(!signature.sizes.empty()) {}

  /// The extent of a parameter, which a call checks if it has open sizes.
  Expr parameter_extent(const Expr& e, const Origin& origin);
  /// Adds the stages of an op. `old` is the input that its tensor takes the place of, if any.
  void define(const Op& op, const Buffer& old);
  /// The same for the definitions of a scan.
  void define_scan(std::span<const Op> ops);

 private:
  // Definitions, in "definitions.cc".
  void begin_definition(const Op& op);
  std::vector<Axis> defined_axes(const Define& define);
  Buffer defined_buffer(const std::vector<Axis>& axes);
  Expr stored_value(const Expr& e);
  void define_elements(const Define& define, const Buffer& old);
  void define_scatter(const Update& update);

  // Extents and ranges, in "ranges.cc".
  Expr size_expression(const Expr& e, const Origin& origin);
  Expr clamped(Expr count);
  /// Whether a bound is more than an expression of the sizes.
  bool varies(const Expr& bound) const;
  bool is_ragged(const IndexRange& range) const;
  /// Brings the range's index into scope. `users` are evaluated for each of its values.
  Span enter_range(const IndexRange& range, const std::vector<Expr>& users);
  Span fixed_span(const IndexRange& range);
  std::optional<Span> span_of_indices(const Var& index, const Expr& start, const Expr& end);
  Span span_of_data(const IndexRange& range, const Expr& start, const Expr& end,
                    const std::vector<Expr>& users);
  /// The most values that an index can take, given a dimension that it subscripts.
  struct Room {
    Expr extent;
    bool starts_at_zero;
    std::string tensor;
    Expr subscript;
  };
  /// The axis of a range that was written as a count, if it is that subscript; or else empty.
  Expr counted_axis(const Expr& subscript) const;
  void find_room(const Expr& e, const Var& index, std::optional<Room>& room);

  Operand value(const Expr& e);
  Expr fitted(DType type, const Operand& operand, const Origin& origin);
  Expr read(const Expr& e);
  Expr subscript(const Expr& e, const Origin& origin, const Buffer& buffer, size_t dimension);
  std::vector<Expr> subscripts(const Expr& read, const Buffer& buffer);
  Operand unary_operation(const Unary& node);

  Expr logical(const Logical& node);
  Expr comparison(const Binary& node);
  Operand choice(const Select& node, FunctionRef<Operand(const Expr&, int)> side);

  Reduction reduction(const Expr& e, Interval& range);
  Operand embedded_reduction(const Expr& e);
  Operand reduction_read(const Expr& e);
  Expr hoisted(const Reduce& node, const Reduction& reduction);
  Expr sorted_position(const Expr& e, Reduction sort);

  const Origins& origins_;
  const SourceText& text_;
  Bindings& bindings_;
  Stages& stages_;
  Domain domain_;
  bool has_open_sizes_;
  Overflow overflow_ = Overflow::wraps;
  std::map<uint64_t, Expr> indices_;
  // For the index of each count: what subscripts add it to, and the axis that is their sum.
  std::map<uint64_t, std::pair<Expr, Var>> counted_;
  int definitions_ = 0;
  Buffer defining_;        // The program's tensor.
  int first_hoisted_ = 0;  // The ordinal of the reduction whose stage is numbered 0.

  /// A reduction of that definition, which the middle of a chain of comparisons may hold again.
  struct Hoisted {
    Expr reduction;
    std::vector<Expr> scope;  ///< The indices and the conditions that it stood under.
    Operand read;
  };
  std::vector<Hoisted> hoisted_;

  std::vector<ScanRead> scan_reads_;  // Of the scan that is being defined.
  std::vector<Var> unbounded_;        // The ragged axes for which no tensor gives a limit.
  Var overwritten_;  // In a scatter's value, stands for the element that it writes.
};

}  // namespace tw::program
