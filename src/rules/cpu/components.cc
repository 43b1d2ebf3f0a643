#include "rules/cpu/components.h"

#include <algorithm>
#include <bit>
#include <string>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "rules/rewrite_tensorize.h"
#include "rules/stage.h"
#include "rules/stage_graph.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

// Up to this stride, a vector is loaded or stored by whole vectors and shuffles.
constexpr int64_t kShuffledStride = 4;
// A row of this many vectors is long beside its two ends.
constexpr int64_t kLongRow = 4;
// A contraction of up to this many terms may be written out, and any other reduction of more.
constexpr int64_t kFewTerms = 9;
constexpr int64_t kMostWrittenTerms = 32;
// A copy in planes pays once each element is read this often.
constexpr double kUsesOfPlanes = 8;

/// The instructions for one vector of an operand whose lanes are `stride` apart.
double access_cost(int64_t stride, int64_t lanes) {
  if (stride == 0) return 0.5;
  if (stride == 1) return 1;
  return std::abs(stride) <= kShuffledStride ? real(std::abs(stride)) + 1 : 2 * real(lanes);
}

/// Whether the components and the axis before them lie in an operand's memory as one axis.
bool lies_joined(const Profile& p, const Operand& operand) {
  int64_t stride = 1;
  for (size_t axis = p.rank; axis-- >= p.components.front(); stride *= p.extents[axis]) {
    if (p.extents[axis] > 1 && operand.strides[axis] != stride) return false;
  }
  return true;
}

/// Whether a reduction treats all components alike, so that it need not tell them apart.
bool can_join(const Profile& p) {
  return !p.components.empty() && p.selectors.empty() && lies_joined(p, p.write) &&
         all_of(p.reads, [&](const Operand& read) {
           const auto moves = [&](size_t axis) { return read.uses(axis); };
           return lies_joined(p, read) ||
                  !any_of(axes_between(p.components.front() - 1, p.rank), moves);
         });
}

class LanePrices {
 public:
  explicit LanePrices(const Profile& p)
      : p_(p), along_(p.components.front() - 1), count_(p.points(p.components)) {}

  double across() const {
    const size_t last = p_.long_axes(axes_between(0, p_.rank)).back();
    const int64_t length = p_.extents[last];
    const int64_t lanes = std::min<int64_t>(length, p_.lanes);
    // A part of a vector is moved in pieces.
    const double pieces = std::has_single_bit(static_cast<uint64_t>(lanes)) ? 1 : 2.5;
    double cost = p_.operations + pieces * access_cost(p_.write.strides[last], lanes);
    for (const Operand& read : p_.reads) {
      const int64_t stride = read.strides[last];
      const bool in_squares =
          !p_.reduces() && read.strides[along_] == 1 && lanes >= kShuffledStride;
      cost += stride == 1 ? pieces
                          : std::min(access_cost(stride, lanes), in_squares ? 3 : 2 * real(lanes));
    }
    return cost * p_.points() / real(length) * real(ceil_div(length, lanes));
  }

  double apart() const {
    double cost = p_.operations + 1;
    for (const size_t axis : p_.components) {
      const double shared = p_.invariant[axis] / (p_.operations + 1);
      cost *= shared + (1 - shared) * real(p_.extents[axis]);
    }
    cost += count_ * access_cost(p_.write.strides[along_], p_.lanes);
    for (const Operand& read : p_.reads) {
      const auto own = filtered(p_.components, [&](size_t axis) { return read.uses(axis); });
      cost += p_.points(own) * access_cost(read.strides[along_], p_.lanes);
    }
    return cost * steps();
  }

  double joined() const {
    double cost = p_.operations + 1;
    for (const Operand& read : p_.reads) {
      const auto is_near = [&](size_t axis) {
        return real(std::abs(read.strides[axis])) <= count_;
      };
      if (lies_joined(p_, read) || (!read.uses(along_) && all_of(p_.components, is_near))) {
        cost += 1;
      } else {
        cost += is_near(along_) && all_of(p_.components, is_near) ? 3 : 2 * p_.lanes;
      }
    }
    return cost * count_ * steps();
  }

 private:
  double steps() const {
    const int64_t length = p_.extents[along_];
    return p_.points() / count_ / real(length) * real(ceil_div(length, p_.lanes));
  }

  const Profile& p_;
  size_t along_;
  double count_;
};

/// The number of terms, or more than can be written out if it is not fixed.
int64_t fixed_terms(const Block& block) {
  int64_t terms = 1;
  for (const Axis& axis : axes_of(block, AxisKind::reduction)) {
    const int64_t count = as_int(axis.extent).value_or(0);
    if (count < 1 || count > kMostWrittenTerms / terms) return kMaxExtent;
    terms *= count;
  }
  return terms;
}

/// Whether it is a filter along rows that are long beside their ends, and are read as they lie.
bool filters_long_rows(const Profile& p) {
  const size_t last = p.rank - 1;
  // The tiles of a reduction do better on short rows, unless all of them would cross a fold.
  const bool is_folded = any_of(p.reads, [](const Operand& read) { return read.is_folded; });
  const int64_t vectors = is_folded ? kLongRow : 4 * kLongRow;
  return p.extents[last] >= vectors * p.lanes && all_of(p.reads, [&](const Operand& read) {
           const bool is_window =
               read.elements() <= 2 * p.elements() && p.elements() <= 2 * read.elements();
           return !read.uses(last) || (read.strides[last] == 1 && !read.is_gathered() && is_window);
         });
}

/// An elementwise stage keeps its weights in registers for a whole row, can be inlined, and has
/// lanes for components and phases. But it has no tiles, and packs nothing.
bool expansion_pays(const Target& target, const StageGraph::Node& node, int64_t terms) {
  const Profile& p = node.profile;
  const size_t last = p.rank - 1;
  if (!p.components.empty()) {
    const auto form =
        static_cast<LaneForm>(std::ranges::min(lane_forms(p), {}, &Option::cost).value);
    const bool fills_lanes = p.is_contraction() && p.extents[last] > kShuffledStride;
    return terms <= kShuffledStride || (form != LaneForm::across && !fills_lanes);
  }
  if (!p.is_contraction()) {
    return terms <= kShuffledStride || filters_long_rows(p) ||
           period_of(store_of(*node.block).value, node.block->axes[last].var) > 1;
  }
  const bool stays_in_cache = all_of(p.reads, [&](const Operand& read) {
    return 2 * read.footprint(p.extents) <= real(target.l2_bytes);
  });
  const bool has_few_uses = any_of(p.reads, [&](const Operand& read) {
    return read.strides[last] == 1 && p.elements() <= kShuffledStride * read.elements();
  });
  return (terms <= kShuffledStride && stays_in_cache) ||
         (terms <= kFewTerms && has_few_uses && p.extents[last] >= kLongRow * p.lanes);
}

bool decide_expansion(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Block& block = *node.block;
  const Profile& p = node.profile;
  if (!reduces(block) || node.form != StageForm::regular || node.is_constant || p.rank == 0 ||
      tensorize_mark(block) || !limits_of(s.func(), block).empty()) {
    return false;
  }
  const int64_t terms = fixed_terms(block);
  // Whether there is a decision on constants must not depend on open sizes, since the variants of a
  // range have to agree on it.
  const bool reads_constants = any_of(
      p.reads, [&](const Operand& read) { return graph.knowledge.is_constant(read.buffer); });
  if (terms > (p.is_contraction() && p.components.empty() && !reads_constants ? kFewTerms
                                                                              : kMostWrittenTerms))
    return false;
  return s.decide_whether(block.name + ".expand", expansion_pays(s.target(), node, terms),
                          Affects::packing);
}

/// The order of dimensions that puts those from `first` on before the one that precedes them.
std::vector<size_t> planar_order(size_t rank, size_t first) {
  std::vector<size_t> order = axes_between(0, rank);
  std::rotate(order.begin() + static_cast<ptrdiff_t>(first) - 1,
              order.begin() + static_cast<ptrdiff_t>(first), order.end());
  return order;
}

bool has_layout(const Func& func, const Buffer& buffer) {
  const Temp* temp = find_temp(func, buffer);
  return temp != nullptr && !temp->layout.to.empty();
}

/// Whether its rule lays out its operands by itself.
bool packs_operands(const StageGraph::Node& node) {
  return node.form != StageForm::regular || node.profile.is_contraction() ||
         tensorize_mark(*node.block);
}

void store_own_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Buffer& buffer = target_of(*node.block);
  const auto keeps_together = [&](size_t reader) {
    return packs_operands(graph.nodes[reader]) ||
           any_of(graph.nodes[reader].profile.reads,
                  [&](const Operand& read) { return read.buffer == buffer && read.is_gathered(); });
  };
  if (node.profile.components.empty() || node.profile.reduces() || node.is_pinned ||
      node.is_constant || has_layout(s.func(), buffer) || any_of(node.readers, keeps_together)) {
    return;
  }
  // The layouts of its operands may have changed.
  const BlockRef block = s.block(node.block->name);
  Profile p = profile_of(s.func(), *s.get(block), s.target());
  const double together = std::ranges::min(lane_forms(p), {}, &Option::cost).cost;
  p.write.strides[p.components.front() - 1] = 1;
  const std::vector<Option> options = {{0, together}, {1, LanePrices(p).apart()}};
  if (s.decide(node.block->name + ".planes", options).value != 0)
    s.permute(block, planar_order(p.rank, p.components.front()));
}

/// Whether lanes along a long axis would find the elements of `read` a few apart, many times over.
bool wants_planes(const Profile& p, const Operand& read) {
  if (read.dimensions.size() < 2 || read.is_gathered()) return false;
  const int64_t count = read.dimensions.back().extent;
  double uses = p.reduces() ? p.points() * read.bytes / read.footprint(p.extents) : 1;
  bool is_strided = false;
  for (size_t axis = 0; axis < p.extents.size(); ++axis) {
    if (!p.reduces() && !read.uses(axis)) uses *= real(p.extents[axis]);
    const bool may_have_lanes = p.reduces() || axis + 1 + p.components.size() == p.rank;
    is_strided |= may_have_lanes && read.strides[axis] == count && p.extents[axis] >= p.lanes;
  }
  return is_strided && count > 1 && is_component_count(count, p.lanes) && uses >= kUsesOfPlanes &&
         as_int(read.buffer->shape.back());
}

/// Where a stage's last axes are a window that all its readers reduce over, lanes do best along the
/// axis before that.
void store_window_in_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const Profile& p = node.profile;
  const Buffer& buffer = target_of(*node.block);
  if (p.reduces() || node.is_pinned || node.is_constant || node.readers.empty() ||
      !p.components.empty() || has_layout(s.func(), buffer)) {
    return;
  }
  const auto is_window = [&](size_t axis) {
    const auto is_reduced = [&](size_t reader) {
      const Profile& own = graph.nodes[reader].profile;
      return !packs_operands(graph.nodes[reader]) && all_of(own.reads, [&](const Operand& read) {
        return read.buffer != buffer ||
               std::cmp_greater_equal(read.dimensions[axis].bare_axis, own.rank);
      });
    };
    return as_int(node.block->axes[axis].extent).value_or(kMaxExtent) < 2 * p.lanes &&
           p.extents[axis] % p.lanes != 0 && all_of(node.readers, is_reduced);
  };
  size_t first = p.rank;
  while (first > 0 && is_window(first - 1)) --first;
  if (first == 0 || first == p.rank || p.extents[first - 1] < kLongRow * p.lanes) return;
  const bool pays =
      all_of(p.reads, [&](const Operand& read) { return std::abs(read.strides[first - 1]) <= 1; });
  if (s.decide_whether(node.block->name + ".planes", pays))
    s.permute(s.block(node.block->name), planar_order(p.rank, first));
}

void copy_to_planes(Script& s, const StageGraph& graph, const StageGraph::Node& node) {
  const std::string& name = node.block->name;
  for (const Buffer& source : sources_of(*node.block)) {
    const bool is_wanted = any_of(node.profile.reads, [&](const Operand& read) {
      return read.buffer == source && wants_planes(node.profile, read);
    });
    if (!is_wanted || graph.knowledge.is_constant(source) || has_layout(s.func(), source) ||
        !s.decide_whether(name + "." + source->name + ".planes", true)) {
      continue;
    }
    const size_t rank = source->shape.size();
    s.permute(s.apply<prim::CacheRead>(s.block(name), source->name, "global"),
              planar_order(rank, rank - 1));
  }
}

}  // namespace

std::vector<Option> lane_forms(const Profile& p) {
  const LanePrices prices(p);
  std::vector<Option> forms = {{static_cast<int64_t>(LaneForm::apart), prices.apart()}};
  if (any_of(p.components, [&](size_t axis) { return contains(p.selectors, axis); })) return forms;
  forms.push_back({static_cast<int64_t>(LaneForm::across), prices.across()});
  if (p.selectors.empty() && lies_joined(p, p.write))
    forms.push_back({static_cast<int64_t>(LaneForm::joined), prices.joined()});
  return forms;
}

bool join_components(Script& s, Stage& stage) {
  Profile& p = stage.profile;
  const auto is_fixed = [&](size_t axis) {
    return as_int(s.get(stage.loops[axis])->extent).has_value();
  };
  if (!can_join(p) || tensorize_mark(*s.get(stage.block)) || !all_of(p.components, is_fixed) ||
      !s.decide_whether(stage.label("join"), p.extents[p.rank - 1] % p.lanes != 0)) {
    return false;
  }
  const size_t along = p.components.front() - 1;
  const auto count = static_cast<int64_t>(p.points(p.components));
  // The stage keeps a loop for each axis, and those of the components run once.
  const Loops loops = s.split(s.fuse(stage.loops_of(axes_between(along, p.rank))),
                              std::vector<Decided>(p.components.size(), 1));
  std::ranges::copy(loops, stage.loops.begin() + static_cast<ptrdiff_t>(along));
  const auto join = [&](Operand& operand) {
    if (!operand.uses(along)) return;
    operand.strides[along] = 1;
    for (Operand::Dimension& dimension : operand.dimensions) {
      const bool is_component =
          any_of(p.components, [&](size_t axis) { return dimension.steps[axis] != 0; });
      if (is_component || dimension.steps[along] != 0) dimension.bare_axis = -1;
      dimension.steps[along] = is_component ? 1 : dimension.steps[along] / real(count);
    }
  };
  join(p.write);
  std::ranges::for_each(p.reads, join);
  p.extents[along] *= count;
  p.shortest[along] *= count;
  for (const size_t axis : std::exchange(p.components, {})) p.extents[axis] = p.shortest[axis] = 1;
  return true;
}

void expand_short_reductions(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (decide_expansion(script, graph, node))
      script.apply<prim::ExpandReduction>(script.block(node.block->name));
  }
}

void store_in_planes(Script& script) {
  const StageGraph graph(script);
  for (const StageGraph::Node& node : graph.nodes) {
    if (!packs_operands(node) && !can_join(node.profile)) copy_to_planes(script, graph, node);
    store_own_planes(script, graph, node);
    store_window_in_planes(script, graph, node);
  }
}

}  // namespace tw
