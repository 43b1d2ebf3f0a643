#include "rules/profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/contraction.h"
#include "analysis/edges.h"
#include "analysis/find.h"
#include "analysis/region.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kLongestSelector = 8;

Expr with_typical_sizes(const Func& func, const Expr& e) {
  return substitute(e, mapped(func.sizes, [](const Size& size) {
                      return std::pair(size.var, Expr(typical_value(size)));
                    }));
}

double average_step(const Linear& index, const Var& axis);

/// How many new values one step of the axis gives a subscript that is read from tensors.
double data_step(const Expr& e, const Var& axis) {
  double step = e.same_as(axis) ? 1 : 0;
  const bool is_read = e.as<Load>() != nullptr;
  each_child(e, [&](const Expr& child) {
    step = std::max(step, is_read ? average_step(Linear(child), axis) : data_step(child, axis));
  });
  return std::min(step, 1.0);
}

double average_step(const Linear& index, const Var& axis) {
  double step = 0;
  for (const auto& [atom, factor] : index.terms) {
    if (!uses(atom, axis)) continue;
    const Binary* quotient = as_binary(atom, BinaryOp::floor_div);
    const int64_t divisor = quotient != nullptr ? as_int(quotient->b).value_or(1) : 1;
    step += has_node<Load>(atom) ? data_step(atom, axis) : std::abs(real(factor) / real(divisor));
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

/// Describes the accesses of one stage.
class OperandMaker {
 public:
  OperandMaker(const Func& func, const Block& block, int lanes)
      : func_(func), block_(block), lanes_(lanes) {}

  Operand operator()(const Buffer& buffer, const std::vector<Expr>& indices) {
    Operand operand{.buffer = buffer, .bytes = size_of(buffer->dtype)};
    std::vector<Expr> inside;
    for (size_t d = 0; d < indices.size(); ++d) {
      const Expr& index = indices[d];
      const Expr interior = may_be_folded(index) ? edges().interior_of(index).value : index;
      operand.is_folded |= !interior.same_as(index);
      inside.push_back(with_typical_sizes(func_, interior));
      operand.dimensions.push_back(dimension_of(index, inside.back(), buffer->shape[d]));
    }
    const Linear flat = offset_of(operand, inside);
    for (const Axis& axis : block_.axes) {
      int64_t stride = stride_of(flat, axis.var);
      if (stride == Operand::kIrregular) {
        // Lowering tests each vector for whether it lies between two folds.
        const Expr line = straightened(flat.to_expr(), axis.var, lanes_).value;
        stride = stride_of(Linear(line), axis.var);
        operand.is_folded |= stride != Operand::kIrregular;
      }
      operand.strides.push_back(stride);
    }
    return operand;
  }

 private:
  Edges& edges() { return edges_ ? *edges_ : edges_.emplace(func_, block_); }

  Operand::Dimension dimension_of(const Expr& index, const Expr& interior, const Expr& extent) {
    Operand::Dimension dimension = {estimate(func_, extent), {}, -1, has_node<Load>(index)};
    dimension.is_checked = has_node<CheckedIndex>(index);
    const Linear form(interior);
    for (const Axis& axis : block_.axes) {
      if (axis.var.same_as(index)) dimension.bare_axis = static_cast<int>(dimension.steps.size());
      dimension.steps.push_back(average_step(form, axis.var));
    }
    if (may_be_folded(index) || dimension.is_gathered)
      dimension.margin = margin_of(index, dimension);
    for (const Linear::Term& term : form.terms) {
      const Binary* quotient = as_binary(term.atom, BinaryOp::floor_div);
      for (size_t axis = 0; quotient != nullptr && axis < block_.axes.size(); ++axis) {
        const Var& var = block_.axes[axis].var;
        if (!quotient->a.same_as(var) || form.factor_of(var) != 0 || term.factor <= 1) continue;
        dimension.grouped_axis = axis;
        dimension.group = std::max<int64_t>(as_int(quotient->b).value_or(1), 1);
      }
    }
    return dimension;
  }

  /// Asks the analysis that `compute_at` uses for the range at a tile of one result, anywhere.
  double margin_of(const Expr& index, const Operand::Dimension& dimension) {
    std::vector<Iterator> tile;
    PerAxis extents;
    Facts facts;
    for (const Axis& axis : block_.axes) {
      const int64_t extent = estimate(func_, axis.extent);
      const bool is_term = axis.kind == AxisKind::reduction;
      is_term ? tile.push_back({axis.var, extent}) : facts.bind(axis.var, extent);
      extents.push_back(is_term ? extent : 1);
    }
    const Expr near = with_typical_sizes(func_, edges().nearby(index, tile));
    // A tile of several results may cross a fold that no single one does.
    const bool follows = !holds_data(near) && !may_be_folded(near);
    const auto range = follows ? range_of(near, tile, facts) : std::nullopt;
    if (!range) return real(dimension.extent);
    return std::max(real(estimate(func_, range->extent)) - dimension.width(extents), 0.0);
  }

  Linear offset_of(const Operand& operand, const std::vector<Expr>& indices) const {
    Expr offset = 0;
    if (const std::vector<Expr> strides = own_strides(func_, operand.buffer); !strides.empty()) {
      for (size_t d = 0; d < strides.size(); ++d)
        offset = offset + indices[d] * with_typical_sizes(func_, strides[d]);
      return Linear(simplify(offset));
    }
    int64_t elements = 1;
    for (const size_t d : stored_order(func_, operand.buffer)) {
      // Strides only guide choices, so those of an absurdly large tensor may be cut short.
      const int64_t factor = std::min(operand.dimensions[d].extent, kMaxExtent / elements);
      elements *= factor;
      offset = offset * factor + indices[d];
    }
    return Linear(simplify(offset));
  }

  int64_t stride_of(const Linear& offset, const Var& axis) const {
    const bool irregular = any_of(offset.terms, [&](const Linear::Term& term) {
      // A quotient by whole vectors, as picks the group of a filter, is the same in all lanes.
      const Binary* quotient = as_binary(term.atom, BinaryOp::floor_div);
      const bool is_uniform = quotient != nullptr && quotient->a.same_as(axis) &&
                              as_int(quotient->b).value_or(1) % lanes_ == 0;
      return !is_uniform && !term.atom.same_as(axis) && uses(term.atom, axis);
    });
    return irregular ? Operand::kIrregular : offset.factor_of(axis);
  }

  const Func& func_;
  const Block& block_;
  int lanes_;
  std::optional<Edges> edges_;
};

/// One copy serves all the reads of its tensor, so its box holds those of all.
void widen_to_other_reads(const Func& func, const std::vector<Expr>& loads, Profile& p) {
  for (size_t read = 0; read < loads.size(); ++read) {
    const Load& own = *loads[read].as<Load>();
    const size_t first = std::ranges::find(p.reads, own.buffer, &Operand::buffer) - p.reads.begin();
    for (size_t d = 0; first != read && d < own.indices.size(); ++d) {
      Operand::Dimension& ours = p.reads[read].dimensions[d];
      Operand::Dimension& theirs = p.reads[first].dimensions[d];
      const Linear gap(
          with_typical_sizes(func, own.indices[d] - loads[first].as<Load>()->indices[d]));
      const double apart =
          ours.steps == theirs.steps ? std::abs(real(gap.constant)) : real(ours.extent);
      ours.margin = theirs.margin = std::max({ours.margin, theirs.margin, apart});
    }
  }
}

/// The lanes of the widest type in `e`. Subscripts and integers that are only compared may take two
/// registers, since few instructions work on them.
int lanes_of(const Expr& e, const Target& target, bool is_side = false) {
  int lanes = e.dtype() == DType::index ? target.vector_bytes : target.lanes(e.dtype());
  if (is_side && !is_float(e.dtype())) lanes = std::max(lanes, target.lanes(DType::i32));
  const auto* test = e.as<Binary>();
  const bool is_address = e.dtype() == DType::index;
  const bool checks_range = test != nullptr && is_comparison(test->op) &&
                            (!has_node<Load>(test->a) || !has_node<Load>(test->b));
  each_child(e, [&](const Expr& child) {
    lanes = std::min(lanes, lanes_of(child, target, is_side || is_address || checks_range));
  });
  return lanes;
}

std::vector<size_t> components_of(const Block& block, const Profile& p) {
  std::vector<size_t> axes;
  size_t before = p.rank;
  for (; before > 0; --before) {
    const auto extent = as_int(block.axes[before - 1].extent);
    if (!extent || !is_component_count(*extent, p.lanes)) break;
    axes.insert(axes.begin(), before - 1);
  }
  const bool suit = before > 0 && p.extents[before - 1] >= p.lanes && p.points(axes) > 1 &&
                    p.points(axes) <= kMostComponents;
  return suit ? axes : std::vector<size_t>();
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

/// A small whole power is a few products, and any other goes by way of a logarithm.
bool is_general_power(const Binary& node) {
  const auto* lanes = node.b.as<Broadcast>();
  const auto* exponent = (lanes != nullptr ? lanes->value : node.b).as<FloatImm>();
  return node.op == BinaryOp::pow && is_float(node.a.dtype()) &&
         (exponent == nullptr ||
          (exponent->value != 0.5 && exponent->value != std::floor(exponent->value)));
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

double cost_of(const Binary& node) { return is_general_power(node) ? 80 : cost_of(node.op); }

bool is_product(const Expr& e) {
  return as_binary(e, BinaryOp::mul) != nullptr || as_binary(e, BinaryOp::pow) != nullptr;
}

/// Arithmetic on constants and indices is left out: it mostly leaves the inner loop. So is what has
/// been `seen` already, and what does not use `axis`, if there is one.
double operations_in(const Expr& e, const Var& axis, std::set<Expr, ExprOrder>& seen) {
  if (e.dtype() == DType::index || e.as<Load>() != nullptr) return 0;
  if (!has_node<Load>(e) && (!is_float(e.dtype()) || variables_of(e).empty())) return 0;
  if ((axis.defined() && !uses(e, axis)) || !seen.insert(e).second) return 0;
  const auto count_in = [&](const Expr& part) { return operations_in(part, axis, seen); };
  if (const auto* choice = e.as<Select>()) {
    const double test = count_in(choice->condition);
    const double if_true = count_in(choice->if_true);
    return test + std::max(if_true, count_in(choice->if_false));
  }
  double count = e.as<Cast>() != nullptr || e.as<MulAdd>() != nullptr ? 1 : 0;
  if (const auto* node = e.as<Unary>()) count = cost_of(node->op);
  if (const auto* node = e.as<Binary>()) count = cost_of(*node);
  each_child(e, [&](const Expr& child) { count += count_in(child); });
  return count;
}

double operations_in(const Expr& e, const Var& axis = {}) {
  std::set<Expr, ExprOrder> seen;
  return operations_in(e, axis, seen);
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
  return node != nullptr ? cost_of(*node) : 1;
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
    if (dimension.is_gathered) {
      double picked = 1;
      for (size_t axis = 0; axis < tile.size(); ++axis)
        picked *= 1 + dimension.steps[axis] * real(tile[axis] - 1);
      total *= std::min(picked, real(dimension.extent));
      continue;
    }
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

double Operand::region(const PerAxis& tile) const {
  double total = bytes;
  for (const Dimension& dimension : dimensions) {
    // Only a tile's step to another group moves the index.
    PerAxis moves = tile;
    if (dimension.group > 1 && tile[dimension.grouped_axis] % dimension.group == 0)
      moves[dimension.grouped_axis] -= dimension.group - 1;
    total *= std::min(dimension.width(moves) + dimension.margin, real(dimension.extent));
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

double Profile::instructions() const { return operations + real(std::ssize(reads)) + 1; }

void Profile::swap_axes(size_t a, size_t b) {
  std::swap(extents[a], extents[b]);
  std::swap(shortest[a], shortest[b]);
  std::swap(invariant[a], invariant[b]);
  const auto swap_in = [&](Operand& operand) {
    std::swap(operand.strides[a], operand.strides[b]);
    for (Operand::Dimension& dimension : operand.dimensions) {
      std::swap(dimension.steps[a], dimension.steps[b]);
      if (dimension.grouped_axis == a || dimension.grouped_axis == b)
        dimension.grouped_axis = a + b - dimension.grouped_axis;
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
  return std::max<int64_t>(value.value_or(kUsualExtent), 1);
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
  OperandMaker operand_of(func, block, lanes);
  Profile profile{
      .extents = mapped(block.axes, [&](const Axis& axis) { return estimate(func, axis.extent); }),
      .shortest = mapped(block.axes, [&](const Axis& axis) { return shortest(func, axis.extent); }),
      .rank = store.indices.size(),
      .write = operand_of(store.buffer, store.indices),
      .operations = operations_in(store.value),
      .lanes = std::min(lanes, lanes_of(store.value, target))};
  profile.components = components_of(block, profile);
  profile.invariant.resize(block.axes.size());
  for (size_t axis = 0; axis < profile.rank; ++axis) {
    if (as_int(block.axes[axis].extent).value_or(kMaxExtent) <= kLongestComponents)
      profile.invariant[axis] =
          std::max(profile.operations - operations_in(store.value, block.axes[axis].var), 0.0);
  }
  // A term under a condition on indices is taken or passed over whole.
  const auto* guarded = store.value.as<Select>();
  const Expr& term = guarded == nullptr || has_node<Load>(guarded->condition) ? store.value
                     : has_node<Load>(guarded->if_true)                       ? guarded->if_true
                                                                              : guarded->if_false;
  if (reduces(block) && !is_sort(store.reducer) &&
      (store.reducer != Reducer::sum || !is_product(term))) {
    profile.operations += cost_of(operator_of(store.reducer));
  }
  std::vector<Expr> seen;
  visit_exprs(store.value, [&](const Expr& e) {
    const auto* read = e.as<Load>();
    if (read == nullptr || contains_equal(seen, e)) return;
    seen.push_back(e);
    profile.reads.push_back(operand_of(read->buffer, read->indices));
  });
  widen_to_other_reads(func, seen, profile);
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
