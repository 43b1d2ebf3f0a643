// Each stage computes its integers in one width, the least that it can. Sums, products, masks and
// choices are right in their low bits whatever they lose above. Any other operation needs its
// operands whole, and so a type that holds them.
#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "analysis/value_range.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/integer_ranges.h"
#include "program/rewrites/normal_forms.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr int kWidestBytes = 8;
/// A block of a long sum has a multiple of this many terms, and at least two such.
constexpr int64_t kBlockTerms = 32;
/// Less work than this is not worth a second schedule.
constexpr double kLeastNarrowedPoints = 1024;
constexpr double kLeastNarrowedShare = 1.0 / 256;  // Of the work of the largest op.

bool is_integer_of_data(const Expr& e) { return is_integer(e.dtype()) && !is_of_indices(e); }

/// The narrowest type of at least that many bytes that holds the values.
DType type_holding(Interval values, int bytes = 1) {
  using enum DType;
  for (const DType type : {i8, u8, i16, u16, i32, u32}) {
    if (size_of(type) >= bytes && is_within(values, range_of_type(type))) return type;
  }
  return i64;
}

int bytes_holding(Interval values) { return size_of(type_holding(values)); }

/// Whether the low bits of its result follow from those of its operands.
bool keeps_low_bits(const Expr& e) {
  using enum BinaryOp;
  if (const Binary* power = as_binary(e, pow)) return as_int(power->b) < 128;
  if (const auto* node = e.as<Binary>())
    return contains(std::array{add, sub, mul, bit_and, bit_or, bit_xor}, node->op);
  if (const auto* node = e.as<Unary>())
    return node->op == UnaryOp::neg || node->op == UnaryOp::invert;
  return e.as<Select>() != nullptr || e.as<Cast>() != nullptr;
}

/// Vector units multiply and divide no bytes.
bool multiplies(const Expr& e) {
  using enum BinaryOp;
  const auto* node = e.as<Binary>();
  if (node == nullptr || !contains(std::array{mul, pow, floor_div, floor_mod}, node->op))
    return false;
  const auto is_shift = [](const Expr& factor) {
    return std::has_single_bit(static_cast<uint64_t>(as_int(factor).value_or(0)));
  };
  return node->op == pow || (!is_shift(node->b) && (node->op != mul || !is_shift(node->a)));
}

/// Rewrites the formulas of one op.
class Narrower {
 public:
  Narrower(const IntegerRanges& ranges, const std::map<Buffer, Buffer>& tensors, const Op& op)
      : ranges_(ranges), tensors_(tensors), scopes_{ranges.scope_of(op)}, is_scan_(is_scan(op)) {}

  /// Whether it has given a stage more lanes.
  bool has_gained() const { return has_gained_; }
  /// Whether it has left wide a sum of products, which an intrinsic may take as it is written.
  bool has_wide_product() const { return has_wide_product_; }

  /// The value of a stage, for a tensor of that type.
  Expr stage(const Expr& e, DType type) {
    const int bytes = std::max(bytes_for(e), size_of(type));
    if (bytes >= written_bytes(e)) return is_integer(type) ? converted(type, apart(e)) : apart(e);
    has_gained_ = has_gained_ || e.as<Reduce>() == nullptr;
    return is_integer(type) ? low_bits(e, type, bytes) : within(e, bytes);
  }

  /// `e` in its own width, with its reads and its reductions widened to that.
  Expr apart(const Expr& e) {
    if (e.as<Load>() != nullptr) return converted(e.dtype(), read(e));
    if (e.as<Reduce>() != nullptr && e.dtype() != DType::index)
      return converted(e.dtype(), reduction(e));
    if (const Expr* inner = operand_of_cast(e); inner != nullptr && inner->as<Reduce>() != nullptr)
      return converted(e.dtype(), reduction(*inner));
    return map_children(e, [&](const Expr& child) { return apart(child); });
  }

 private:
  Interval range(const Expr& e) const { return ranges_.of(scopes_.back(), e); }

  /// What `work` gives with the indices of the reduction in scope.
  auto inside(const Reduce& node, const auto& work) {
    scopes_.push_back(scopes_.back().with(node.ranges));
    auto result = work();
    scopes_.pop_back();
    return result;
  }

  /// Of a cast, or of a `Fit` that cannot fail.
  const Expr* operand_of_cast(const Expr& e) const {
    if (const auto* node = e.as<Fit>())
      return is_within(range(node->value), values_of(e.dtype())) ? &node->value : nullptr;
    return e.as<Cast>() != nullptr && e.dtype() != DType::index ? &e.as<Cast>()->value : nullptr;
  }

  /// Whether it is a comparison or a cast, of integers of data.
  static bool leaves_integers(const Expr& e) {
    return !is_integer(e.dtype()) && (e.as<Binary>() != nullptr || e.as<Cast>() != nullptr) &&
           any_child(e, &is_integer_of_data);
  }

  /// What the type of an operation must hold, if it needs its operands whole.
  Interval whole_values(const Expr& e) const {
    Interval values = is_integer(e.dtype()) ? range(e) : Interval::point(0);
    each_child(e, [&](const Expr& child) { values = hull(values, range(child)); });
    return values;
  }

  Buffer stored(const Buffer& tensor) const {
    const auto found = tensors_.find(tensor);
    return found != tensors_.end() ? found->second : tensor;
  }

  /// Of the widest value of a stage, as it is written.
  static int written_bytes(const Expr& e) {
    if (is_of_indices(e)) return 1;
    int bytes = size_of(e.dtype());
    if (e.as<Load>() == nullptr && e.as<Reduce>() == nullptr)
      each_child(e, [&](const Expr& child) { bytes = std::max(bytes, written_bytes(child)); });
    return bytes;
  }

  /// The least width in which its operations give the right low bits.
  int bytes_for(const Expr& e) const {
    if (as_int(e) || is_of_indices(e)) return 1;
    const int own = size_of(e.dtype());
    if (const auto* node = e.as<Load>()) return size_of(stored(node->buffer)->dtype);
    if (e.as<Reduce>() != nullptr) return std::min(own, bytes_holding(range(e)));
    int bytes = 1;
    if (leaves_integers(e)) {
      bytes = bytes_holding(whole_values(e));
    } else if (const Binary* shift = as_binary(e, BinaryOp::shl)) {
      // A count that the narrow type does not hold could come to be a small one.
      bytes = as_int(shift->b) ? bytes_holding(range(shift->b)) : own;
    } else if (as_binary(e, BinaryOp::shr) != nullptr && !as_int(e.as<Binary>()->b)) {
      bytes = std::max(bytes_holding(whole_values(e)), std::min(own, 4));
    } else if (e.as<Fit>() != nullptr || e.as<Cast>() != nullptr) {
      const Expr* inner = operand_of_cast(e);
      if (inner == nullptr) return kWidestBytes;
      bytes = is_float(inner->dtype()) ? own : 1;
    } else if (is_integer(e.dtype()) && !keeps_low_bits(e)) {
      const auto* node = e.as<Unary>();
      bytes = node != nullptr && node->op != UnaryOp::abs
                  ? own
                  : std::min(own, bytes_holding(whole_values(e)));
    }
    if (is_float(e.dtype())) bytes = std::max(bytes, own);
    if (multiplies(e)) bytes = std::max(bytes, std::min(own, 2));
    each_child(e, [&](const Expr& child) { bytes = std::max(bytes, bytes_for(child)); });
    return bytes;
  }

  /// The operation at the root of `e`, with its integer operands in `type`.
  Expr with_operands_in(const Expr& e, DType type, int bytes) {
    const auto in_type = [&](const Expr& operand) { return low_bits(operand, type, bytes); };
    if (const auto* node = e.as<Binary>())
      return binary(node->op, in_type(node->a), in_type(node->b));
    if (const auto* node = e.as<Unary>()) return unary(node->op, in_type(node->a));
    if (const auto* node = e.as<Cast>()) return converted(e.dtype(), in_type(node->value));
    const Select& choice = *e.as<Select>();
    return select(within(choice.condition, bytes), in_type(choice.if_true),
                  in_type(choice.if_false));
  }

  /// An integer as `type`, which has no more than `bytes`.
  Expr low_bits(const Expr& e, DType type, int bytes) {
    if (as_int(e) || is_of_indices(e)) return converted(type, e);
    if (e.as<Load>() != nullptr) return converted(type, read(e));
    if (e.as<Reduce>() != nullptr) return converted(type, reduction(e));
    const Expr* inner = operand_of_cast(e);
    if (inner != nullptr && is_integer(inner->dtype()) && size_of(e.dtype()) >= size_of(type))
      return low_bits(*inner, type, bytes);
    if (size_of(e.dtype()) <= bytes) return converted(type, within(e, bytes));
    if (inner != nullptr) return converted(type, within(*inner, bytes));
    const bool wraps = keeps_low_bits(e) || as_binary(e, BinaryOp::shl) != nullptr;
    const DType own = !wraps                  ? type_holding(whole_values(e), bytes)
                      : size_of(type) < bytes ? type_holding(Interval::point(0), bytes)
                                              : type;
    return converted(type, with_operands_in(e, own, bytes));
  }

  /// A value of no more than `bytes`, in its own type.
  Expr within(const Expr& e, int bytes) {
    if (is_of_indices(e)) return e;
    if (e.as<Load>() != nullptr || e.as<Reduce>() != nullptr) return apart(e);
    const auto is_wide = [&](const Expr& x) {
      return size_of(x.dtype()) > bytes && !is_of_indices(x);
    };
    if (!any_child(e, is_wide))
      return map_children(e, [&](const Expr& child) { return within(child, bytes); });
    if (is_integer(e.dtype())) return low_bits(*operand_of_cast(e), e.dtype(), bytes);
    return with_operands_in(e, type_holding(whole_values(e), bytes), bytes);
  }

  /// In the type that its tensor now has.
  Expr read(const Expr& e) {
    const Expr own = map_children(e, [&](const Expr& index) { return apart(index); });
    const Load& node = *own.as<Load>();
    return tensors_.contains(node.buffer) ? load(stored(node.buffer), node.indices) : own;
  }

  /// In a type that holds its result.
  Expr reduction(const Expr& e) {
    const Expr& term = e.as<Reduce>()->term;
    Reduce node = *e.as<Reduce>();
    for (IndexRange& own : node.ranges) {
      if (own.start.defined()) own.start = apart(own.start);
      own.end = apart(own.end);
    }
    if (node.place.defined()) node.place = apart(node.place);
    const auto [least, each] =
        inside(node, [&] { return std::pair(bytes_for(term), range(term)); });
    DType type = type_holding(gives_position(node) ? each : range(e), least);
    if (std::optional<Expr> blocked = in_blocks(node, each, type, least)) return *blocked;
    if (!is_integer(term.dtype()) || size_of(type) >= size_of(term.dtype())) {
      type = term.dtype();
      const Binary* product = as_binary(term, BinaryOp::mul);
      has_wide_product_ |= node.reducer == Reducer::sum && is_integer(type) && product != nullptr &&
                           has_node<Load>(product->a) && has_node<Load>(product->b);
    }
    node.term =
        inside(node, [&] { return type == DType::index ? apart(term) : stage(term, type); });
    has_gained_ = has_gained_ || type != term.dtype();
    return reduce(std::move(node));
  }

  /// A sum whose terms are narrower than `total`, from sums of as many as their type holds.
  std::optional<Expr> in_blocks(const Reduce& sum, Interval each, DType total, int bytes) {
    const IndexRange& terms = sum.ranges[0];
    const Program& program = scopes_.back().program();
    if (sum.reducer != Reducer::sum || sum.ranges.size() != 1 || !is_fixed(program, terms) ||
        !is_integer(sum.term.dtype()) || looks_up(sum.term) || is_scan_)
      return std::nullopt;
    if (size_of(total) > size_of(sum.term.dtype())) total = sum.term.dtype();
    const DType type = type_holding(each * Interval{0, 2 * kBlockTerms}, bytes);
    if (size_of(type) >= size_of(total)) return std::nullopt;
    const auto fits = [&](int64_t count) {
      return bytes_holding(each * Interval{0, count}) <= size_of(type);
    };
    const int64_t count = typical_extent(program, terms.end);
    int64_t length = 2 * kBlockTerms;
    while (length < std::min<int64_t>(count, 1024) && fits(length + kBlockTerms))
      length += kBlockTerms;
    if (count <= length) return std::nullopt;

    const DType own_type = type_holding(each * Interval{0, length}, size_of(type));
    const Expr term = inside(sum, [&] { return stage(sum.term, own_type); });
    const auto part = [&](const Expr& first, const Expr& end) {
      const IndexRange own = {new_var(terms.var->name), {}, end};
      return converted(
          total, reduced_over(Reducer::sum, {own}, at_indices(term, {terms}, {first + own.var})));
    };
    // A negative extent has no terms, but would have a remainder.
    const Expr written = max(terms.end, 0);
    const Expr end = scopes_.back().value_of(written).value_or(written);
    const IndexRange blocks = {new_var("block"), {}, floor_div(end, length)};
    const Expr whole = reduced_over(Reducer::sum, {blocks}, part(blocks.var * length, length));
    const Expr rest = floor_mod(end, length);
    has_gained_ = true;
    return is_const(rest, 0) ? whole : whole + part(blocks.end * length, rest);
  }

  const IntegerRanges& ranges_;
  const std::map<Buffer, Buffer>& tensors_;
  std::vector<Scope> scopes_;  // That of the op, then one for each reduction that it is inside.
  bool is_scan_;
  bool has_gained_ = false;
  bool has_wide_product_ = false;
};

bool has_integers_of_data(const Expr& e) {
  return is_integer_of_data(e) || any_child(e, &has_integers_of_data);
}

}  // namespace

std::optional<Program> narrow_integers(const Program& program, int64_t) {
  const auto work_of = [&](const Op& op) { return typical_points(program, all_ranges_of(op)); };
  double least = kLeastNarrowedPoints;
  for (const Op& op : program.ops()) least = std::max(least, kLeastNarrowedShare * work_of(op));
  const auto has_integer_work = [&](const Op& op) {
    return op.as<Define>() != nullptr && has_integers_of_data(op.as<Define>()->value) &&
           work_of(op) >= least;
  };
  if (!any_of(program.ops(), has_integer_work)) return std::nullopt;
  const IntegerRanges ranges(program);
  const std::map<Buffer, Uses> uses = uses_of(program);
  std::map<Buffer, Buffer> tensors;
  for (const Op& op : program.ops()) {
    const Buffer& tensor = op.tensor;
    const DType type = type_holding(ranges.of(tensor));
    if (op.as<Define>() != nullptr && is_integer(tensor->dtype) && !uses.at(tensor).is_pinned &&
        size_of(type) < size_of(tensor->dtype))
      tensors[tensor] = {tensor->name, type, tensor->shape};
  }

  bool has_gained = false;
  std::vector<Op> ops = program.ops();
  for (Op& op : ops) {
    if (op.as<Define>() == nullptr && op.as<Update>() == nullptr) continue;
    Narrower narrower(ranges, tensors, op);
    const bool counts = has_integer_work(op);
    if (auto* define = op.as<Define>()) {
      if (tensors.contains(op.tensor)) op.tensor = tensors.at(op.tensor);
      define->value = narrower.stage(define->value, arithmetic_type(op.tensor->dtype));
    } else {
      op = with_formulas(std::move(op), [&](const Expr& e) { return narrower.apart(e); });
    }
    if (narrower.has_wide_product()) return std::nullopt;
    has_gained = has_gained || (counts && narrower.has_gained());
  }
  return has_gained ? std::optional(with_ops(program, std::move(ops))) : std::nullopt;
}

}  // namespace tw::program
