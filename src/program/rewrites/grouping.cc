// Rows that pick their weights by an index, sorted by it into blocks that each have one set.
//
//   y[t, f] = sum(x[t, d] * w[pick[t], f, d] for d < D)
//   =>  rows[b, r, d] = x[the r-th row of the block b, d];
//       sums[b, r, f] = sum(rows[b, r, d] * w[owner[b], f, d] for d < D) if live[b] > 0 else 0;
//       y[t, f] = sums[the block and the place of t, f]
//
// Each set's rows fill whole blocks but for its last, so there are at most as many blocks as whole
// ones plus sets.
#include <algorithm>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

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

constexpr int64_t kUsualBlock = 16;
constexpr double kLeastRowsForEachSet = 5;
/// Rows that pick together, if they are this many, fill a tile as they are.
constexpr double kRowsOfTile = 12;
constexpr double kLeastWeights = 1024;

Expr as_i64(const Expr& e) { return converted(DType::i64, e); }
Expr i64_op(BinaryOp op, const Expr& a, const Expr& b) { return binary(op, as_i64(a), as_i64(b)); }

IndexRanges joined_ranges(IndexRanges first, const IndexRanges& second) {
  append(first, second);
  return first;
}

/// A sum of products in which one side depends on the rows only through one subscript.
struct PickedProduct {
  Expr pick;
  Expr sets;  ///< How many values that may take.
  Expr data;
  Expr weights;
  IndexRanges rows;
  IndexRanges columns;
  IndexRanges terms;
  IndexRanges outer;        ///< The ranges of the sum that `pick` uses.
  std::vector<Expr> masks;  ///< Conditions on the rows.
};

Expr with_pick(const Expr& e, const Expr& pick, const Expr& other) {
  return with_subscripts(e,
                         [&](const Expr& at, const Expr&) { return equal(at, pick) ? other : at; });
}

/// Each read that has the pick as a subscript, with the number of that.
std::vector<std::pair<Expr, int>> picking_reads(const Expr& e, const Expr& pick) {
  std::vector<std::pair<Expr, int>> found;
  visit_exprs(e, [&](const Expr& part) {
    const auto* read = part.as<Load>();
    for (int d = 0; read != nullptr && d < std::ssize(read->indices); ++d) {
      if (equal(read->indices[d], pick)) found.emplace_back(part, d);
    }
  });
  return found;
}

std::optional<PickedProduct> as_picked(const Scope& scope, const Reduce& sum, const Expr& pick) {
  const Program& program = scope.program();
  const Scope inside = scope.with(sum.ranges);
  PickedProduct p = {.pick = pick};
  p.outer = filtered(sum.ranges, [&](const IndexRange& range) { return uses(pick, range.var); });
  p.terms = filtered(sum.ranges, [&](const IndexRange& range) { return !uses(pick, range.var); });
  Expr term = sum.term;
  while (const auto* choice = term.as<Select>()) {
    if (!is_zero(choice->if_false) || !axes_in(p.terms, choice->condition).empty()) break;
    p.masks.push_back(choice->condition);
    term = Expr(choice->if_true);
  }
  std::vector<Expr> data;
  std::vector<Expr> weights;
  for (const Expr& factor : factors_of_product(term))
    (picking_reads(factor, pick).empty() ? data : weights).push_back(factor);
  if (data.empty() || weights.empty()) return std::nullopt;
  p.data = product_of_factors(data);
  p.weights = product_of_factors(weights);
  const auto [first, dimension] = picking_reads(p.weights, pick)[0];
  p.sets = first.as<Load>()->buffer->shape[dimension];
  const Expr one_set = with_pick(p.weights, pick, 0);
  for (const IndexRange& range : inside.ranges()) {
    const bool is_row = uses(pick, range.var) || uses(p.data, range.var);
    const bool is_column = uses(one_set, range.var);
    if ((is_row || is_column) && !is_fixed(program, range)) return std::nullopt;
    if (axis_of(p.terms, range.var)) continue;
    if (is_row && is_column) return std::nullopt;
    if (is_row || is_column) (is_row ? p.rows : p.columns).push_back(range);
  }
  const auto has_values = [&](const IndexRange& range) { return scope.proves(lt(0, range.end)); };
  const auto has_same_sets = [&](const std::pair<Expr, int>& read) {
    return equal(read.first.as<Load>()->buffer->shape[read.second], p.sets);
  };
  // Every row is gathered, whatever conditions stand around the sum.
  const bool is_sound = all_of(p.terms, has_values) && inside.is_safe(pick) &&
                        inside.is_safe(p.data) && inside.is_safe(one_set) &&
                        all_of(picking_reads(p.weights, pick), has_same_sets);
  const double rows = typical_points(program, p.rows);
  const auto sets = static_cast<double>(typical_extent(program, p.sets));
  const double columns = typical_points(program, p.columns);
  const double size = columns * typical_points(program, p.terms);
  const bool pays = !p.terms.empty() && columns >= 8 && rows >= kLeastRowsForEachSet * sets &&
                    rows < kRowsOfTile * typical_points(program, inside.used_by(pick)) &&
                    size >= std::max(kLeastWeights, 8 * sets);
  return is_sound && pays ? std::optional(p) : std::nullopt;
}

class Grouper {
 public:
  Grouper(Program& made, std::string name, const PickedProduct& p, int64_t block)
      : made_(made),
        name_(std::move(name)),
        p_(p),
        block_(block),
        count_(product(ends_of(p.rows))),
        blocks_{new_var("block"), {}, floor_div(count_, block) + p.sets},
        places_{new_var("place"), {}, block} {}

  Expr result() {
    sort_rows();
    const Expr sums = sums_of_blocks();
    const Expr slot = define("slot", p_.rows, slot_of_row());
    Expr term = at_indices(sums, {blocks_, places_},
                           {trusted(i64_op(BinaryOp::floor_div, slot, block_)),
                            trusted(i64_op(BinaryOp::floor_mod, slot, block_))});
    for (const Expr& mask : std::views::reverse(p_.masks))
      term = select(mask, term, number(term.type(), 0));
    return reduced_over(Reducer::sum, p_.outer, term);
  }

 private:
  /// Returns the read of it at the same indices.
  Expr define(const std::string& word, const IndexRanges& axes, const Expr& value) {
    return stored_over(made_, name_ + "." + word, axes, value);
  }
  Buffer table(const std::string& word, const IndexRange& axis, const Expr& value) {
    return add_definition(made_, name_ + "." + word, {axis}, value);
  }
  static IndexRange range_to(const Expr& end) { return {new_var("k"), {}, end}; }
  static Expr counted(const IndexRange& range, const Expr& condition) {
    return reduced_over(Reducer::sum, {range}, as_i64(condition));
  }

  /// The indices of the row of that number.
  Dims indices_of_row(Expr row) const {
    Dims indices(p_.rows.size());
    for (size_t axis = indices.size(); axis-- > 0;) {
      const Expr& extent = p_.rows[axis].end;
      indices[axis] = axis > 0 ? i64_op(BinaryOp::floor_mod, row, extent) : as_i64(row);
      row = i64_op(BinaryOp::floor_div, row, extent);
    }
    return indices;
  }

  Buffer sorted_by(const std::string& word, const Buffer& keys) {
    const IndexRange place = range_to(count_);
    const IndexRange row = range_to(count_);
    return table(word, place,
                 reduce({.reducer = Reducer::ascending,
                         .ranges = {row},
                         .term = load(keys, {row.var}),
                         .place = place.var}));
  }

  void sort_rows() {
    // A row whose pick is out of range joins some set. It fails the call where it is read.
    const Expr picks = define(
        "pick", p_.rows, i64_op(BinaryOp::max, i64_op(BinaryOp::min, p_.pick, p_.sets - 1), 0));
    const IndexRange row = range_to(count_);
    const Buffer keys =
        table("key", row, at_indices(picks, p_.rows, mapped(indices_of_row(row.var), trusted)));
    order_ = sorted_by("order", keys);
    rank_ = sorted_by("rank", order_);
    const IndexRange set = range_to(p_.sets + 1);
    first_row_ = table("first_row", set, counted(row, lt(load(keys, {row.var}), as_i64(set.var))));
    first_block_ =
        add_scan(made_, name_ + ".first_block", DType::i64, {set}, [&](const Buffer& own) {
          const Expr rows =
              i64_op(BinaryOp::sub, load(first_row_, {set.var}), load(first_row_, {set.var - 1}));
          const Expr blocks =
              i64_op(BinaryOp::floor_div, i64_op(BinaryOp::add, rows, block_ - 1), block_);
          return select(lt(0, set.var), i64_op(BinaryOp::add, load(own, {set.var - 1}), blocks),
                        as_i64(0));
        });
  }

  Expr sums_of_blocks() {
    const IndexRange set = range_to(p_.sets - 1);
    const Expr owner =
        define("owner", {blocks_},
               counted(set, le(load(first_block_, {set.var + 1}), as_i64(blocks_.var))));
    const Expr earlier = i64_op(BinaryOp::sub, blocks_.var, load(first_block_, {trusted(owner)}));
    const Expr start = define("start", {blocks_},
                              i64_op(BinaryOp::add, load(first_row_, {trusted(owner)}),
                                     i64_op(BinaryOp::mul, earlier, block_)));
    const Expr end = load(first_row_, {trusted(i64_op(BinaryOp::add, owner, 1))});
    const Expr live = define("live", {blocks_}, i64_op(BinaryOp::sub, end, start));
    const Expr is_live = lt(as_i64(places_.var), live);
    const Expr row = load(order_, {trusted(i64_op(BinaryOp::add, start, places_.var))});
    const Dims indices = mapped(indices_of_row(row), [&](const Expr& index) {
      return trusted(define("row", {blocks_, places_}, select(is_live, index, as_i64(0))));
    });

    const IndexRanges own = filtered(joined_ranges(p_.rows, p_.terms),
                                     [&](const IndexRange& r) { return uses(p_.data, r.var); });
    const Expr zero = number(p_.data.type(), 0);
    const Expr data = is_read_at_indices(p_.data) ? p_.data : define("data", own, p_.data);
    const Expr gathered = define("rows", joined_ranges({blocks_, places_}, p_.terms),
                                 select(is_live, at_indices(data, p_.rows, indices), zero));
    const Expr term =
        binary(BinaryOp::mul, gathered, with_pick(p_.weights, p_.pick, trusted(owner)));
    return define("sums", joined_ranges({blocks_, places_}, p_.columns),
                  reduced_over(Reducer::sum, p_.terms, select(lt(as_i64(0), live), term, zero)));
  }

  static bool is_read_at_indices(const Expr& e) {
    const Load* read = as_element(e);
    return read != nullptr &&
           all_of(read->indices, [](const Expr& index) { return index.as<Variable>() != nullptr; });
  }

  /// It is read by the pick as each of the weights was, and so has their checks.
  Expr slot_of_row() {
    Expr row = as_i64(0);
    for (const IndexRange& range : p_.rows)
      row = i64_op(BinaryOp::add, i64_op(BinaryOp::mul, row, range.end), range.var);
    const IndexRange set = range_to(p_.sets);
    const Expr shifts =
        i64_op(BinaryOp::sub, i64_op(BinaryOp::mul, load(first_block_, {set.var}), block_),
               load(first_row_, {set.var}));
    Expr shift;
    const auto origins = std::make_shared<Origins>(*made_.origins);
    for (const auto& [read, dimension] : picking_reads(p_.weights, p_.pick)) {
      const Expr own = load(table("shift", set, shifts), {p_.pick});
      origins->pass_on(read, dimension, own, 0);
      shift = shift.defined() ? i64_op(BinaryOp::max, shift, own) : own;
    }
    made_.origins = origins;
    return i64_op(BinaryOp::add, load(rank_, {trusted(row)}), shift);
  }

  Program& made_;
  std::string name_;
  const PickedProduct& p_;
  int64_t block_;
  Expr count_;  // Of the rows.
  IndexRange blocks_;
  IndexRange places_;
  Buffer order_;  // The rows, sorted.
  Buffer rank_;   // Where each row stands there.
  Buffer first_row_;
  Buffer first_block_;
};

}  // namespace

std::optional<Program> group_rows(const Program& program, int64_t block) {
  return change_parts(
      program,
      [&](Program& made, const Op& op, const Scope& scope,
          const Expr& part) -> std::optional<Expr> {
        const auto* sum = part.as<Reduce>();
        if (sum == nullptr || sum->reducer != Reducer::sum || !looks_up(part) ||
            loads_from(part, op.tensor))
          return std::nullopt;
        for (const Load* read : reads_of(sum->term)) {
          for (const Expr& pick : read->indices) {
            if (is_pure(pick) || has_node<Reduce>(pick)) continue;
            if (const std::optional<PickedProduct> picked = as_picked(scope, *sum, pick))
              return Grouper(made, op.tensor->name, *picked, block > 0 ? block : kUsualBlock)
                  .result();
          }
        }
        return std::nullopt;
      });
}

}  // namespace tw::program
