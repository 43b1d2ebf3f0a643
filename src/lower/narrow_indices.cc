#include <cstdint>
#include <utility>

#include "analysis/value_range.h"
#include "arith/facts.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/passes.h"

namespace tw {
namespace {

class IndexNarrower {
 public:
  explicit IndexNarrower(const Func& func) : facts_(func) {}

  Stmt stmt(Stmt s) {
    const Facts::Scope scope(facts_, s);
    if (const auto* let = s.as<Let>(); let != nullptr && let->var.type() == DType::index)
      facts_.bind(let->var, facts_.bounds(let->value));
    return map_children(
        std::move(s), [&](Stmt child) { return stmt(std::move(child)); },
        [&](Expr e) {
          return rewrite_exprs(std::move(e), [&](Expr part) { return use(std::move(part)); });
        });
  }

 private:
  /// A cast or a comparison of indices takes them narrow if it can.
  Expr use(Expr e) const {
    if (e.lanes() == 1 || e.dtype() == DType::index) return e;
    if (const auto* node = e.as<Cast>(); node != nullptr && fits(node->value)) {
      if (is_float(e.dtype()) || is_computed(node->value))
        return cast(e.dtype(), narrowed(node->value));
    }
    const auto* node = e.as<Binary>();
    if (node != nullptr && (is_computed(node->a) || is_computed(node->b)) && fits(node->a) &&
        fits(node->b))
      return binary(node->op, narrowed(node->a), narrowed(node->b));
    return e;
  }

  /// Whether it takes arithmetic in each lane, as a ramp does not.
  static bool is_computed(const Expr& e) { return e.as<Binary>() != nullptr; }

  bool fits(const Expr& e) const {
    return e.dtype() == DType::index && is_within(facts_.bounds(e), range_of_type(DType::i32));
  }

  /// An index that fits, as an `i32`.
  Expr narrowed(const Expr& e) const {
    if (const auto* node = e.as<Broadcast>()) return broadcast(narrowed(node->value), e.lanes());
    if (const auto value = as_int(e)) return int_imm(DType::i32, *value);
    const auto* node = e.as<Binary>();
    if (node == nullptr || e.lanes() == 1 || !fits(node->a) || !fits(node->b))
      return cast(DType::i32, e);
    return binary(node->op, narrowed(node->a), narrowed(node->b));
  }

  Facts facts_;
};

}  // namespace

Func narrow_indices(Func func) {
  func.body = IndexNarrower(func).stmt(std::move(func.body));
  return func;
}

}  // namespace tw
