// The running form of an online softmax. "analysis/cascade.h" has the rule that it follows from.
#include <limits>
#include <ranges>
#include <set>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/flushed_exponential.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "schedule/primitives/cascades.h"
#include "support/lists.h"

namespace tw {
namespace {

void add_factors(const Expr& e, std::vector<Expr>& factors) {
  const Binary* product = as_binary(e, BinaryOp::mul);
  if (product == nullptr) {
    factors.push_back(e);
    return;
  }
  add_factors(product->a, factors);
  add_factors(product->b, factors);
}

Expr product_of(const std::vector<Expr>& factors) {
  Expr all = factors.at(0);
  for (const Expr& factor : factors | std::views::drop(1)) all = binary(BinaryOp::mul, all, factor);
  return all;
}

/// `value`, or `otherwise` unless all the conditions hold. Each is evaluated only if those before
/// it hold.
Expr only_where(const std::vector<Expr>& conditions, Expr value, const Expr& otherwise) {
  std::vector<Expr> together;
  for (const Expr& condition : std::views::reverse(conditions)) {
    if (any_of(together, holds_data))
      value = select(conjunction(std::exchange(together, {})), value, otherwise);
    together.insert(together.begin(), condition);
  }
  return together.empty() ? value : select(conjunction(together), value, otherwise);
}

Expr or_zero(const std::vector<Expr>& conditions, const Expr& value) {
  return only_where(conditions, value, number(value.type(), 0));
}

/// The narrow float that `e` widens, or else `e`.
Expr unwidened(const Expr& e) {
  const auto* node = e.as<Cast>();
  return node != nullptr && is_narrow_float(node->value.dtype()) ? node->value : e;
}

/// All formulas are written in one set of axes: the step, the part, those of the extreme's rows,
/// the term within a block, and those that a sum has to itself.
class RunningForm {
 public:
  RunningForm(Editor& editor, const Cascade& cascade, const prim::RunningSoftmax& step)
      : editor_(editor),
        cascade_(cascade),
        extreme_(*cascade.extreme->block),
        type_(target_of(extreme_)->dtype),
        weights_(step.weights),
        has_parts_(step.parts > 1),
        term_{new_var("term"), step.size} {
    Facts facts(editor.func());
    const Expr& length = extreme_.axes.back().extent;
    if (!facts.proves(lt(0, length))) refuse(cascade.extreme, "its rows may be empty");
    rows_ = {{new_var("step"), simplify(ceil_div(length, step.size * step.parts), facts)}};
    if (has_parts_) rows_.push_back({new_var("part"), step.parts});
    first_ = (rows_[0].var * step.parts + (has_parts_ ? Expr(rows_[1].var) : Expr(0))) * step.size;
    for (const Axis& axis : axes_of(extreme_, AxisKind::spatial))
      row_.push_back(rows_.emplace_back(Axis{new_var(axis.var->name), axis.extent}).var);
    for (Axis& axis : rows_) {
      facts.bind(axis.var, axis.extent);
      axis.binding = new_var(axis.var->name);
    }
    facts.bind(term_.var, term_.extent);
    if (const Expr inside = lt(along(), length); !facts.proves(inside)) edge_ = {inside};
  }

  Var apply() {
    const Store& store = store_of(extreme_);
    taken_ = conditions_of_steps();
    const Expr none = identity_of(store.reducer, type_);
    const Expr blocks = add_stage(extreme_.name + "_blocks", reducing(rows_),
                                  only_where(edge_, in_own_axes(store.value), none), store.reducer);
    const Buffer running = add_tensor(extreme_.name + "_running", rows_, type_);
    const Expr before =
        add_stage(extreme_.name + "_before", rows_, made_finite(previous(running, rows_, none)));
    add_scan(running, rows_, none,
             [&](const Expr& last) { return binary(operator_of(store.reducer), last, blocks); });
    stand_in_ =
        add_stage(extreme_.name + "_finite", rows_, made_finite(load(running, indices_of(rows_))));

    const Expr extreme = at_end(running, rows_);
    std::vector<Expr> totals = {extreme};
    for (const SeparatedSum& sum : cascade_.sums) totals.push_back(add_sum(sum, before, extreme));
    insert_nests();
    combine(cascade_.extreme, indices_of(axes_of(extreme_, AxisKind::spatial)), totals[0]);
    for (size_t i = 0; i < cascade_.sums.size(); ++i)
      combine(cascade_.sums[i].stage, cascade_.sums[i].row, totals[i + 1]);
    finish_cascade(editor_, cascade_);
    return Var(rows_[0].binding);
  }

 private:
  using Axes = std::vector<Axis>;

  Expr along() const { return first_ + term_.var; }
  Axes with_term(Axes axes) const {
    axes.push_back(term_);
    return axes;
  }
  Axes reducing(Axes axes) const {
    axes.push_back({term_.var, term_.extent, AxisKind::reduction});
    return axes;
  }

  /// Of a formula in the extreme's axes.
  Expr in_own_axes(const Expr& e) const {
    std::vector<Expr> point = row_;
    point.push_back(along());
    return at_axes(e, extreme_.axes, point);
  }

  /// Conditions without which a step has no term of a row.
  std::vector<Expr> conditions_of_steps() const {
    std::vector<Expr> conditions;
    const Facts facts = facts_on_axes(editor_.func(), extreme_);
    for (const Expr& condition : cascade_.conditions) {
      const Expr comparison = as_index_comparison(condition, facts);
      const Expr own = comparison.defined() ? in_own_axes(comparison) : Expr();
      if (const auto bound = own.defined() ? bound_on(own, term_.var) : std::nullopt)
        conditions.push_back(
            substitute(own, {{term_.var, bound->step < 0 ? Expr(0) : term_.extent - 1}}));
    }
    return conditions;
  }

  Buffer add_tensor(const std::string& name, const Axes& axes, DType type) {
    const auto spatial = filtered(axes, [](const Axis& a) { return a.kind == AxisKind::spatial; });
    return editor_.add_temp(name, type, extents_of(spatial), Scope::global);
  }

  /// Adds its stage to the loops of the steps, or else to the nests that stand `apart`.
  void define(const Buffer& tensor, const Axes& axes, const Expr& value, Reducer reducer,
              std::vector<Stmt>* apart = nullptr) {
    Axes own = axes;
    for (Axis& axis : own) axis.var = new_var(axis.var->name);
    Stmt nest =
        plain_nest(tensor->name, own, tensor, at_axes(value, axes, indices_of(own)), reducer);
    for (size_t i = 0; apart == nullptr && i < rows_.size(); ++i) {
      const For& loop = *nest.as<For>();
      nest = substitute(loop.body, {{loop.var, rows_[i].binding}});
    }
    (apart != nullptr ? *apart : steps_).push_back(std::move(nest));
  }

  /// Returns the new tensor's element at those axes. Sums share the stages that are equal.
  Expr add_stage(const std::string& name, const Axes& axes, const Expr& value,
                 Reducer reducer = Reducer::none, std::vector<Stmt>* apart = nullptr) {
    const Expr key = without_messages(value);
    for (const Shared& known : shared_) {
      if (known.reducer == reducer && known.axes == axes.size() && equal(known.value, key))
        return known.element;
    }
    const Buffer tensor = add_tensor(name, axes, value.dtype());
    define(tensor, axes, value, reducer, apart);
    std::vector<Expr> at = indices_of(axes);
    at.resize(tensor->shape.size());
    return shared_.emplace_back(key, reducer, axes.size(), load(tensor, at)).element;
  }

  static Expr previous(const Buffer& scan, const Axes& axes, const Expr& start) {
    if (is_const(axes[0].extent, 1)) return start;
    std::vector<Expr> at = indices_of(axes);
    at[0] = at[0] - 1;
    return select(lt(0, axes[0].var), load(scan, at), start);
  }

  void add_scan(const Buffer& scan, const Axes& axes, const Expr& start,
                FunctionRef<Expr(const Expr&)> next) {
    const Expr last = previous(scan, axes, start);
    editor_.edit_temp(scan, [](Temp& temp) { temp.stays_whole = true; });
    define(scan, axes, taken_.empty() ? next(last) : select(conjunction(taken_), next(last), last),
           Reducer::none);
  }

  /// A scan's last step. Where there are parts it has a tensor of its own, which is all that those
  /// need hand on.
  Expr at_end(const Buffer& scan, const Axes& axes) {
    std::vector<Expr> at = indices_of(axes);
    at[0] = simplify(axes[0].extent - 1);
    if (!has_parts_) return load(scan, at);
    return add_stage(scan->name + "_parts", {axes.begin() + 1, axes.end()}, load(scan, at),
                     Reducer::none, &after_);
  }

  /// A sum's local term, with its maps written out and without its conditions.
  static Expr written_out(const Expr& e, const SeparatedSum& sum) {
    for (const SeparatedSum::Map& map : sum.maps) {
      if (equal(e, map.read)) return written_out(map.local, sum);
    }
    if (const auto* choice = e.as<Select>()) {
      const Expr zero = number(e.type(), 0);
      if (contains_equal(sum.conditions, choice->condition) && equal(choice->if_false, zero))
        return written_out(choice->if_true, sum);
      if (contains_equal(sum.conditions, negation(choice->condition)) &&
          equal(choice->if_true, zero))
        return written_out(choice->if_false, sum);
    }
    return map_children(e, [&](const Expr& child) { return written_out(child, sum); });
  }

  Expr exponential(const Expr& exponent) const {
    return editor_.target().gpu && exponent.dtype() == DType::f32 ? flushed_exponential(exponent)
                                                                  : unary(UnaryOp::exp, exponent);
  }

  /// Returns a part's share of the sum.
  Expr add_sum(const SeparatedSum& sum, const Expr& before, const Expr& extreme) {
    const Block& block = *sum.stage->block;
    Substitution to_own = {{block.axes.back().var, along()}};
    for (size_t d = 0; d < row_.size(); ++d) to_own.emplace_back(Var(sum.row[d]), row_[d]);
    const auto own_axes = filtered(axes_of(block, AxisKind::spatial), [&](const Axis& axis) {
      return !contains_equal(sum.row, axis.var);
    });
    Axes axes = rows_;
    append(axes, own_axes);
    std::vector<Expr> conditions = edge_;
    append(conditions, substitute(sum.conditions, to_own));

    const Expr term = rewrite<Unary>(
        substitute(written_out(sum.local, sum), to_own), [&](const Ref<Unary>& node) -> Expr {
          if (node->op != UnaryOp::exp || !uses(node->a, cascade_.stand_in)) return node;
          const Expr exponent = substitute(node->a, {{cascade_.stand_in, stand_in_}});
          return add_stage(extreme_.name + "_exp", with_term(rows_),
                           or_zero(conditions, exponential(exponent)));
        });
    gain_ = 1;
    is_bounded_ = sum.sign < 0;
    const Expr blocks = add_blocks(block, own_axes, conditions, term);

    // The weight takes what was summed less one extreme to what it would be less another.
    const auto exponent = [&](const Expr& from, const Expr& to) {
      const Expr e = substitute(substitute(sum.weight, to_own), {{cascade_.stand_in, from}});
      return rewrite<Load>(e.as<Unary>()->a, [&](const Ref<Load>& read) -> Expr {
        return read->buffer == target_of(extreme_) && to.defined() ? to : Expr(read);
      });
    };
    // Before the first term the sum is 0, which a factor that has overflowed must leave so.
    const Expr factor = exponential(exponent(before, stand_in_));
    const Expr decay =
        add_stage(extreme_.name + "_decay", rows_, is_bounded_ ? factor : made_finite(factor));
    const Buffer running = add_tensor(block.name + "_running", axes, blocks.dtype());
    const Expr zero = number(blocks.type(), 0);
    add_scan(running, axes, zero,
             [&](const Expr& last) { return mul_add(last, cast(last.dtype(), decay), blocks); });

    Expr part = at_end(running, axes);
    if (gain_ != 1) part = binary(BinaryOp::mul, part, float_imm(part.dtype(), 1 / gain_));
    // A part with no term owes nothing to the row's extreme, not even a NaN.
    const Expr is_taken = sum.conditions.empty() ? Expr() : has_terms(conditions);
    const auto or_else = [&](const Expr& e, int64_t neutral) {
      const Expr own = substitute(e, to_own);
      return is_taken.defined() ? select(is_taken, own, number(e.type(), neutral)) : own;
    };
    const Expr weight = unary(UnaryOp::exp, or_else(exponent(made_finite(extreme), {}), 0));
    Expr share = binary(BinaryOp::mul, part, cast(part.dtype(), weight));
    if (sum.multiplier.defined()) share = binary(BinaryOp::mul, share, or_else(sum.multiplier, 1));
    return sum.divisor.defined() ? binary(BinaryOp::div, share, or_else(sum.divisor, 1)) : share;
  }

  Expr has_terms(const std::vector<Expr>& conditions) {
    const Expr none = identity_of(Reducer::max, type_);
    const Expr marks = add_stage(extreme_.name + "_marks", reducing(rows_),
                                 only_where(conditions, number(type_, 1), none), Reducer::max);
    for (const auto& [known, result] : marked_) {
      if (equal(known, marks)) return result;
    }
    const Buffer running = add_tensor(extreme_.name + "_taken", rows_, type_);
    add_scan(running, rows_, none,
             [&](const Expr& last) { return binary(BinaryOp::max, last, marks); });
    return marked_.emplace_back(marks, lt(number(type_, 0), at_end(running, rows_))).second;
  }

  /// The sum over one block. Where it is one of weights times values, each gets a tensor that is 0
  /// outside the conditions, and only those that the values cannot take stay in the term.
  Expr add_blocks(const Block& block, const Axes& own_axes, const std::vector<Expr>& conditions,
                  const Expr& term) {
    Axes axes = rows_;
    append(axes, own_axes);
    axes = reducing(axes);
    const auto sum_of = [&](const Expr& value) {
      return add_stage(block.name + "_blocks", axes, value, Reducer::sum);
    };
    const auto is_staged = [&](const Expr& e) {
      return any_of(shared_, [&](const Shared& s) { return equal(s.element, e); });
    };
    const auto is_value = [&](const Expr& e) { return uses_any(e, own_axes); };
    std::vector<Expr> factors;
    add_factors(term, factors);
    const auto values = filtered(factors, is_value);
    const auto weights = filtered(factors, [&](const Expr& e) { return !is_value(e); });
    const auto reads_stage = [&](const Expr& e) {
      return any_node<Load>(
          e, [&](const Load& read) { return is_staged(load(read.buffer, read.indices)); });
    };
    if (is_staged(term)) return sum_of(term);
    if (values.empty() || any_of(values, reads_stage)) return sum_of(or_zero(conditions, term));

    const Expr value = unwidened(product_of(values));
    Axes value_axes(rows_.begin(), rows_.end() - std::ssize(row_));
    std::vector<Var> others;
    for (const Axis& axis : rows_ | std::views::drop(value_axes.size())) {
      if (uses(value, axis.var)) {
        value_axes.push_back(axis);
      } else {
        others.push_back(axis.var);
      }
    }
    value_axes.push_back(term_);
    append(value_axes, own_axes);
    std::vector<Expr> of_values;
    std::vector<Expr> of_rows;
    for (const Expr& condition : conditions) {
      const bool may_go_first = of_rows.empty() || !holds_data(condition);
      for (const Expr& part : conjuncts(condition))
        (may_go_first && !uses_any(part, others) ? of_values : of_rows).push_back(part);
    }
    const Expr held = or_zero(of_values, value);
    if (!of_rows.empty() && (has_node<CheckedIndex>(value) ||
                             !is_safe_anywhere(editor_.func(), {.axes = value_axes}, held)))
      return sum_of(or_zero(conditions, term));

    const Expr right = add_stage(block.name + "_values", value_axes, held, Reducer::none, &before_);
    Expr left = product_of(weights);
    if (is_narrow_float(value.dtype()) && weights_ != "wide") {
      left = add_pieces(block.name + "_weights", conditions, left, value.dtype(), axes);
    } else if (!is_staged(left)) {
      left = add_stage(block.name + "_weights", with_term(rows_), or_zero(conditions, left));
    }
    return sum_of(or_zero(
        of_rows, binary(BinaryOp::mul, cast(term.dtype(), left), cast(term.dtype(), right))));
  }

  /// Numbers of a narrow `type` that add up to `weight`. If there are several, `sum` gets an axis
  /// for them.
  Expr add_pieces(const std::string& name, const std::vector<Expr>& conditions, Expr weight,
                  DType type, Axes& sum) {
    const bool is_narrow = unwidened(weight).dtype() == type;
    if (!is_narrow && (!is_bounded_ || (weights_ == "split" && weight.as<Load>() == nullptr)))
      refuse(cascade_.extreme, "a weight may be too large for {}", name_of(type));
    if (is_narrow || weights_ == "rounded")
      return add_stage(name, with_term(rows_), or_zero(conditions, cast(type, unwidened(weight))));
    // A weight is at most 1, and a small one would be lost below the numbers of `f16`.
    if (type == DType::f16) {
      gain_ = 1 << 15;
      weight = binary(BinaryOp::mul, weight, float_imm(weight.dtype(), gain_));
    }
    std::vector<Expr> pieces;
    // Each rounding to the nearest takes one bit more than its type has.
    for (int bits = 0; bits < std::numeric_limits<float>::digits;
         bits += type == DType::f16 ? 12 : 9) {
      pieces.push_back(cast(type, weight));
      weight = binary(BinaryOp::sub, weight, cast(weight.dtype(), pieces.back()));
    }
    Axes axes = rows_;
    const Axis piece = axes.emplace_back(Axis{new_var("piece"), std::ssize(pieces)});
    sum.insert(sum.end() - 1, {piece.var, piece.extent, AxisKind::reduction});
    return add_stage(name, with_term(axes), or_zero(conditions, one_of(piece.var, pieces)));
  }

  /// Puts the new stages where the extreme is, behind any later stages that they read.
  void insert_nests() {
    Stmt nest = seq(std::move(steps_));
    for (const Axis& axis : std::views::reverse(rows_))
      nest = For{Var(axis.binding), axis.extent, LoopKind::serial, std::move(nest)};
    std::vector<Stmt> nests = {seq(std::move(before_)), std::move(nest), seq(std::move(after_))};
    const Outline& outline = editor_.outline();
    for (const Site* stage : std::views::reverse(outline.stages())) {
      if (stage <= cascade_.extreme) break;
      const Buffer& target = target_of(*stage->block);
      if (!any_of(nests, [&](const Stmt& s) { return loads_from(s, target); })) continue;
      require_plain_nest(outline, stage);
      nests.insert(nests.begin(), *child_holding(nullptr, stage)->stmt);
      editor_.replace(editor_.now(stage), {});
    }
    editor_.insert_before(child_holding(nullptr, editor_.now(cascade_.extreme)),
                          seq(std::move(nests)));
  }

  /// Makes a reduction take the parts' shares, or be the one part's.
  void combine(const Site* stage, const std::vector<Expr>& row, const Expr& share) {
    const Block& block = *stage->block;
    Axes axes = axes_of(block, AxisKind::spatial);
    Substitution back;
    for (size_t d = 0; d < row.size(); ++d) back.emplace_back(Var(row_[d]), row[d]);
    if (has_parts_) {
      axes.push_back({new_var("part"), rows_[1].extent, AxisKind::reduction});
      back.emplace_back(rows_[1].var, axes.back().var);
    }
    editor_.replace(child_holding(nullptr, editor_.now(stage)),
                    plain_nest(block.name, axes, target_of(block), substitute(share, back),
                               has_parts_ ? store_of(block).reducer : Reducer::none));
  }

  struct Shared {
    Expr value;
    Reducer reducer;
    size_t axes;
    Expr element;
  };

  Editor& editor_;
  const Cascade& cascade_;
  const Block& extreme_;
  DType type_;
  std::string weights_;
  bool has_parts_;
  Axis term_;
  Axes rows_;              // The step, the part and the extreme's own, bound to the shared loops.
  std::vector<Expr> row_;  // The last of those.
  Expr first_;             // A block's first term.
  std::vector<Expr> edge_;
  std::vector<Expr> taken_;
  Expr stand_in_;
  // Of the sum that is being added.
  bool is_bounded_ = false;  // Its exponentials are at most 1.
  double gain_ = 1;          // By which its weights are scaled.
  std::vector<Stmt> before_;
  std::vector<Stmt> steps_;
  std::vector<Stmt> after_;
  std::vector<Shared> shared_;
  std::vector<std::pair<Expr, Expr>> marked_;
};

}  // namespace

Arithmetic prim::RunningSoftmax::arithmetic(std::span<const TraceValue> operands) {
  const auto* weights = operands[3].as<std::string>();
  return weights != nullptr && *weights == "rounded" ? Arithmetic::approximate
                                                     : Arithmetic::standard;
}

LoopRef prim::RunningSoftmax::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  constexpr int64_t kMost = 1 << 20;
  if (std::min(size, parts) < 1 || std::max(size, parts) > kMost)
    refuse(stage, "the size and the parts must be from 1 to {}, not {} and {}", kMost, size, parts);
  if (weights != "wide" && weights != "split" && weights != "rounded")
    refuse(stage, R"(weights must be "wide", "split" or "rounded", not "{}")", weights);
  const Cascade cascade = required_cascade(editor.outline(), stage, OnlineForm::running);
  return editor.handle(RunningForm(editor, cascade, *this).apply());
}

}  // namespace tw
