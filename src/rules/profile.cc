#include "rules/profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/blocks.h"
#include "analysis/contraction.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kTypicalSize = 256;
constexpr int64_t kLongestSelector = 8;
constexpr int64_t kLongestPeriod = 8;

Expr with_typical_sizes(const Func& func, const Expr& e) {
  return substitute(e, mapped(func.sizes, [](const Size& size) {
                      const int64_t value = size.typical > 0 ? size.typical : kTypicalSize;
                      return std::pair(size.var, Expr(std::clamp(value, size.lo, size.hi)));
                    }));
}

double average_step(const Linear& index, const Var& axis) {
  double step = 0;
  for (const auto& [atom, factor] : index.terms) {
    if (!uses(atom, axis)) continue;
    const Binary* quotient = as_binary(atom, BinaryOp::floor_div);
    const int64_t divisor = quotient != nullptr ? as_int(quotient->b).value_or(1) : 1;
    step += std::abs(real(factor) / real(divisor));
  }
  return step;
}

/// The dimensions of a tensor from the outermost in memory, as far as a layout only permutes them.
std::vector<size_t> stored_order(const Func& func, const Buffer& buffer) {
  std::vector<size_t> logical(buffer->shape.size());
  std::iota(logical.begin(), logical.end(), 0);
  const Temp* temp = find_temp(func, buffer);
  if (temp == nullptr || temp->layout.to.size() != logical.size()) return logical;
  std::vector<size_t> order;
  for (const Expr& index : temp->layout.to) {
    const auto is_index = [&](const Var& var) { return var.same_as(index); };
    order.push_back(std::ranges::find_if(temp->layout.from, is_index) - temp->layout.from.begin());
  }
  return contains(order, logical.size()) ? logical : order;
}

Operand operand_of(const Func& func, const Block& block, const Buffer& buffer,
                   const std::vector<Expr>& indices, int lanes) {
  Operand operand{.buffer = buffer, .bytes = size_of(buffer->dtype)};
  for (size_t d = 0; d < indices.size(); ++d) {
    const Expr index = with_typical_sizes(func, indices[d]);
    const Linear form(index);
    Operand::Dimension dimension = {estimate(func, buffer->shape[d]), {}, -1};
    for (const Axis& axis : block.axes) {
      if (axis.var.same_as(index)) dimension.bare_axis = static_cast<int>(dimension.steps.size());
      dimension.steps.push_back(average_step(form, axis.var));
    }
    operand.dimensions.push_back(std::move(dimension));
  }
  Expr offset = 0;
  int64_t elements = 1;
  for (const size_t d : stored_order(func, buffer)) {
    // Strides only guide choices, so those of an absurdly large tensor may be cut short.
    const int64_t factor = std::min(operand.dimensions[d].extent, kMaxExtent / elements);
    elements *= factor;
    offset = offset * factor + with_typical_sizes(func, indices[d]);
  }
  const Linear flat(simplify(offset));
  for (const Axis& axis : block.axes) {
    const bool irregular = any_of(flat.terms, [&](const Linear::Term& term) {
      // A quotient by whole vectors, as picks the group of a filter, is the same in all lanes.
      const Binary* quotient = as_binary(term.atom, BinaryOp::floor_div);
      const bool is_uniform = quotient != nullptr && quotient->a.same_as(axis.var) &&
                              as_int(quotient->b).value_or(1) % lanes == 0;
      return !is_uniform && !term.atom.same_as(axis.var) && uses(term.atom, axis.var);
    });
    operand.strides.push_back(irregular ? Operand::kIrregular : flat.factor_of(axis.var));
  }
  return operand;
}

double cost_of(UnaryOp op) {
  switch (op) {
    case UnaryOp::to_bits:
    case UnaryOp::from_bits:
    case UnaryOp::stored: return 0;
    case UnaryOp::popcount: return 7;
    case UnaryOp::sqrt:
    case UnaryOp::rsqrt: return 10;
    case UnaryOp::exp: return 14;
    case UnaryOp::erfc: return 40;
    case UnaryOp::expm1:
    case UnaryOp::log:
    case UnaryOp::log1p:
    case UnaryOp::sin:
    case UnaryOp::cos:
    case UnaryOp::tanh:
    case UnaryOp::erf:
    case UnaryOp::sigmoid:
    case UnaryOp::gelu: return 28;
    default: return 1;
  }
}

double cost_of(BinaryOp op) {
  switch (op) {
    case BinaryOp::div: return 7;
    case BinaryOp::floor_div:
    case BinaryOp::floor_mod: return 30;
    case BinaryOp::atan2: return 40;
    case BinaryOp::min:
    case BinaryOp::max: return 2;
    default: return 1;
  }
}

bool is_product(const Expr& e) {
  return as_binary(e, BinaryOp::mul) != nullptr || as_binary(e, BinaryOp::pow) != nullptr;
}

/// Arithmetic on constants and indices is left out: it mostly leaves the inner loop.
double operations_in(const Expr& e) {
  if (e.dtype() == DType::index || e.as<Load>() != nullptr) return 0;
  if (!has_node<Load>(e) && (!is_float(e.dtype()) || variables_of(e).empty())) return 0;
  if (const auto* choice = e.as<Select>()) {
    return operations_in(choice->condition) +
           std::max(operations_in(choice->if_true), operations_in(choice->if_false));
  }
  double count = e.as<Cast>() != nullptr ? 1 : 0;
  if (const auto* node = e.as<Unary>()) count = cost_of(node->op);
  if (const auto* node = e.as<Binary>()) count = cost_of(node->op);
  each_child(e, [&](const Expr& child) { count += operations_in(child); });
  return count;
}

/// Gives each read the operations of the largest part of a term that is its own: one with no other
/// load, or whose others, such as a scale, move with no more axes and leave one to share it along.
void find_decoding(const Expr& part, std::vector<Expr>& loads, Profile& p) {
  std::vector<size_t> reads;
  visit_exprs(part, [&](const Expr& e) {
    if (e.as<Load>() != nullptr) add_once(reads, find_or_add(loads, e));
  });
  for (const size_t read : reads) {
    Operand& owner = p.reads[read];
    bool covers = true;
    bool is_shared = reads.size() == 1;
    for (size_t axis = 0; axis < p.extents.size(); ++axis) {
      if (owner.uses(axis)) continue;
      covers = covers && !any_of(reads, [&](size_t other) { return p.reads[other].uses(axis); });
      is_shared = is_shared || (axis < p.rank && p.extents[axis] > 1);
    }
    if (!covers || !is_shared) continue;
    owner.decoding = std::max(owner.decoding, operations_in(part));
    return;
  }
  if (part.as<Load>() == nullptr)
    each_child(part, [&](const Expr& child) { find_decoding(child, loads, p); });
}

}  // namespace

double cost_of_root(const Expr& e) {
  if (const auto* node = e.as<Unary>()) return cost_of(node->op);
  const auto* node = e.as<Binary>();
  return node != nullptr ? cost_of(node->op) : 1;
}

double volume(std::span<const int64_t> extents) {
  double total = 1;
  for (const int64_t extent : extents) total *= real(extent);
  return total;
}

int Operand::dimension_of(size_t axis) const {
  int found = -1;
  for (size_t d = 0; d < dimensions.size(); ++d) {
    if (dimensions[d].steps[axis] == 0) continue;
    if (found >= 0 || dimensions[d].bare_axis != static_cast<int>(axis)) return -1;
    found = static_cast<int>(d);
  }
  return found;
}

double Operand::Dimension::width(const PerAxis& tile) const {
  double span = 1;
  for (size_t axis = 0; axis < tile.size(); ++axis) span += steps[axis] * real(tile[axis] - 1);
  return std::min(span, real(extent));
}

double Operand::footprint(const PerAxis& tile) const {
  double total = bytes;
  for (const Dimension& dimension : dimensions) {
    const double width = dimension.width(tile);
    // Elements that are passed over still come along in the last dimension's cache lines.
    double points = &dimension == &dimensions.back() || dimension.bare_axis >= 0 ? width : 1;
    for (size_t axis = 0; axis < tile.size() && points < width; ++axis) {
      if (dimension.steps[axis] != 0) points *= real(tile[axis]);
    }
    total *= std::min(width, points);
  }
  return total;
}

double Profile::points() const { return volume(extents); }

double Profile::points(const std::vector<size_t>& axes) const {
  return volume(mapped(axes, [&](size_t axis) { return extents[axis]; }));
}

std::vector<size_t> Profile::long_axes(std::vector<size_t> axes) const {
  return filtered(std::move(axes), [&](size_t axis) { return extents[axis] > 1; });
}

double Profile::elements() const { return volume(std::span(extents).first(rank)); }

void Profile::swap_axes(size_t a, size_t b) {
  std::swap(extents[a], extents[b]);
  std::swap(shortest[a], shortest[b]);
  const auto swap_in = [&](Operand& operand) {
    std::swap(operand.strides[a], operand.strides[b]);
    for (Operand::Dimension& dimension : operand.dimensions) {
      std::swap(dimension.steps[a], dimension.steps[b]);
      const auto bare = static_cast<size_t>(dimension.bare_axis);
      if (bare == a || bare == b) dimension.bare_axis = static_cast<int>(a + b - bare);
    }
  };
  swap_in(write);
  std::ranges::for_each(reads, swap_in);
}

double Profile::combining() const {
  double own = operations;
  for (const Operand& read : reads) own -= read.decoding;
  return own;
}

bool Profile::is_reduced(const Operand& read) const {
  return any_of(std::span(read.strides).subspan(rank), [](int64_t stride) { return stride != 0; });
}

bool Profile::is_contraction() const {
  const auto moves = [&](size_t read, size_t axis) {
    return reads[read].uses(axis) && (axis >= rank || extents[axis] > 1);
  };
  return reuse_among(reads.size(), rank, extents.size(), moves) == Reuse::mutual;
}

int64_t period_of(const Expr& e, const Var& var) {
  int64_t period = 1;
  visit<Binary>(e, [&](const Binary& node) {
    const int64_t divisor = as_int(node.b).value_or(0);
    if ((node.op == BinaryOp::floor_div || node.op == BinaryOp::floor_mod) && divisor > 0 &&
        divisor <= kLongestPeriod && uses(node.a, var) &&
        std::lcm(period, divisor) <= kLongestPeriod) {
      period = std::lcm(period, divisor);
    }
  });
  return period;
}

int64_t estimate(const Func& func, const Expr& extent) {
  const auto value =
      as_int(extent) ? as_int(extent) : as_int(simplify(with_typical_sizes(func, extent)));
  return std::max<int64_t>(value.value_or(kTypicalSize), 1);
}

int64_t shortest(const Func& func, const Expr& extent) {
  const int64_t typical = estimate(func, extent);
  if (as_int(extent)) return typical;
  const auto least =
      mapped(func.sizes, [](const Size& size) { return std::pair(size.var, Expr(size.lo)); });
  return std::clamp<int64_t>(as_int(simplify(substitute(extent, least))).value_or(1), 1, typical);
}

Profile profile_of(const Func& func, const Block& block, const Target& target) {
  const Store& store = store_of(block);
  const int lanes = target.lanes(store.buffer->dtype);
  Profile profile{
      .extents = mapped(block.axes, [&](const Axis& axis) { return estimate(func, axis.extent); }),
      .shortest = mapped(block.axes, [&](const Axis& axis) { return shortest(func, axis.extent); }),
      .rank = store.indices.size(),
      .write = operand_of(func, block, store.buffer, store.indices, lanes),
      .operations = operations_in(store.value),
      .lanes = lanes};
  // A term under a condition on indices is taken or passed over whole.
  const auto* guarded = store.value.as<Select>();
  const Expr& term =
      guarded != nullptr && !has_node<Load>(guarded->condition) ? guarded->if_true : store.value;
  if (reduces(block) && !is_sort(store.reducer) &&
      (store.reducer != Reducer::sum || !is_product(term))) {
    profile.operations += cost_of(operator_of(store.reducer));
  }
  std::vector<Expr> seen;
  visit_exprs(store.value, [&](const Expr& e) {
    if (e.dtype() != DType::index) profile.lanes = std::min(profile.lanes, target.lanes(e.dtype()));
    const auto* read = e.as<Load>();
    if (read == nullptr || contains_equal(seen, e)) return;
    seen.push_back(e);
    profile.reads.push_back(operand_of(func, block, read->buffer, read->indices, lanes));
  });
  if (reduces(block) && seen.size() > 1 && term.as<Load>() == nullptr)
    each_child(term, [&](const Expr& part) { find_decoding(part, seen, profile); });
  visit<Select>(store.value, [&](const Select& choice) {
    const Binary* test = as_binary(choice.condition, BinaryOp::eq);
    for (size_t axis = 0; test != nullptr && axis < profile.rank; ++axis) {
      if (block.axes[axis].var.same_as(test->a) && as_int(test->b) &&
          as_int(block.axes[axis].extent).value_or(kMaxExtent) <= kLongestSelector) {
        add_once(profile.selectors, axis);
      }
    }
  });
  return profile;
}

}  // namespace tw
