#include "analysis/products.h"

#include "analysis/blocks.h"
#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "support/lists.h"

namespace tw {
namespace {

// Definitions are looked through until an expression has this many nodes.
constexpr int64_t kMostNodes = 200;

bool uses_reduction(const Expr& e, const Block& block) {
  return uses_any(e, axes_of(block, AxisKind::reduction));
}

/// Each axis that runs over a whole dimension of the factor's tensor, and that dimension's index.
Substitution whole_dimensions(const Block& block, const Factor& factor) {
  Substitution pairs;
  for (const Axis& axis : block.axes) {
    for (size_t d = 0; d < factor.at.size(); ++d) {
      if (axis.var.same_as(factor.indices[d]) && Linear(axis.extent) == Linear(factor.shape[d])) {
        pairs.emplace_back(axis.var, factor.at[d]);
      }
    }
  }
  return pairs;
}

/// Whether a read may be made even where the axes that it does not use are empty.
bool is_safe_alone(const Func& func, Block block, const Load& read) {
  std::erase_if(block.axes, [&](const Axis& axis) { return !any_uses(read.indices, axis.var); });
  return contains_equal(extents_of(block.axes), 0) || is_always_in_bounds(func, block, read);
}

std::vector<Var> fresh_indices(size_t count) {
  std::vector<Var> indices;
  while (indices.size() < count) indices.push_back(new_var("i"));
  return indices;
}

std::optional<Factor> over_tensor(const Block& block, const Expr& whole, const Ref<Load>& read) {
  const Buffer& source = read->buffer;
  Factor factor{whole, source, source->shape, read->indices, fresh_indices(read->indices.size())};
  factor.element = rewrite<Load>(whole, [&](const Ref<Load>& other) -> Expr {
    return equal(other, read) ? load(source, {factor.at.begin(), factor.at.end()}) : Expr(other);
  });
  factor.element = substitute(factor.element, whole_dimensions(block, factor));
  if (uses_any(factor.element, block.axes)) return std::nullopt;
  return factor;
}

Factor over_axes(const Block& block, const Expr& whole, const Buffer& source) {
  const std::vector<Axis> axes = axes_used_by(whole, block);
  Factor factor{whole, source, extents_of(axes), indices_of(axes), fresh_indices(axes.size())};
  factor.element = at_axes(whole, axes, {factor.at.begin(), factor.at.end()});
  return factor;
}

std::optional<Factor> as_factor(const Func& func, const Block& block, const Expr& whole) {
  Ref<Load> first;
  bool is_safe = !has_node<CheckedIndex>(whole);
  visit_exprs(whole, [&](const Expr& e) {
    if (e.as<Load>() == nullptr) return;
    is_safe = is_safe && is_safe_alone(func, block, *e.as<Load>());
    if (!first.defined() && uses_reduction(e, block)) first = Ref<Load>(e);
  });
  if (!first.defined() || !is_safe) return std::nullopt;
  // A table that is looked up says nothing of how often the terms take each entry.
  const bool is_table =
      any_of(first->indices, [](const Expr& index) { return has_node<Load>(index); });
  auto factor = is_table ? std::nullopt : over_tensor(block, whole, first);
  return factor ? factor : over_axes(block, whole, first->buffer);
}

/// `e` with the definitions of the elementwise tensors that it reads, if their elements have at
/// least `least_bytes`.
Expr spelled_out(const Outline& outline, const Expr& e, int least_bytes, int64_t& budget) {
  return rewrite<Load>(e, [&](const Ref<Load>& read) -> Expr {
    const Sites& writers = outline.writers(read->buffer);
    if (writers.size() != 1 || reduces(*writers[0]->block)) return read;
    const Block& writer = *writers[0]->block;
    const Expr& value = store_of(writer).value;
    budget -= node_count(value);
    if (budget < 0 || size_of(read.dtype()) < least_bytes || has_node<CheckedIndex>(value))
      return read;
    return spelled_out(outline, at_axes(value, writer.axes, read->indices), least_bytes, budget);
  });
}

bool is_exact_in(const Expr& e, DType type) {
  if (const auto* constant = e.as<FloatImm>())
    return round_to(type, constant->value) == constant->value;
  if (const auto* choice = e.as<Select>())
    return is_exact_in(choice->if_true, type) && is_exact_in(choice->if_false, type);
  return e.dtype() == type || (e.as<Cast>() != nullptr && e.as<Cast>()->value.dtype() == type);
}

/// `cast(type, e)` for a value that `type` holds, with no needless cast before it.
Expr exactly_as(DType type, const Expr& e) {
  const auto* inner = e.as<Cast>();
  const bool needless =
      inner != nullptr && (holds_all(e.dtype(), inner->value.dtype()) ||
                           (e.dtype() == DType::f32 && is_narrow_float(inner->value.dtype())));
  return needless ? exactly_as(type, inner->value) : cast(type, e);
}

/// What is taken from the value on all paths but the constant ones, if `is_fixed` holds for it.
Expr zero_point_of(const Expr& e, FunctionRef<bool(const Expr&)> is_fixed) {
  if (const auto* choice = e.as<Select>()) {
    const Expr first = zero_point_of(choice->if_true, is_fixed);
    return first.defined() ? first : zero_point_of(choice->if_false, is_fixed);
  }
  if (const Binary* both = as_binary(e, BinaryOp::sub); both != nullptr && is_fixed(both->b))
    return both->b;
  if (const Binary* both = as_binary(e, BinaryOp::add)) {
    if (is_fixed(both->b)) return unary(UnaryOp::neg, both->b);
    if (is_fixed(both->a)) return unary(UnaryOp::neg, both->a);
  }
  return {};
}

/// `e + offset`, where the two cancel if they can.
Expr shifted(const Expr& e, const Expr& offset) {
  if (const auto* choice = e.as<Select>()) {
    return select(choice->condition, shifted(choice->if_true, offset),
                  shifted(choice->if_false, offset));
  }
  if (is_const(e, 0)) return offset;
  if (const Binary* both = as_binary(e, BinaryOp::sub); both != nullptr && equal(both->b, offset))
    return both->a;
  if (const Binary* both = as_binary(e, BinaryOp::add)) {
    if (equal(unary(UnaryOp::neg, both->b), offset)) return both->a;
    if (equal(unary(UnaryOp::neg, both->a), offset)) return both->b;
  }
  return binary(BinaryOp::add, e, offset);
}

}  // namespace

std::vector<Factor> factors_of(const Func& func, const Block& block) {
  const Store& store = store_of(block);
  const Binary* product = as_binary(store.value, BinaryOp::mul);
  if (store.reducer != Reducer::sum || product == nullptr) return {};
  auto a = as_factor(func, block, product->a);
  auto b = as_factor(func, block, product->b);
  if (!a || !b) return {};
  return {std::move(*a), std::move(*b)};
}

std::optional<Conversion> convert_factor(const Outline& outline, const Block& block,
                                         const Factor& factor, DType type) {
  const DType wide = factor.element.dtype();
  if (type == wide) return Conversion{factor.element};
  int64_t budget = kMostNodes;
  // Bytes are as narrow as a factor gets, so they are read as they are stored.
  Expr value = widen_early(spelled_out(outline, factor.element, /*least_bytes=*/2, budget));
  if (is_float(wide)) {
    if (!is_narrow_float(type) || wide != DType::f32 || !is_exact_in(value, type)) return {};
    return Conversion{exactly_as(type, factor.element)};
  }
  if (!holds_all(wide, type)) return {};
  const Interval room = range_of_type(type);
  if (is_within(value_range(value), room)) return Conversion{exactly_as(type, factor.element)};

  Substitution to_axes;
  for (const auto& [axis, index] : whole_dimensions(block, factor))
    to_axes.emplace_back(Var(index), axis);
  Expr offset = zero_point_of(value, [&](const Expr& e) {
    const Expr in_axes = substitute(e, to_axes);
    const auto is_unsafe = [&](const Load& read) {
      return !is_safe_alone(outline.func(), block, read);
    };
    return !uses_reduction(in_axes, block) && !uses_any(in_axes, factor.at) &&
           !any_node<Load>(in_axes, is_unsafe);
  });
  if (offset.defined()) value = shifted(value, offset);
  const Interval range = value_range(value);
  if (range.hi - range.lo > room.hi - room.lo) return {};
  if (!is_within(range, room)) {
    const Expr step = int_imm(wide, range.lo < room.lo ? room.lo - range.lo : room.hi - range.hi);
    value = binary(BinaryOp::add, value, step);
    offset = offset.defined() ? binary(BinaryOp::add, offset, step) : step;
  }
  return Conversion{exactly_as(type, value), substitute(offset, to_axes)};
}

bool is_within_limit(const Outline& outline, const Expr& e, int64_t limit) {
  int64_t budget = kMostNodes;
  return is_within(value_range(spelled_out(outline, e, /*least_bytes=*/1, budget)),
                   {-limit, limit});
}

}  // namespace tw
