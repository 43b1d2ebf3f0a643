#include "analysis/demand.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "analysis/blocks.h"
#include "analysis/conditions.h"
#include "analysis/find.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

using Forms = std::vector<Linear>;

// Readers that all differ would make a bound grow without end.
constexpr int64_t kLargestReach = 200;

/// Whether a form says more than where a tensor or its padding ends.
bool is_ragged(const Linear& form, const Block& block) {
  const auto moves = [&](int64_t sign) {
    return any_of(block.axes,
                  [&](const Axis& axis) { return form.factor_of(axis.var) * sign > 0; });
  };
  return holds_data(form.to_expr()) ? moves(1) || moves(-1) : moves(1) && moves(-1);
}

/// A bound that fails its check ends the call anyway, so any value will do in its place.
Expr without_checks(const Expr& e) {
  if (e.as<Load>() != nullptr) return e;
  const auto* check = e.as<CheckedIndex>();
  if (check == nullptr)
    return map_children(e, [](const Expr& child) { return without_checks(child); });
  const Expr wide = cast(DType::i64, without_checks(check->value));
  return cast(DType::index,
              binary(BinaryOp::min, binary(BinaryOp::max, wide, int_imm(DType::i64, 0)),
                     int_imm(DType::i64, kMaxExtent)));
}

/// A form that is at least 0 wherever either is, if they differ only in how far they reach.
std::optional<Linear> either(Linear a, Linear b, const Block& block) {
  if (a == b) return a;
  const std::vector<Expr> indices = indices_of(block.axes);
  const auto is_axis = [&](const Linear::Term& term) { return contains_equal(indices, term.atom); };
  const Linear axes = a.extract(is_axis);
  if (axes != b.extract(is_axis)) return std::nullopt;
  const Expr reach = max(a.to_expr(), b.to_expr());
  return node_count(reach) <= kLargestReach ? std::optional(axes + Linear(reach)) : std::nullopt;
}

/// For each subscript that is a sum of the reader's axes, one of those in terms of the others and
/// of the variable that stands in for the writer's axis.
///
///   s[b * 64 + j], written as s[t]    =>    j = t - b * 64
Substitution solved_for_axes(const Block& reader, const Load& read, const Substitution& stand_ins) {
  Substitution solved;
  std::vector<Expr> seen;
  const std::vector<Expr> axes = indices_of(reader.axes);
  for (size_t d = 0; d < read.indices.size(); ++d) {
    if (read.indices[d].dtype() != DType::index) continue;
    const Linear subscript(read.indices[d]);
    const auto is_new_axis = [&](const Linear::Term& term) {
      return contains_equal(axes, term.atom) && !contains_equal(seen, term.atom);
    };
    const auto unit = std::ranges::find(subscript.terms, 1, &Linear::Term::factor);
    if (unit == subscript.terms.end() || !all_of(subscript.terms, is_new_axis)) continue;
    solved.emplace_back(Var(unit->atom),
                        stand_ins[d].first - (subscript - Linear(unit->atom)).to_expr());
    for (const Linear::Term& term : subscript.terms) seen.push_back(term.atom);
  }
  return solved;
}

/// Whether integers from `buffer` are a subscript, a condition or a divisor of the stage.
bool trusts_values(const Block& reader, const Buffer& buffer) {
  const auto reads = [&](const Expr& e) { return loads_from(e, buffer); };
  bool trusts = false;
  visit_exprs(store_of(reader).value, [&](const Expr& e) {
    const Binary* division = as_division(e);
    const auto* read = e.as<Load>();
    const auto* choice = e.as<Select>();
    trusts = trusts || (e.dtype() == DType::index && reads(e)) ||
             (division != nullptr && reads(division->b)) ||
             (read != nullptr && any_of(read->indices, reads)) ||
             (choice != nullptr && reads(choice->condition));
  });
  return trusts;
}

class Demand {
 public:
  explicit Demand(const Outline& outline) : outline_(outline), func_(outline.func()) {}

  std::map<BlockId, Forms> run() && {
    const Sites stages = outline_.stages();
    for (const Site* stage : std::views::reverse(stages)) {
      Forms forms = of(stage);
      if (!forms.empty()) found_[stage->block->id] = std::move(forms);
    }
    return std::move(found_);
  }

 private:
  /// A tile may still compute with elements that were left out, so any value must do no harm.
  bool may_skip(const Site* stage) const {
    const Buffer& buffer = target_of(*stage->block);
    const Temp* temp = find_temp(func_, buffer);
    const auto trusts = [&](const Site* reader) { return trusts_values(*reader->block, buffer); };
    return temp != nullptr && !temp->rolls && !temp->stays_whole &&
           outline_.writers(buffer).size() == 1 &&
           (is_float(buffer->dtype) || !any_of(outline_.readers(buffer), trusts));
  }

  Forms of(const Site* stage) {
    if (!may_skip(stage)) return {};
    const Buffer& buffer = target_of(*stage->block);
    std::optional<Forms> all;
    for (const Site* reader : outline_.readers(buffer)) {
      each_read(store_of(*reader->block).value,
                [&](const Load& read, const std::vector<Expr>& path) {
                  if (read.buffer != buffer || (all && all->empty())) return;
                  const Forms forms =
                      carried_over(where_read(*reader->block, path), *reader->block, read, stage);
                  all = all ? joined(*all, forms, *stage->block) : forms;
                });
    }
    return all.value_or(Forms());
  }

  static Forms joined(const Forms& some, const Forms& others, const Block& block) {
    Forms forms;
    for (const Linear& form : some) {
      const auto known = contains(others, form) ? Forms{form} : others;
      for (const Linear& other : known) {
        if (const auto both = either(form, other, block)) add_once(forms, *both);
      }
    }
    return forms;
  }

  Forms where_read(const Block& reader, const std::vector<Expr>& path) const {
    // What was left out must not reach a check.
    Forms forms;
    if (found_.contains(reader.id) && !has_node<CheckedIndex>(reader.body))
      forms = found_.at(reader.id);
    for (const Expr& condition : path) {
      for (const Expr& comparison : index_comparisons(condition, facts_on_axes(func_, reader))) {
        if (slack_of(comparison)) forms.push_back(difference_of(without_checks(comparison)));
      }
    }
    return forms;
  }

  /// The forms that the subscripts of `read` determine, in the axes of the stage that it reads.
  Forms carried_over(const Forms& forms, const Block& reader, const Load& read, const Site* stage) {
    const Block& block = *stage->block;
    // The two stages may have the same variables, as those of `rfactor` do.
    const Substitution stand_ins = mapped(block.axes, [](const Axis& axis) {
      return std::pair<Var, Expr>(new_var(axis.var->name), axis.var);
    });
    const Substitution axes = solved_for_axes(reader, read, stand_ins);
    Forms carried;
    for (const Linear& form : forms) {
      const Expr solved = Linear(substitute(form.to_expr(), axes)).to_expr();
      const Linear own(substitute(solved, stand_ins));
      if (!uses_any(solved, reader.axes) && is_ragged(own, block) &&
          can_evaluate(own.to_expr(), stage)) {
        add_once(carried, own);
      }
    }
    return carried;
  }

  bool can_evaluate(const Expr& e, const Site* stage) {
    if (!holds_data(e)) return true;
    bool is_ready = !has_node<CheckedIndex>(e) && !is_constant(target_of(*stage->block));
    visit<Load>(e, [&](const Load& read) {
      const Sites& writers = outline_.writers(read.buffer);
      is_ready = is_ready && !is_float(read.buffer->dtype) &&
                 (writers.empty() || writers.back() < child_holding(nullptr, stage));
    });
    for (const Linear::Term& term : Linear(e).terms) {
      is_ready = is_ready && is_safe_anywhere(func_, *stage->block, term.atom);
    }
    return is_ready;
  }

  /// Such a tensor is computed once for all calls, and so whole.
  bool is_constant(const Buffer& buffer) {
    if (const Param* param = find_param(func_, buffer)) return param->role == ParamRole::constant;
    if (const auto [known, is_new] = constant_.try_emplace(buffer, true); !is_new)
      return known->second;
    const bool constant = all_of(outline_.writers(buffer), [&](const Site* writer) {
      return all_of(sources_of(*writer->block),
                    [&](const Buffer& source) { return is_constant(source); });
    });
    return constant_[buffer] = constant;
  }

  const Outline& outline_;
  const Func& func_;
  std::map<BlockId, Forms> found_;
  std::map<Buffer, bool> constant_;
};

}  // namespace

std::map<BlockId, std::vector<Linear>> demand_of(const Outline& outline) {
  return Demand(outline).run();
}

}  // namespace tw
