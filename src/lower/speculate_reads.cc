#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/facts.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

// A longer side costs more than a branch that is mispredicted half of the time.
constexpr int kMostSpeculated = 8;

int work_of(const Expr& e) {
  if (e.as<Load>() != nullptr) return 1;
  const auto* function = e.as<Unary>();
  const auto* pair = e.as<Binary>();
  const std::array slow = {BinaryOp::div, BinaryOp::floor_div, BinaryOp::floor_mod, BinaryOp::pow,
                           BinaryOp::atan2};
  if ((function != nullptr && is_math_function(function->op)) ||
      (pair != nullptr && contains(slow, pair->op)))
    return kMostSpeculated + 1;
  int work = e.dtype() != DType::index && (function != nullptr || pair != nullptr) ? 1 : 0;
  each_child(e, [&](const Expr& child) { work += work_of(child); });
  return work;
}

/// A test for an infinity nearly always has one answer.
bool is_hard_to_predict(const Expr& condition) {
  return holds_data(condition) &&
         !any_node<FloatImm>(condition, [](const FloatImm& c) { return std::isinf(c.value); });
}

class Speculator {
 public:
  explicit Speculator(const Func& func) : facts_(func) {}

  Stmt run(Stmt s) {
    const Facts::Scope scope(facts_, s);
    if (const auto* branch = s.as<If>()) {
      return If{branch->condition, under(branch->condition, true, branch->then_body),
                under(branch->condition, false, branch->else_body)};
    }
    const auto* store = s.as<Store>();
    stored_ = store != nullptr ? load(store->buffer, store->indices) : Expr();
    if (const auto* let = s.as<Let>(); let != nullptr && let->var.type() == DType::index)
      facts_.bind(let->var, facts_.bounds(let->value));
    Substitution lets;
    s = map_children(
        std::move(s), [&](Stmt child) { return run(std::move(child)); },
        [&](Expr child) { return evaluated(std::move(child), lets); });
    return with_lets(lets, std::move(s));
  }

 private:
  Stmt under(const Expr& condition, bool holds, const Stmt& body) {
    const Facts::Scope scope(facts_);
    facts_.assume(condition, holds);
    return body.defined() ? run(body) : body;
  }

  /// `e` is evaluated whenever its statement is.
  Expr evaluated(Expr e, Substitution& lets) {
    if (e.lanes() > 1 || e.as<ReduceLanes>() != nullptr) return unmasked(std::move(e));
    const auto* choice = e.as<Select>();
    if (choice == nullptr) {
      return map_children(std::move(e),
                          [&](Expr child) { return evaluated(std::move(child), lets); });
    }
    Expr condition = evaluated(choice->condition, lets);
    if (!is_hard_to_predict(choice->condition) || !is_harmless(choice->if_true) ||
        !is_harmless(choice->if_false))
      return select(condition, choice->if_true, choice->if_false);
    // Each check gets a copy of it, and nested choices would multiply those.
    if (has_node<CheckedIndex>(choice->if_true) || has_node<CheckedIndex>(choice->if_false))
      condition = add_let(lets, "chosen", condition);
    const auto ahead = [&](const Expr& side, const Expr& is_taken) -> Expr {
      if (!holds_data(side)) return side;
      return add_let(lets, "side", evaluated(checked_only_if(is_taken, side), lets));
    };
    const Expr if_true = ahead(choice->if_true, condition);
    return select(condition, if_true, ahead(choice->if_false, negation(condition)));
  }

  Expr unmasked(Expr e) const {
    return rewrite<Load>(std::move(e), [&](const Ref<Load>& read) -> Expr {
      const auto* lanes = read->indices[0].as<Ramp>();
      if (lanes == nullptr || !read->mask.defined() || !holds_data(read->mask) ||
          holds_data(read->indices[0]))
        return read;
      const Expr& size = read->buffer->shape[0];
      const Expr last = lanes->base + lanes->stride * (read->mask.lanes() - 1);
      if (!facts_.proves_in_range(lanes->base, size) || !facts_.proves_in_range(last, size))
        return read;
      const Expr whole = load(read->buffer, read->indices);
      return select(read->mask, whole, number(whole.type(), 0));
    });
  }

  bool is_clamped(const CheckedIndex& check) const {
    const Binary* upper = as_binary(check.value, BinaryOp::min);
    const Binary* lower = upper != nullptr ? as_binary(upper->a, BinaryOp::max) : nullptr;
    const auto last = lower != nullptr && is_const(lower->b, 0) ? as_int(upper->b) : std::nullopt;
    return last && facts_.proves_in_range(*last, check.extent);
  }

  /// A side that is not taken has 0 for each subscript that could fail its check.
  Expr checked_only_if(const Expr& is_taken, const Expr& side) const {
    return rewrite<CheckedIndex>(side, [&](const Ref<CheckedIndex>& check) -> Expr {
      if (is_clamped(*check)) return check;
      const Expr value = cast(DType::i64, check->value);
      const Expr all_bits = unary(UnaryOp::neg, cast(DType::i64, is_taken));
      return checked_index(binary(BinaryOp::bit_and, value, all_bits), check->extent, check->place);
    });
  }

  /// Whether it is short, has an element for each check to find, and stays inside its buffers.
  bool is_harmless(const Expr& side) {
    if (work_of(side) > kMostSpeculated ||
        any_node<CheckedIndex>(
            side, [&](const CheckedIndex& check) { return !facts_.proves(lt(0, check.extent)); }))
      return false;
    bool is_inside = true;
    each_read(side, [&](const Load& read, const std::vector<Expr>& path) {
      const Facts::Scope scope(facts_);
      for (const Expr& condition : path) facts_.assume(condition);
      is_inside = is_inside && read.indices[0].lanes() == 1 &&
                  (facts_.proves_in_range(read.indices[0], read.buffer->shape[0]) ||
                   (stored_.defined() && equal(load(read.buffer, read.indices), stored_)));
    });
    return is_inside;
  }

  Facts facts_;
  Expr stored_;  // The element that the statement in hand writes.
};

}  // namespace

Func speculate_reads(Func func) {
  if (func.body.defined()) func.body = Speculator(func).run(std::move(func.body));
  return func;
}

}  // namespace tw
