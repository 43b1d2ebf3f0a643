#include "front/operators/builder.h"

#include <utility>

#include "front/lang/elaborate.h"
#include "program/dataflow.h"
#include "program/sizes/relations.h"
#include "support/error.h"
#include "support/lists.h"

namespace tw::ops {

Dims part(const Dims& list, size_t first, size_t end) {
  TW_CHECK(first <= end && end <= list.size());
  return {list.data() + first, list.data() + end};
}

Dims Builder::shape(const Buffer& value) const {
  return mapped(axes_between(0, rank_of(value)), [&](size_t axis) { return extent(value, axis); });
}

Expr Builder::extent(const Buffer& value, size_t axis) const {
  const Expr& stated = value->shape.at(axis);
  return space_.replacements().empty() && space_.is_steady() ? stated : simplified(stated);
}

Expr Builder::count(const Buffer& value, size_t first, size_t end) const {
  return simplified(product(part(value->shape, first, end)));
}

Dims Builder::checked(DType type, const Dims& shape) const {
  // No machine can address more. Empty axes are left out, so that no partial product overflows.
  constexpr double kMostBytes = 0x1p47;
  if (shape.size() > kMaxRank) {
    fail("a tensor has rank {}; the limit is {}", shape.size(), kMaxRank);
  }
  Dims simple = mapped(shape, [&](const Expr& extent) { return simplified(extent); });
  double bytes = size_of(type);
  for (const Expr& extent : simple) {
    if (bounds(extent).lo < 0) require(le(0, extent), "the shape {} has a negative extent", simple);
    const Interval range = bounds(extent);
    bytes *= static_cast<double>(std::max<int64_t>(range.lo, 1));
    if (range.lo > kMaxExtent || bytes > kMostBytes) {
      fail("a tensor of shape {} is too large for any machine", describe(simple));
    }
  }
  return simple;
}

Op Builder::with_shares(Op op) {
  if (!space_.is_in_inner_block()) return op;
  return with_tensors(std::move(op), [&](const Buffer& tensor) { return flow_.shared(tensor); });
}

Buffer Builder::add(Op op) {
  op.label = space_.label();
  return tensors_[name_in_formulas(op.tensor)] = program_.add(with_shares(op));
}

Buffer Builder::define(DType type, const Dims& shape, const std::string& formula) {
  return define_product(type, shape, formula, /*may_quantize=*/false);
}

Buffer Builder::define_product(DType type, const Dims& shape, const std::string& formula,
                               bool may_quantize) {
  Op op =
      lang::parse_op(formula, program_, tensors_, program_.new_tensor(type, checked(type, shape)));
  op.as<Define>()->may_quantize = may_quantize;
  return add(std::move(op));
}

Buffer Builder::declare(DType type, const Dims& shape) {
  const Buffer tensor = program_.new_tensor(type, checked(type, shape));
  return tensors_[name_in_formulas(tensor)] = tensor;
}

void Builder::define_joint(const Buffers& tensors, const std::vector<std::string>& formulas) {
  // No input may come between them.
  std::vector<Op> ops = mapped(axes_between(0, tensors.size()), [&](size_t i) {
    return with_shares(lang::parse_op(formulas.at(i), program_, tensors_, tensors[i]));
  });
  for (Op& op : ops) {
    op.as<Define>()->is_joint = tensors.size() > 1;
    add(std::move(op));
  }
}

Buffer Builder::input(std::string name, DType type, const Dims& shape) {
  set_label(name);
  return add({{std::move(name), type, program_.new_tensor(type, checked(type, shape))->shape}});
}

Buffer Builder::from_flow(DType type, const Dims& shape) {
  const Dims simple = mapped(shape, [&](const Expr& extent) { return simplified(extent); });
  return add({{flow_.new_input(), type, program_.new_tensor(type, simple)->shape}});
}

Buffer Builder::seed() {
  if (!seed_.defined()) seed_ = add({{flow_.new_seed(), DType::u64, {}}});
  return seed_;
}

Buffer Builder::constant(const Tensor& elements) {
  const DType type = elements.dtype();
  const Dims shape = checked(type, {elements.shape().begin(), elements.shape().end()});
  return add({.tensor = program_.new_tensor(type, shape), .how = Constant{elements}});
}

Buffer Builder::map_all(DType type, std::string_view pattern, std::span<const Piece> pieces) {
  Dims result;
  for (const Piece& piece : pieces) {
    if (piece.tensor && !piece.tensor->first)
      result = broadcast(result, shape(piece.tensor->value));
  }
  for (const Piece& piece : pieces) {
    if (piece.tensor && piece.tensor->first) require_stretches(*piece.tensor, result);
  }
  const Pieces here = indices(result.size());
  const Pieces elements = mapped(pieces, [&](const Piece& piece) {
    return piece.tensor ? Piece(stretched(*piece.tensor, result, here)) : piece;
  });
  return define(type, result, fill(pattern, elements));
}

Buffer Builder::reshape(const Buffer& source, const Dims& shape) {
  Dims target = checked(source->dtype, shape);
  if (same(target, this->shape(source))) return source;
  require(eq(count(source), product(target)), "the shape {} cannot become {}", this->shape(source),
          target);
  return add(
      {.tensor = program_.new_tensor(source->dtype, std::move(target)), .how = View{source}});
}

Buffer Builder::update(const Buffer& source, const Pieces& target, std::string_view assignment,
                       const Piece& value, Ranges ranges, Update::OnState on_state) {
  if (ranges.empty()) ranges.add(1);
  const std::string scatter =
      text("{} {} {} {}", read("self", target), assignment, value, ranges.clause());
  Op op = lang::parse_op(scatter, program_, tensors_,
                         program_.new_tensor(source->dtype, source->shape), source);
  op.as<Update>()->on_state = on_state;
  return add(std::move(op));
}

Buffer Builder::cast(DType type, const Buffer& value) {
  if (value->dtype == type) return value;
  const DType wide = arithmetic_type(type);
  if (arithmetic_type(value->dtype) == wide) return map(type, "{}", value);
  return map(type, "{}({})", wide, value);
}

Buffer Builder::computed_in(DType type, const Buffer& value) {
  return arithmetic_type(value->dtype) == type ? value : cast(type, value);
}

bool Builder::is_single(const Expr& extent) const {
  return as_int(extent) ? is_const(extent, 1) : bounds(extent).lo <= 1 && same(extent, 1);
}

Expr Builder::is_one_or(const Expr& extent, const Expr& target) const {
  return eq((simplified(extent) - 1) * (simplified(extent) - simplified(target)), 0);
}

// Two found extents are held to be equal, since most are, and tensors of one shape fuse.
bool Builder::stretches_by_data(const Expr& extent, const Expr& target) const {
  if (!space_.is_found(extent) || bounds(extent).lo > 1 || same(extent, target)) return false;
  if (bounds(target).hi <= 1 || (space_.is_found(target) && bounds(extent).hi > 1)) return false;
  check_stretches(extent, target);
  return true;
}

void Builder::check_stretches(const Expr& extent, const Expr& target) const {
  if (space_.is_checked(is_one_or(extent, target))) return;
  space_.check_in_block(
      fmt::format("{} needs {} to be 1 or {}", space_.label(), describe(extent), describe(target)),
      is_one_or(extent, target));
}

std::optional<Expr> Builder::common_extent(const Expr& a, const Expr& b) const {
  if (is_single(a)) return b;
  if (is_single(b) || same(a, b)) return a;
  // One that is at most 1, as the last row of a tensor that may be empty is, is there to stretch.
  const bool are_alike = (bounds(a).hi <= 1) == (bounds(b).hi <= 1);
  if (stretches_by_data(a, b)) return b;
  if (stretches_by_data(b, a)) return a;
  if (are_alike && imposes(eq(a, b))) {
    return simplified(node_count(simplified(b)) < node_count(simplified(a)) ? b : a);
  }
  const auto& [lesser, greater] = bounds(a).hi <= bounds(b).hi ? std::tie(a, b) : std::tie(b, a);
  if (imposes(eq(lesser, 1))) return greater;
  return imposes(eq(greater, 1)) ? std::optional(lesser) : std::nullopt;
}

Dims Builder::broadcast(const Dims& a, const Dims& b) const {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Expr& extent = result[result.size() - shorter.size() + i];
    const std::optional<Expr> common = common_extent(extent, shorter[i]);
    if (!common) unmet("the shapes {} and {} do not broadcast", Pieces{a, b});
    extent = *common;
  }
  return result;
}

void Builder::require_stretches(const Aligned& tensor, const Dims& shape) const {
  const Dims own = this->shape(tensor.value);
  bool fits = own.empty() || tensor.first.value_or(0) + own.size() <= shape.size();
  for (size_t axis = 0; fits && axis < own.size(); ++axis) {
    const Expr& target = shape[tensor.first.value_or(shape.size() - own.size()) + axis];
    fits = is_single(own[axis]) || stretches_by_data(own[axis], target) ||
           imposes(eq(own[axis], target)) || imposes(eq(own[axis], 1));
  }
  if (!fits) fail("the shape {} does not broadcast to {}", describe(own), describe(shape));
}

std::string Builder::stretched(const Aligned& tensor, const Dims& shape,
                               const Pieces& subscripts) const {
  const Dims& own = tensor.value->shape;
  const size_t first = tensor.first.value_or(shape.size() - own.size());
  return read(tensor.value, mapped(axes_between(0, own.size()), [&](size_t axis) {
                const Expr& target = shape.at(first + axis);
                const Piece& subscript = subscripts.at(first + axis);
                if (is_single(own[axis]) && !is_const(target, 1)) return Piece(0);
                if (!has_found_sizes() || !space_.is_checked(is_one_or(own[axis], target)))
                  return subscript;
                return subscript.index.defined()
                           ? Piece(min(subscript.index, simplified(own[axis]) - 1))
                           : Piece(text("min({}, {})", subscript, simplified(own[axis]) - 1));
              }));
}

void Builder::require_short(const Buffer& value) const {
  constexpr int64_t kMostElements = 1 << 16;
  if (fixed(count(value), "the length of a list") > kMostElements) {
    fail("a tensor of shape {} is too large to decide a shape", describe(shape(value)));
  }
}

std::vector<Element> Builder::elements(const Buffer& value) {
  require_short(value);
  return evaluator_.elements(value);
}

std::vector<std::optional<Element>> Builder::known_elements(const Buffer& value) {
  require_short(value);
  return evaluator_.known_elements(value);
}

Expr Builder::size_from(const std::string& formula, const std::string& what, const Expr& most) {
  return simplified(flow_.remembered(formula, [&]() -> Expr {
    const Buffer value = define(DType::i64, {}, formula);
    if (const std::optional<Element> known = evaluator_.element_if_known(value)) {
      require(le(0, known->as_index()), "{} is {}", what, known->as_index());
      return known->as_index();
    }
    const int64_t limit = std::clamp<int64_t>(bounds(most).hi, 1, kMostFound);
    const SizeSpace::Found found = space_.find(what, {0, limit}, /*is_solvable=*/true);
    flow_.add({SizeRead{found.named, flow_.new_output(value, Output::Role::size)}});
    if (bounds(most).hi < limit) require(le(found.size, 0), "{} is not 0", what);
    return found.size;
  }));
}

std::optional<Element> Builder::known_scalar(const Buffer& value) {
  if (!is_const(count(value), 1) || !evaluator_.is_known(value)) return std::nullopt;
  std::optional<Element> only = evaluator_.element_if_known(value);
  return only && (only->is_number() || is_integer(only->dtype)) ? only : std::nullopt;
}

std::string Builder::scalar(const Buffer& value) {
  require(eq(count(value), 1), "a tensor of shape {} is not a single value", shape(value));
  const std::optional<Element> known = known_scalar(value);
  return known && known->is_number() ? Piece(*known).text : read(value, Pieces(rank_of(value), 0));
}

void Builder::require_rank(const Buffer& value, size_t least, size_t most,
                           std::string_view what) const {
  if (rank_of(value) >= least && rank_of(value) <= most) return;
  const size_t nearest = rank_of(value) < least ? least : most;
  fail("{} has the shape {}, but must have rank {}{}", what, describe(shape(value)), nearest,
       least == most ? "" : (nearest == least ? " or more" : " or less"));
}

void Builder::require_shape(const Buffer& value, const Dims& shape, std::string_view what) const {
  const Dims own = this->shape(value);
  constexpr std::string_view kMessage = "{} has the shape {}, but must have {}";
  require(bool_imm(own.size() == shape.size()), kMessage, what, own, shape);
  for (size_t i = 0; i < own.size(); ++i) require(eq(own[i], shape[i]), kMessage, what, own, shape);
}

Expr Builder::divided(const Expr& a, const Expr& b, std::string_view what) const {
  // An empty result keeps the extents that it would have had.
  const std::optional<Expr> if_any = space_.is_found(b) ? quotient(a, b) : std::nullopt;
  if (if_any) return *if_any;
  require(lt(0, b), "{} cannot be divided by {}", what, b);
  if (std::optional<Expr> whole = quotient(a, b)) return *std::move(whole);
  // The sizes that both have would hide what the others must be.
  Expr dividend = a;
  Expr divisor = b;
  for (const Var& size : variables_of(simplified(b))) {
    const std::optional<Expr> above = quotient(dividend, size);
    const std::optional<Expr> below = quotient(divisor, size);
    if (above && below) std::tie(dividend, divisor) = std::pair(*above, *below);
  }
  require(eq(floor_mod(dividend, divisor), 0), "{}, {}, is not a multiple of {}", what, a, b);
  return quotient(dividend, divisor).value_or(simplified(floor_div(dividend, divisor)));
}

bool Builder::imposes(const Expr& condition) const { return impose(condition, *this, space_); }

void Builder::unmet(std::string_view pattern, std::span<const Piece> pieces) const {
  fail("{}", fill(pattern, pieces, [&](const Piece& piece) {
         if (piece.shape) return describe(*piece.shape);
         return piece.index.defined() ? describe(piece.index) : piece.text;
       }));
}

}  // namespace tw::ops
