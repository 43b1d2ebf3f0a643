#include "ir/intrinsic.h"

#include <algorithm>
#include <numeric>

#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {

std::vector<size_t> Intrinsic::loop_order() const {
  std::vector<size_t> order(stage->axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + static_cast<ptrdiff_t>(rank()), order.end());
  return order;
}

std::vector<size_t> Intrinsic::axes_of(size_t operand) const {
  std::vector<size_t> positions;
  visit<Load>(stage->body, [&](const Load& read) {
    if (read.buffer != operands[operand]) return;
    for (const Expr& index : read.indices) {
      const auto is_index = [&](const Axis& axis) { return axis.var.same_as(index); };
      positions.push_back(std::ranges::find_if(stage->axes, is_index) - stage->axes.begin());
    }
  });
  return positions;
}

std::vector<std::string> intrinsics_in(const Stmt& body) {
  std::vector<std::string> names;
  visit<For>(body, [&](const For& loop) {
    if (loop.intrinsic != nullptr) add_once(names, loop.intrinsic->name);
  });
  return names;
}

}  // namespace tw
