// Tarjan's search for strongly connected components, which finds them in just that order.
#include "program/gradient/order.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "program/dataflow.h"
#include "support/lists.h"

namespace tw::program {
namespace {

class OpOrderer {
 public:
  explicit OpOrderer(const Program& ops) : ops_(ops), made_(ops.without_ops()) {}

  Program run() && {
    std::set<Buffer> needed;
    for (auto next = mapped(ops_.outputs, [](const Output& o) { return o.tensor; });
         !next.empty();) {
      const Buffer tensor = next.back();
      next.pop_back();
      if (needed.insert(tensor).second) append(next, operands_of(ops_[tensor]));
    }
    // Going in the given order keeps it where that is possible, and the recursion shallow.
    for (const Op& op : ops_.ops()) {
      if (!made_.has(op.tensor) && (op.as<Input>() != nullptr || needed.contains(op.tensor)))
        place(op.tensor);
    }
    made_.outputs = ops_.outputs;
    return std::move(made_);
  }

 private:
  /// Returns the lowest place on the stack that the tensor waits for.
  size_t place(const Buffer& tensor) {
    const size_t own = stack_.size();
    size_t lowest = places_[tensor] = own;
    stack_.push_back(tensor);
    for (const Buffer& operand : operands_of(ops_[tensor])) {
      if (made_.has(operand)) continue;
      lowest = std::min(lowest, places_.contains(operand) ? places_.at(operand) : place(operand));
    }
    if (lowest < own) return lowest;
    std::vector<Buffer> members(stack_.begin() + static_cast<ptrdiff_t>(own), stack_.end());
    stack_.resize(own);
    std::ranges::sort(members, {}, [&](const Buffer& member) { return ops_.position_of(member); });
    for (const Buffer& member : members) {
      Op op = ops_[member];
      if (auto* define = op.as<Define>()) define->is_joint = members.size() > 1;
      made_.add(std::move(op));
    }
    return own;
  }

  const Program& ops_;
  Program made_;
  std::vector<Buffer> stack_;
  std::map<Buffer, size_t> places_;
};

}  // namespace

Program in_order_of_need(const Program& ops) { return OpOrderer(ops).run(); }

}  // namespace tw::program
