#include "analysis/region.h"

#include <numeric>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Bounds further out than this come from the limit of an open size, and would make a useless
/// extent.
bool is_modest(Interval range) {
  constexpr int64_t kFarthest = int64_t{1} << 20;
  return range.lo >= -kFarthest && range.hi <= kFarthest;
}

/// The values from `first` to `first + width`.
struct Span {
  Linear first;
  Linear width;
};

class Relaxer {
 public:
  Relaxer(const std::vector<Iterator>& iterators, Facts& facts)
      : iterators_(iterators), facts_(facts) {}

  std::optional<Span> sum(const Linear& form) {
    Span total = {Linear(form.constant), Linear()};
    for (const auto& [atom, factor] : form.terms) {
      const auto part = varies(atom) ? span_of(atom) : Span{Linear(atom), Linear()};
      if (!part) return std::nullopt;
      total.first.add(factor > 0 ? part->first : part->first + part->width, factor);
      total.width.add(part->width, std::abs(factor));
    }
    return total;
  }

 private:
  bool varies(const Expr& e) const { return uses_any(e, iterators_) || holds_data(e); }

  std::optional<Span> span_of(const Expr& atom) {
    for (const auto& [var, extent] : iterators_) {
      if (var.same_as(atom)) return Span{Linear(), Linear(extent) + -1};
    }
    if (const auto* node = atom.as<Binary>()) {
      if (auto span = as_division(atom) != nullptr ? division(*node) : scaled(*node)) return span;
    }
    const Facts::Scope scope(facts_);
    for (const auto& [var, extent] : iterators_) facts_.bind(var, extent);
    const Interval range = facts_.bounds(atom);
    if (!is_modest(range)) return std::nullopt;
    return Span{Linear(range.lo), Linear(range.hi - range.lo)};
  }

  /// An iterator with a stride that is made of sizes.
  std::optional<Span> scaled(const Binary& node) {
    if (node.op != BinaryOp::mul || varies(node.a) == varies(node.b)) return std::nullopt;
    const Expr& stride = varies(node.a) ? node.b : node.a;
    if (!facts_.depends_only_on_sizes(stride) || facts_.bounds(stride).lo < 0) return std::nullopt;
    const auto steps = sum(Linear(varies(node.a) ? node.a : node.b));
    if (!steps) return std::nullopt;
    return Span{Linear(steps->first.to_expr() * stride), Linear(steps->width.to_expr() * stride)};
  }

  std::optional<Span> division(const Binary& node) {
    if (!facts_.depends_only_on_sizes(node.b) || facts_.bounds(node.b).lo <= 0) return std::nullopt;
    const bool is_quotient = node.op == BinaryOp::floor_div;
    const Span all_remainders = {Linear(), Linear(node.b) + -1};
    const auto dividend = sum(Linear(node.a));
    if (!dividend) return is_quotient ? std::nullopt : std::optional(all_remainders);
    // How far past a multiple of the divisor the span can start.
    Expr offset = dividend->first == Linear() ? Expr(0) : node.b - 1;
    if (const auto divisor = as_int(node.b)) {
      const int64_t step = std::gcd(*divisor, dividend->first.common_factor());
      offset = *divisor - step + floor_mod(dividend->first.constant, step);
    }
    const Expr steps = simplify(floor_div(offset + dividend->width.to_expr(), node.b), facts_);
    const Linear first(simplify(binary(node.op, dividend->first.to_expr(), node.b), facts_));
    if (is_quotient) return Span{first, Linear(steps)};
    return is_const(steps, 0) ? Span{first, dividend->width} : all_remainders;
  }

  const std::vector<Iterator>& iterators_;
  Facts& facts_;
};

/// A stage's loops inside `loop` and those of `relaxed`, with its bindings as the values.
IterationSpace iterations_inside(const Site* loop, Sites relaxed, const Site* stage,
                                 const Facts& facts) {
  append(relaxed, loops_between(loop, stage));
  IterationSpace space = normalize(points_in(relaxed, stage), facts);
  for (size_t i = 0; i < space.values.size(); ++i) {
    const Expr& domain = stage->block->axes[i].extent;
    for (auto& [var, extent] : space.iterators) {
      if (var.same_as(space.values[i]) && facts.proves(le(domain, extent))) extent = domain;
    }
  }
  return space;
}

}  // namespace

Region whole_region(const std::vector<Expr>& shape) {
  return mapped(shape, [](const Expr& extent) { return Range{0, extent}; });
}

std::optional<Range> range_of(const Expr& index, const std::vector<Iterator>& iterators,
                              Facts& facts) {
  Linear form;
  {
    const Facts::Scope scope(facts);
    for (const auto& [var, extent] : iterators) facts.bind(var, extent);
    form = Linear(simplify(index, facts));
  }
  const auto span = Relaxer(iterators, facts).sum(form);
  if (!span) return std::nullopt;
  return Range{simplify(span->first.to_expr(), facts),
               simplify(max((span->width + 1).to_expr(), 0), facts)};
}

std::optional<Range> hull(const Range& a, const Range& b, Facts& facts) {
  const Interval gap = facts.bounds(simplify(b.min - a.min, facts));
  if (!is_modest(gap)) return std::nullopt;
  const int64_t before = std::min<int64_t>(gap.lo, 0);
  return Range{simplify(a.min + before, facts),
               simplify(max(a.extent, b.extent + gap.hi) - before, facts)};
}

Range clipped(const std::optional<Range>& range, const Expr& extent, Facts& facts) {
  if (!range || facts.proves(le(extent, range->extent))) return {0, extent};
  if (!as_int(range->min)) return *range;
  const Expr first = max(range->min, 0);
  return {first, simplify(max(min(range->min + range->extent, extent) - first, 0), facts)};
}

std::vector<Access> reads_of(const Sites& stages, const Buffer& buffer) {
  std::vector<Access> accesses;
  for (const Site* stage : stages) {
    for (const Load* read : loads_of(*stage->block, buffer))
      accesses.push_back({stage, read->indices});
  }
  return accesses;
}

std::vector<Access> writes_of(const Sites& stages) {
  return mapped(stages, [](const Site* s) { return Access{s, store_of(*s->block).indices}; });
}

Region region_of(const Outline& outline, const Site* loop, const std::vector<Access>& accesses,
                 const std::vector<Expr>& shape, const Sites& relaxed) {
  if (accesses.empty()) return whole_region(shape);
  Facts facts = facts_inside(outline, loop);
  std::vector<std::optional<Range>> ranges(shape.size());
  IterationSpace space;
  Substitution axes;
  const Site* current = nullptr;
  std::optional<Edges> edges;
  for (const auto& [stage, indices] : accesses) {
    const bool is_first = current == nullptr;
    if (stage != std::exchange(current, stage)) {
      space = iterations_inside(loop, relaxed, stage, facts);
      edges.emplace(outline.func(), *stage->block);
      axes = bindings_of(*stage->block);
      for (size_t i = 0; i < axes.size(); ++i) axes[i].second = space.values[i];
    }
    for (size_t d = 0; d < shape.size(); ++d) {
      std::vector<Iterator> iterators = space.iterators;
      const Expr index = edges->nearby(indices[d], iterators);
      const auto range = range_of(substitute(index, axes), iterators, facts);
      if (is_first || !range) {
        ranges[d] = range;
      } else if (ranges[d]) {
        ranges[d] = hull(*ranges[d], *range, facts);
      }
    }
  }
  Region region;
  for (size_t d = 0; d < shape.size(); ++d) region.push_back(clipped(ranges[d], shape[d], facts));
  return region;
}

}  // namespace tw
