#include "program/faults.h"

#include "arith/linear.h"
#include "ir/build.h"
#include "program/formulas.h"
#include "support/lists.h"

namespace tw::program {

void add_all(Faults& faults, const Faults& more) {
  for (const Expr& fault : more) find_or_add(faults, fault);
}

Expr greatest(std::span<const Expr> faults) {
  if (faults.size() <= 1) return faults.empty() ? number(kFault, 0) : faults[0];
  const size_t half = faults.size() / 2;
  return binary(BinaryOp::max, greatest(faults.first(half)), greatest(faults.subspan(half)));
}

Faults of_choice(const Expr& condition, Faults if_true, Faults if_false) {
  Faults faults =
      filtered(if_true, [&](const Expr& fault) { return contains_equal(if_false, fault); });
  for (Faults* side : {&if_true, &if_false})
    std::erase_if(*side, [&](const Expr& fault) { return contains_equal(faults, fault); });
  if (!if_true.empty() || !if_false.empty())
    faults.push_back(select(condition, greatest(if_true), greatest(if_false)));
  return faults;
}

Expr is_inside(const Expr& subscript, const Expr& extent) {
  return conjunction(std::array{le(number(subscript.type(), 0), subscript),
                                lt(subscript, converted(subscript.dtype(), extent))});
}

Expr fault_unless_inside(const Expr& subscript, const Expr& extent, int64_t check) {
  return select(is_inside(subscript, extent), number(kFault, 0), number(kFault, check));
}

}  // namespace tw::program
