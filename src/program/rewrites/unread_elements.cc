// A costly tensor of which its reader takes few elements, as those elements alone.
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "analysis/find.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/origins.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether evaluating `e` always makes a read at the index.
bool always_reads_at(const Scope& sizes, const Expr& e, const Var& index) {
  if (const auto* read = e.as<Load>()) return contains_equal(read->indices, index);
  if (const auto* choice = e.as<Select>()) return always_reads_at(sizes, choice->condition, index);
  const auto* node = e.as<Reduce>();
  const auto has_terms = [&](const IndexRange& range) {
    return is_fixed(sizes.program(), range) && sizes.proves(lt(0, range.end));
  };
  if (node != nullptr && !all_of(node->ranges, has_terms)) return false;
  return any_child(e, [&](const Expr& part) { return always_reads_at(sizes, part, index); });
}

/// Has the reads of `value` that took over a subscript of `read` report it as that one would.
void pass_on_checks(Program& made, const Expr& read, const Expr& value) {
  const Load& old = *read.as<Load>();
  const auto origins = std::make_shared<Origins>(*made.origins);
  visit_exprs(value, [&](const Expr& part) {
    const auto* own = part.as<Load>();
    for (size_t d = 0; own != nullptr && d < own->indices.size(); ++d) {
      for (size_t was = 0; was < old.indices.size(); ++was) {
        if (!is_pure(old.indices[was]) && equal(old.indices[was], own->indices[d]))
          origins->pass_on(read, was, part, d);
      }
    }
  });
  made.origins = origins;
}

/// Finds the reads that take few of the elements of a costly tensor.
class UnreadElements {
 public:
  explicit UnreadElements(const Program& program) {
    const std::map<Buffer, Uses> uses = uses_of(program);
    std::map<Buffer, int> reads;
    for (const Op& op : program.ops()) {
      for (const Expr& formula : formulas_of(op))
        visit<Load>(formula, [&](const Load& read) { ++reads[read.buffer]; });
    }
    for (const Op& op : program.ops()) {
      const auto* define = op.as<Define>();
      if (define == nullptr || is_ordered(op) || uses.at(op.tensor).is_pinned ||
          reads[op.tensor] != 1 || looks_up(define->value))
        continue;
      if (has_node<Reduce>(define->value) ||
          any_of(operands_of(op), [&](const Buffer& source) { return contains(costly_, source); }))
        costly_.push_back(op.tensor);
    }
  }

  std::optional<Expr> operator()(Program& made, const Op& op, const Scope& scope,
                                 const Expr& part) const {
    const Load* read = is_narrow_float(part.dtype()) ? nullptr : as_element(part);
    if (read == nullptr || !contains(costly_, read->buffer) || is_scan(op)) return std::nullopt;
    const Define define = *made[read->buffer].as<Define>();
    const IndexRanges used = scope.used_by(part);
    if (!are_fixed(made, used) ||
        2 * typical_points(made, used) > typical_points(made, define.axes))
      return std::nullopt;
    for (size_t d = 0; d < define.axes.size(); ++d) {
      const IndexRange& axis = define.axes[d];
      if (!is_pure(read->indices[d]) &&
          (has_node<Reduce>(read->indices[d]) || !only_subscripts(define.value, axis) ||
           !always_reads_at(Scope(made, {}), define.value, axis.var)))
        return std::nullopt;
    }
    const Expr value = value_at(define, read->indices);
    pass_on_checks(made, part.as<Load>() != nullptr ? part : part.as<Cast>()->value, value);
    return as_stored(read->buffer->dtype, value);
  }

 private:
  /// They have one read, and hold a reduction or read such a tensor.
  std::vector<Buffer> costly_;
};

}  // namespace

std::optional<Program> skip_unread_elements(const Program& program, int64_t) {
  return change_parts(program, UnreadElements(program));
}

}  // namespace tw::program
