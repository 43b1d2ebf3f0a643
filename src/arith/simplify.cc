#include "arith/simplify.h"

#include "arith/elimination.h"
#include "arith/rules.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The value of a condition that is the same constant in every lane.
std::optional<bool> truth_of(const Expr& condition) {
  const auto* all_lanes = condition.as<Broadcast>();
  const auto value = as_int(all_lanes != nullptr ? all_lanes->value : condition);
  return value ? std::optional(*value != 0) : std::nullopt;
}

class Simplifier {
 public:
  explicit Simplifier(Facts& facts) : facts_(facts) {}

  Expr simple(Expr e) {
    if (!e.defined() || e.kind() == NodeKind::IntImm) return e;
    if (e.type() == DType::index) {
      const Linear form = linear(e);
      Expr simple = form.to_expr();
      return equal(simple, e) ? e : simple;
    }
    return other(std::move(e));
  }

  Stmt simple(Stmt s) {
    if (s.as<For>() != nullptr) return loop(Ref<For>(std::move(s)));
    if (s.as<If>() != nullptr) return branch(Ref<If>(std::move(s)).take());
    if (const auto* let = s.as<Let>(); let != nullptr && let->value.type() == DType::index) {
      return named_index(Ref<Let>(std::move(s)).take());
    }
    s = map_children(
        std::move(s), [&](Stmt child) { return simple(std::move(child)); },
        [&](Expr e) { return simple(std::move(e)); });
    if (s.as<Seq>() != nullptr) return seq({std::move(s)});
    if (const auto* memory = s.as<Allocate>(); memory != nullptr && !memory->body.defined())
      return {};
    if (const auto* store = s.as<Store>(); store != nullptr && store->mask.defined()) {
      const auto known = truth_of(store->mask);
      if (!known) return s;
      if (!*known) return {};
      Ref<Store> unmasked(std::move(s));
      unmasked.edit().mask = {};
      return unmasked;
    }
    return s;
  }

 private:
  Linear linear(const Expr& e) {
    const Linear written(e);
    Linear form(written.constant);
    for (const auto& [atom, factor] : written.terms) form.add(simple_atom(atom), factor);
    return recombine(std::move(form), facts_);
  }

  Linear simple_atom(const Expr& atom) {
    const auto* node = atom.as<Binary>();
    if (node == nullptr && atom.as<Variable>() == nullptr) return Linear(other(atom));
    if (const Interval range = facts_.bounds(atom);
        range.is_point() && !has_node<CheckedIndex>(atom)) {
      return Linear(range.lo);
    }
    if (node == nullptr) return Linear(atom);
    if (node->op == BinaryOp::mul) return Linear(simple(node->a) * simple(node->b));
    return apply_rules(node->op, linear(node->a), linear(node->b), facts_);
  }

  /// Anything but scalar index arithmetic.
  Expr other(Expr e) {
    if (e.as<Select>() != nullptr) return choice(Ref<Select>(std::move(e)).take());
    if (const auto* both = as_binary(e, BinaryOp::bit_and);
        both != nullptr && e.type() == DType::boolean) {
      return conjunction_of(conjuncts(e));
    }
    e = map_children(std::move(e), [&](Expr child) { return simple(std::move(child)); });
    if (e.dtype() == DType::boolean) {
      if (Expr decided = condition(e); decided.defined()) return decided;
    }
    if (const auto* read = e.as<Load>(); read != nullptr && read->mask.defined()) {
      if (const auto known = truth_of(read->mask)) {
        return *known ? load(read->buffer, read->indices) : number(e.type(), 0);
      }
    } else if (const auto* check = e.as<CheckedIndex>()) {
      if (check->value.type() == DType::index &&
          facts_.proves_in_range(check->value, check->extent))
        return check->value;
    } else if (const auto* conversion = e.as<Cast>()) {
      if (const Expr narrow = without_widening(conversion->value, e.type()); narrow.defined())
        return narrow;
      if (conversion->value.type() == DType::index && is_integer(e.dtype())) {
        if (const auto value = as_int(conversion->value)) return int_imm(e.dtype(), *value);
      }
    }
    return e;
  }

  /// Each condition is simplified knowing those before it.
  Expr conjunction_of(const std::vector<Expr>& conditions) {
    const Facts::Scope scope(facts_);
    std::vector<Expr> kept;
    for (const Expr& each : conditions) {
      // One that reads memory is evaluated even where the others fail.
      if (!slack_of(each) || has_node<Load>(each)) kept.push_back(simple(each));
    }
    for (const Expr& each : conditions) {
      if (!slack_of(each) || has_node<Load>(each)) continue;
      kept.push_back(simple(each));
      facts_.assume(kept.back());
    }
    if (any_of(kept, [](const Expr& each) { return is_const(each, 0); })) return bool_imm(false);
    std::erase_if(kept, [](const Expr& each) { return is_const(each, 1); });
    return conjunction(kept);
  }

  Expr compare_to_zero(const Linear& slack) const {
    if (facts_.proves_nonnegative(slack)) return bool_imm(true);
    if (facts_.proves_nonnegative(slack * -1 + -1)) return bool_imm(false);
    return nonnegative(slack);
  }

  /// A simpler form of a condition whose operands are simple, or nothing.
  Expr condition(const Expr& e) {
    // To decide a comparison with a checked index would be to drop the check.
    if (const auto* test = e.as<Binary>();
        test != nullptr && test->a.type() == DType::index && has_node<CheckedIndex>(e))
      return {};
    if (const auto slack = slack_of(e)) return compare_to_zero(recombine(*slack, facts_));
    if (const auto* inverse = e.as<Unary>()) {
      if (const auto known = truth_of(inverse->a)) return number(e.type(), *known ? 0 : 1);
      if (const auto slack = slack_of(inverse->a)) return nonnegative(*slack * -1 + -1);
    }
    const auto* node = e.as<Binary>();
    if (node == nullptr) return {};
    if (node->op == BinaryOp::bit_and || node->op == BinaryOp::bit_or) {
      const bool decisive = node->op == BinaryOp::bit_or;
      if (const auto a = truth_of(node->a)) return *a == decisive ? node->a : node->b;
      if (const auto b = truth_of(node->b)) return *b == decisive ? node->b : node->a;
    } else if (node->a.type() == DType::index) {
      if (facts_.proves(e)) return bool_imm(true);
      const BinaryOp opposite = node->op == BinaryOp::eq ? BinaryOp::ne : BinaryOp::eq;
      if (facts_.proves(binary(opposite, node->a, node->b))) return bool_imm(false);
    } else if (node->op == BinaryOp::lt || node->op == BinaryOp::le) {
      return lane_condition(*node, e.lanes());
    }
    return {};
  }

  /// A comparison of evenly spaced lanes is decided where its first and last lanes agree.
  Expr lane_condition(const Binary& node, int lanes) {
    if (node.a.dtype() != DType::index) return {};
    const auto lane = [](const Expr& vector, int position) -> Expr {
      if (const auto* steps = vector.as<Ramp>()) return steps->base + steps->stride * position;
      const auto* all_lanes = vector.as<Broadcast>();
      return all_lanes != nullptr ? all_lanes->value : Expr();
    };
    if (!lane(node.a, 0).defined() || !lane(node.b, 0).defined()) return {};
    const auto at = [&](int position) {
      return as_int(simple(binary(node.op, lane(node.a, position), lane(node.b, position))));
    };
    const auto first = at(0);
    return first && first == at(lanes - 1) ? broadcast(bool_imm(*first != 0), lanes) : Expr();
  }

  template <class Node>
  Node knowing(const Expr& condition, bool holds, Node node) {
    const Facts::Scope scope(facts_);
    facts_.assume(condition, holds);
    return simple(std::move(node));
  }

  /// `e` as a narrow float of `type`, if it only widens such floats or picks 0 in their place.
  static Expr without_widening(const Expr& e, Type type) {
    if (!is_narrow_float(type.scalar) || !is_float(e.dtype()) || is_narrow_float(e.dtype()))
      return {};
    if (const auto* wide = e.as<Cast>()) return wide->value.type() == type ? wide->value : Expr();
    const auto* choice = e.as<Select>();
    if (choice == nullptr || !equal(choice->if_false, number(e.type(), 0))) return {};
    const Expr taken = without_widening(choice->if_true, type);
    return taken.defined() ? select(choice->condition, taken, number(type, 0)) : Expr();
  }

  Expr choice(Select parts) {
    Expr condition = simple(std::move(parts.condition));
    if (const auto known = truth_of(condition)) {
      return simple(std::move(*known ? parts.if_true : parts.if_false));
    }
    Expr if_true = knowing(condition, true, std::move(parts.if_true));
    Expr if_false = knowing(condition, false, std::move(parts.if_false));
    return select(std::move(condition), std::move(if_true), std::move(if_false));
  }

  Stmt branch(If parts) {
    Expr condition = simple(std::move(parts.condition));
    if (const auto known = truth_of(condition)) {
      return simple(std::move(*known ? parts.then_body : parts.else_body));
    }
    Stmt then_body = knowing(condition, true, std::move(parts.then_body));
    Stmt else_body = knowing(condition, false, std::move(parts.else_body));
    if (!then_body.defined() && !else_body.defined()) return {};
    return If{std::move(condition), std::move(then_body), std::move(else_body)};
  }

  Stmt named_index(Let parts) {
    parts.value = simple(std::move(parts.value));
    const Facts::Scope scope(facts_);
    facts_.bind(parts.var, facts_.bounds(parts.value));
    parts.body = simple(std::move(parts.body));
    if (!parts.body.defined() && !has_node<CheckedIndex>(parts.value)) return {};
    return parts;
  }

  Stmt loop(Ref<For> node) {
    For& parts = node.edit();
    parts.extent = simple(std::move(parts.extent));
    const Interval count = facts_.bounds(parts.extent);
    if (count.hi <= 0) return {};
    const Facts::Scope scope(facts_, node);
    if (count == Interval::point(1))
      return simple(substitute(std::move(parts.body), {{parts.var, 0}}));
    parts.body = simple(std::move(parts.body));
    return parts.body.defined() ? std::move(node) : Stmt();
  }

  Facts& facts_;
};

}  // namespace

Expr simplify(Expr e, Facts& facts) { return Simplifier(facts).simple(std::move(e)); }

Expr simplify(Expr e) {
  Facts nothing;
  return simplify(std::move(e), nothing);
}

Stmt simplify(Stmt s, Facts& facts) {
  // An open size that is split many times over has conditions without end, none of which must go.
  const ProofBudget budget;
  return Simplifier(facts).simple(std::move(s));
}

}  // namespace tw
