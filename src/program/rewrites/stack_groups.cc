// Where a group of products shares an operand, as query heads do a head of keys, they become the
// rows of one product. The operand is then read once for them all.
//
//   s[h, i, j] = sum(q[h, i, k] * key[h // 4, j, k] for k < K)
//   =>  rows[g, r, k] = q[4 * g + r % 4, r // 4, k]
//       t[g, r, j] = sum(rows[g, r, k] * key[g, j, k] for k < K)
//
// What follows from such a product takes the same axes.
#include <map>
#include <optional>

#include "arith/simplify.h"
#include "ir/build.h"
#include "program/index_facts.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// With more rows than this, each product uses the operand often enough by itself.
constexpr int64_t kMostRows = 32;

struct Grouping {
  size_t members;  ///< The axis that runs over the members of all groups.
  int64_t size;
  std::optional<size_t> rows;
};

std::optional<int64_t> known(const Program& program, const Expr& e) {
  return as_int(simplify(substitute(e, known_sizes(program))));
}

/// The size of the groups, if `e` uses the index, and only to divide it by that.
std::optional<int64_t> group_size(const Program& program, const Expr& e, const IndexRange& axis) {
  std::optional<int64_t> size;
  const Expr rest = rewrite_exprs(e, [&](const Expr& part) {
    const Binary* quotient = as_binary(part, BinaryOp::floor_div);
    if (quotient == nullptr || !axis.var.same_as(quotient->a)) return part;
    if (!size) size = known(program, quotient->b);
    return size && size == known(program, quotient->b) ? quotient->b : part;
  });
  const std::optional<int64_t> extent = known(program, axis.end);
  const bool divides = size && *size > 1 && extent && *extent % *size == 0;
  return divides && !uses(rest, axis.var) ? size : std::nullopt;
}

class Stacker {
 public:
  std::optional<Op> change(Program& made, const Op& op) {
    const auto* given = op.as<Define>();
    if (given == nullptr || is_ordered(op)) return std::nullopt;
    const Define define = {given->axes,
                           substitute(without_repeats(given->value), known_sizes(made))};
    std::optional<Grouping> grouping = of_product(made, define);
    const bool is_product = grouping.has_value();
    if (!grouping) grouping = of_operand(define);
    if (!grouping) return is_map(op) ? once_for_each_group(made, op, define) : std::nullopt;

    const Define own = stacked(made, define, *grouping, is_product ? op.tensor->name : "");
    const Buffer tensor = add_scan(made, op.tensor->name + ".stacked", op.tensor->dtype, own.axes,
                                   [&](const Buffer&) { return own.value; });
    stacks_.emplace(op.tensor, std::pair(tensor, *grouping));
    const Expr whole = element(op.tensor, indices_of(define.axes));
    return Op{op.tensor, op.label, Define{define.axes, from_stacks(whole)}};
  }

  bool has_stacked() const { return !stacks_.empty(); }

 private:
  Expr without_repeats(const Expr& e) const {
    return rewrite_reads(e, [&](const Load& read) -> std::optional<Expr> {
      const auto found = repeats_.find(read.buffer);
      if (found == repeats_.end() || !all_of(read.indices, is_pure)) return std::nullopt;
      return value_at(found->second, read.indices);
    });
  }

  /// For a map that is the same for all members of a group.
  std::optional<Op> once_for_each_group(Program& made, const Op& op, const Define& define) {
    for (size_t axis = 0; axis + 1 < define.axes.size(); ++axis) {
      const std::optional<int64_t> size = group_size(made, define.value, define.axes[axis]);
      if (!size) continue;
      Define own = define;
      own.axes[axis].end = *known(made, own.axes[axis].end) / *size;
      Dims at = indices_of(define.axes);
      own.value = at_indices(define.value, {define.axes[axis]}, {at[axis] * *size});
      tidy(made, own);
      at[axis] = floor_div(at[axis], *size);
      const Buffer tensor = add_scan(made, op.tensor->name + ".shared", op.tensor->dtype, own.axes,
                                     [&](const Buffer&) { return own.value; });
      return Op{op.tensor, op.label, repeats_[op.tensor] = {define.axes, element(tensor, at)}};
    }
    return std::nullopt;
  }

  static std::optional<Grouping> of_product(const Program& made, const Define& define) {
    std::optional<Grouping> found;
    visit<Reduce>(define.value, [&](const Reduce& sum) {
      const std::vector<const Load*> operands = reads_of(sum.term);
      for (const Load* shared : operands) {
        const Expr read = element(shared->buffer, shared->indices);
        if (operands.size() < 2 || !is_reduced(read, sum) || axes_in(define.axes, read).empty())
          continue;
        // The last axis has the columns. A grouped convolution has its channels there.
        const std::vector<size_t> axes = axes_in(define.axes, read);
        const auto is_plain = [&](const Expr& at) { return variables_of(at).size() <= 1; };
        if (axes.back() + 1 != define.axes.size() || !all_of(shared->indices, is_plain)) continue;
        for (const size_t axis : std::span(axes).first(axes.size() - 1)) {
          const std::optional<int64_t> size = group_size(made, read, define.axes[axis]);
          if (size && !group_size(made, sum.term, define.axes[axis]))
            found = {axis, *size, last_axis_without(axes)};
        }
      }
    });
    const bool is_tall =
        found && found->rows && typical_extent(made, define.axes[*found->rows].end) > kMostRows;
    return is_tall ? std::nullopt : found;
  }

  static std::optional<size_t> last_axis_without(const std::vector<size_t>& axes) {
    for (size_t axis = axes.back(); axis-- > 0;) {
      if (!contains(axes, axis)) return axis;
    }
    return std::nullopt;
  }

  std::optional<Grouping> of_operand(const Define& define) const {
    for (const Load* read : reads_of(define.value)) {
      const auto found = stacks_.find(read->buffer);
      if (found == stacks_.end()) continue;
      const auto own_axis = [&](size_t dimension) {
        const std::optional<size_t> axis = axis_of(define.axes, read->indices[dimension]);
        return axis && equal(define.axes[*axis].end, read->buffer->shape[dimension]) ? axis
                                                                                     : std::nullopt;
      };
      const auto& [members, size, rows] = found->second.second;
      if (own_axis(members) && (!rows || (own_axis(*rows) && own_axis(*rows) != own_axis(members))))
        return Grouping{*own_axis(members), size, rows ? own_axis(*rows) : std::nullopt};
    }
    return std::nullopt;
  }

  /// The group and then the row take the place of the member.
  template <class T>
  static std::vector<T> regrouped(const std::vector<T>& own, const Grouping& grouping,
                                  const T& group, const T& row) {
    std::vector<T> made;
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (axis == grouping.members) append(made, std::vector{group, row});
      if (axis != grouping.members && axis != grouping.rows) made.push_back(own[axis]);
    }
    return made;
  }

  Expr from_stacks(const Expr& e) const {
    return rewrite_reads(e, [&](const Load& read) -> std::optional<Expr> {
      const auto found = stacks_.find(read.buffer);
      if (found == stacks_.end() || !all_of(read.indices, is_pure)) return std::nullopt;
      const auto& [tensor, grouping] = found->second;
      const Expr& member = read.indices[grouping.members];
      const Expr row = grouping.rows ? read.indices[*grouping.rows] : Expr(0);
      return element(tensor, regrouped(read.indices, grouping, floor_div(member, grouping.size),
                                       row * grouping.size + floor_mod(member, grouping.size)));
    });
  }

  /// The operands of a `product` are stored by rows too.
  Define stacked(Program& made, const Define& define, const Grouping& grouping,
                 const std::string& product) const {
    const auto& [members, size, rows] = grouping;
    const IndexRange group = {new_var("g"), {}, *known(made, define.axes[members].end) / size};
    const IndexRange row = {
        new_var("r"), {}, made.simplified((rows ? define.axes[*rows].end : Expr(1)) * size)};
    Dims at = indices_of(define.axes);
    at[members] = group.var * size + floor_mod(row.var, size);
    if (rows) at[*rows] = floor_div(row.var, size);
    Define own = {regrouped(define.axes, grouping, group, row),
                  at_indices(from_stacks(define.value), define.axes, at)};
    tidy(made, own);
    if (!product.empty()) own.value = with_operands_by_rows(made, own, row, product + ".rows");
    return own;
  }

  static Expr with_operands_by_rows(Program& made, const Define& define, const IndexRange& row,
                                    const std::string& name) {
    return rewrite<Reduce>(define.value, [&](Ref<Reduce> sum) -> Expr {
      if (!are_fixed(made, sum->ranges)) return sum;
      IndexRanges all = define.axes;
      append(all, sum->ranges);
      const auto by_rows = [&](const Load& read) -> std::optional<Expr> {
        const Expr value = element(read.buffer, read.indices);
        const auto is_bound = [&](const Var& var) {
          return is_size(made, var) || axis_of(all, var);
        };
        if (!uses(value, row.var) || contains_equal(read.indices, row.var) ||
            !all_of(variables_of(value), is_bound))
          return std::nullopt;
        return stored_over(made, name, Scope(made, all).used_by(value), value);
      };
      if (!looks_up(sum->term) && !has_node<Select>(sum->term) && !has_node<Reduce>(sum->term))
        sum.edit().term = rewrite_reads(sum->term, by_rows);
      return sum;
    });
  }

  std::map<Buffer, Define> repeats_;
  std::map<Buffer, std::pair<Buffer, Grouping>> stacks_;
};

}  // namespace

std::optional<Program> stack_groups(const Program& program, int64_t /*size*/) {
  Stacker stacker;
  std::optional<Program> made =
      change_ops(program, [&](Program& own, const Op& op) { return stacker.change(own, op); });
  return stacker.has_stacked() ? made : std::nullopt;
}

}  // namespace tw::program
