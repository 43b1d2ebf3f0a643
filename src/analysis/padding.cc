#include "analysis/padding.h"

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/edges.h"
#include "analysis/find.h"
#include "analysis/region.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

std::optional<PaddedRead::Bound> as_bound(const Expr& condition, const Load& read,
                                          const Facts& facts) {
  const auto slack = slack_of(condition);
  for (size_t d = 0; slack && d < read.indices.size(); ++d) {
    for (const int64_t sign : {1, -1}) {
      const Expr rest = (*slack - Linear(read.indices[d]) * sign).to_expr();
      if (facts.depends_only_on_sizes(rest)) return PaddedRead::Bound{d, sign, rest};
    }
  }
  return std::nullopt;
}

/// The terms in the axes of the first sum in `index` that is affine in them.
std::optional<Linear> first_line(const Expr& index, const Block& block) {
  std::optional<Linear> found;
  visit_exprs(index, [&](const Expr& e) {
    if (found || e.dtype() != DType::index) return;
    const Linear moving =
        Linear(e).extract([&](const auto& term) { return uses_any(term.atom, block.axes); });
    const auto is_axis = [](const Linear::Term& term) {
      return term.atom.as<Variable>() != nullptr;
    };
    if (!moving.is_constant() && all_of(moving.terms, is_axis)) found = moving;
  });
  return found;
}

std::optional<FoldedRead> as_folded(const Load& read, const Block& block) {
  FoldedRead folded = {&read};
  for (const Expr& index : read.indices) {
    const Var& place = folded.places.emplace_back(new_var("place"));
    folded.lines.push_back(index);
    folded.subscripts.push_back(place);
    if (holds_data(index)) return std::nullopt;
    auto line = may_be_folded(index) ? first_line(index, block) : std::nullopt;
    if (!line) continue;
    // It runs the way of its first axis, which is a spatial one if any is.
    const auto own = std::ranges::find_if(
        block.axes, [&](const Axis& axis) { return std::abs(line->factor_of(axis.var)) == 1; });
    if (own == block.axes.end()) return std::nullopt;
    line = *line * line->factor_of(own->var);
    folded.lines.back() = line->to_expr();
    folded.subscripts.back() =
        simplify(substitute(index, {{own->var, place - (*line - Linear(own->var)).to_expr()}}));
    if (uses_any(folded.subscripts.back(), block.axes)) return std::nullopt;
  }
  return equal(folded.lines, read.indices) ? std::nullopt : std::optional(std::move(folded));
}

}  // namespace

std::vector<PaddedRead> padded_reads(const Func& func, const Block& block) {
  const Facts facts(func);
  std::vector<PaddedRead> found;
  visit_exprs(store_of(block).value, [&](const Expr& e) {
    const auto* choice = e.as<Select>();
    if (choice == nullptr) return;
    const auto* widened = choice->if_true.as<Cast>();
    const auto* read = (widened != nullptr ? widened->value : choice->if_true).as<Load>();
    if (read == nullptr || has_node<CheckedIndex>(e) ||
        !facts.depends_only_on_sizes(choice->if_false) ||
        any_of(read->indices, [](const Expr& index) { return has_node<Load>(index); })) {
      return;
    }
    PaddedRead padded = {e, read, choice->if_false};
    for (const Expr& condition : conjuncts(choice->condition)) {
      const auto bound = as_bound(condition, *read, facts);
      if (!bound) return;
      padded.bounds.push_back(*bound);
    }
    found.push_back(std::move(padded));
  });
  return found;
}

std::vector<FoldedRead> folded_reads(const Func& func, const Block& block) {
  std::vector<FoldedRead> found;
  for (const Load* read : loads_of(block)) {
    auto folded = as_folded(*read, block);
    if (!folded) continue;
    // The copy has all the places, whichever of them the block's conditions and strides leave.
    Facts facts(func);
    const auto domain = mapped(block.axes, [](const Axis& a) { return Iterator{a.var, a.extent}; });
    bool is_inside = true;
    for (size_t d = 0; is_inside && d < folded->lines.size(); ++d) {
      const auto range = range_of(folded->lines[d], domain, facts);
      if (!range) {
        is_inside = false;
        break;
      }
      const Var step = new_var("step");
      facts.bind(step, range->extent);
      const Expr index =
          substitute(folded->subscripts[d], {{folded->places[d], range->min + step}});
      is_inside = all_pieces(index, facts, [&](const Linear& piece) {
        return facts.proves_in_range(piece.to_expr(), read->buffer->shape[d]);
      });
    }
    if (is_inside) found.push_back(*std::move(folded));
  }
  return found;
}

}  // namespace tw
