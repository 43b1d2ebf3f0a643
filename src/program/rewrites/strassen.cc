// One level of Strassen's algorithm: a product as seven of half the size, in place of eight.
//
// The halves of the rows are the even and the odd ones, so a tile of rows needs no others. Those of
// the terms and the columns are the first and the second, so that vectors stay whole.
#include <algorithm>
#include <array>
#include <set>

#include "ir/build.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr int64_t kProducts = 7;

/// `sum(left * right for terms)`, of which only `left` has the rows and only `right` the columns.
struct MatrixProduct {
  Expr left;
  Expr right;
  IndexRange rows;
  IndexRange columns;
  IndexRange terms;
};

std::optional<MatrixProduct> as_matrix_product(const Scope& scope, const Expr& part) {
  const auto* sum = part.as<Reduce>();
  if (sum == nullptr || sum->reducer != Reducer::sum || sum->ranges.size() != 1 ||
      !is_float(part.dtype()))
    return std::nullopt;
  const Binary* product = as_binary(sum->term, BinaryOp::mul);
  const IndexRanges used = scope.used_by(part);
  if (product == nullptr || has_node<Reduce>(sum->term) || looks_up(part) ||
      !are_fixed(scope.program(), sum->ranges) || !are_fixed(scope.program(), used) ||
      !scope.is_safe(part))
    return std::nullopt;
  // Of each factor, the longest axis that the other has not.
  const std::array factors = {product->a, product->b};
  std::array<std::optional<size_t>, 2> own;
  const auto length = [&](size_t axis) { return typical_extent(scope.program(), used[axis].end); };
  for (size_t axis = 0; axis < used.size(); ++axis) {
    if (uses(factors[0], used[axis].var) == uses(factors[1], used[axis].var)) continue;
    std::optional<size_t>& longest = own.at(uses(factors[0], used[axis].var) ? 0 : 1);
    if (!longest || length(axis) >= length(*longest)) longest = axis;
  }
  if (!own[0] || !own[1]) return std::nullopt;
  const size_t first = own[0] < own[1] ? 0 : 1;
  return MatrixProduct{factors.at(first), factors.at(1 - first), used[*own.at(first)],
                       used[*own.at(1 - first)], sum->ranges[0]};
}

/// The additions that it takes grow with the elements, and what it saves with the terms.
double terms_for_each_element(const Program& program, const MatrixProduct& product) {
  // The sums of a constant are made ahead, and only take longer to fetch: far longer, if it is
  // given in a narrower type.
  const auto share_of = [&](const Expr& factor) {
    const auto is_wide_constant = [&](const Load* read) {
      return program[read->buffer].as<Constant>() != nullptr &&
             read->buffer->dtype == factor.dtype();
    };
    return all_of(reads_of(factor), is_wide_constant) ? 0.25 : 1.0;
  };
  // All the sizes of a range share those sums, so the least must gain too.
  const Facts facts = program.facts();
  const auto length = [&](const IndexRange& range) {
    return static_cast<double>(std::max<int64_t>(facts.bounds(range.end).lo, 1));
  };
  return 1 / (share_of(product.left) / length(product.columns) +
              share_of(product.right) / length(product.rows) + 1 / length(product.terms));
}

class SevenProducts {
 public:
  SevenProducts(Program& made, const Scope& scope, const MatrixProduct& product, std::string name)
      : made_(made),
        scope_(scope),
        whole_(product),
        name_(std::move(name)),
        rows_(half_of(product.rows)),
        columns_(half_of(product.columns)),
        terms_(half_of(product.terms)) {}

  /// The read of the products, at the halves' indices.
  Expr multiply() {
    const Expr term = binary(BinaryOp::mul, left_sums(), right_sums());
    return stored("products", {rows_, which_, columns_},
                  reduced_over(Reducer::sum, {terms_}, term));
  }

  /// The whole result, at the original indices.
  Expr combine(const Expr& products) {
    const Var& column = whole_.columns.var;
    const auto m = [&](int64_t number, const Expr& own) {
      return at_indices(products, {which_, columns_}, {number - 1, own});
    };
    const IndexRange parity = {new_var("p"), {}, 2};
    const Expr first = one_of(
        parity.var,
        {m(1, column) + m(4, column) - m(5, column) + m(7, column), m(2, column) + m(4, column)});
    const Expr later = column - columns_.end;
    const Expr second = one_of(parity.var, {m(3, later) + m(5, later),
                                            m(1, later) - m(2, later) + m(3, later) + m(6, later)});
    const Expr pairs = stored("pairs", {rows_, parity, whole_.columns},
                              select(lt(column, columns_.end), first, second));
    return at_indices(pairs, {rows_, parity},
                      {floor_div(whole_.rows.var, 2), floor_mod(whole_.rows.var, 2)});
  }

 private:
  static IndexRange half_of(const IndexRange& range) {
    return {new_var(range.var->name), {}, floor_div(range.end + 1, 2)};
  }

  /// A factor at those values of two of its indices, and 0 past an odd extent.
  Expr quarter(const Expr& factor, const IndexRanges& indices, const Dims& values) const {
    Expr value = at_indices(factor, indices, values);
    const Scope inside = scope_.with({rows_, columns_, terms_});
    for (size_t i = 0; i < indices.size(); ++i) {
      const Expr exists = lt(values[i], indices[i].end);
      if (!inside.proves(exists)) value = select(exists, value, number(value.type(), 0));
    }
    return value;
  }

  Expr left_sums() {
    const auto a = [&](int64_t row, int64_t term) {
      return quarter(whole_.left, {whole_.rows, whole_.terms},
                     {rows_.var * 2 + row, terms_.var + terms_.end * term});
    };
    return stored("left", {rows_, which_, terms_},
                  one_of(which_.var, {a(0, 0) + a(1, 1), a(1, 0) + a(1, 1), a(0, 0), a(1, 1),
                                      a(0, 0) + a(0, 1), a(1, 0) - a(0, 0), a(0, 1) - a(1, 1)}));
  }

  Expr right_sums() {
    const auto b = [&](int64_t term, int64_t column) {
      return quarter(whole_.right, {whole_.terms, whole_.columns},
                     {terms_.var + terms_.end * term, columns_.var + columns_.end * column});
    };
    return stored(
        "right", {which_, terms_, columns_},
        one_of(which_.var, {b(0, 0) + b(1, 1), b(0, 0), b(0, 1) - b(1, 1), b(1, 0) - b(0, 0),
                            b(1, 1), b(0, 0) + b(0, 1), b(1, 0) + b(1, 1)}));
  }

  /// Adds a tensor with the batch's axes that `value` uses and then `own`, and returns its read.
  Expr stored(const char* suffix, const IndexRanges& own, const Expr& value) {
    IndexRanges axes = filtered(scope_.used_by(value),
                                [&](const IndexRange& axis) { return !axis_of(own, axis.var); });
    append(axes, own);
    return stored_over(made_, name_ + "." + suffix, axes, value);
  }

  Program& made_;
  const Scope& scope_;
  const MatrixProduct& whole_;
  std::string name_;
  IndexRange rows_;
  IndexRange columns_;
  IndexRange terms_;
  IndexRange which_ = {new_var("t"), {}, kProducts};
};

}  // namespace

std::optional<Program> strassen(const Program& program, int64_t size) {
  std::set<Buffer> halves;
  const auto change = [&](Program& made, const Op& op, const Scope& scope,
                          const Expr& part) -> std::optional<Expr> {
    const std::optional<MatrixProduct> product = as_matrix_product(scope, part);
    if (!product || halves.contains(op.tensor) || loads_from(part, op.tensor) ||
        terms_for_each_element(made, *product) < static_cast<double>(size))
      return std::nullopt;
    SevenProducts seven(made, scope, *product, op.tensor->name);
    const Expr products = seven.multiply();
    halves.insert(products.as<Load>()->buffer);
    return seven.combine(products);
  };
  return change_parts(program, change);
}

}  // namespace tw::program
