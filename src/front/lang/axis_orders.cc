#include "front/lang/axis_orders.h"

#include <utility>

#include "front/lang/syntax.h"
#include "support/lists.h"

namespace tw::lang {
namespace {

template <class Item>
void reorder(std::vector<Item>& items, const std::string& tensor, const AxisOrders& orders) {
  if (const auto order = orders.find(tensor); order != orders.end())
    items = mapped(order->second, [&](size_t axis) { return std::move(items[axis]); });
}

void reorder_subscripts(std::vector<Term>& subscripts, const std::string& tensor,
                        const AxisOrders& orders) {
  if (!orders.contains(tensor)) return;
  for (size_t axis = 0; axis < subscripts.size(); ++axis) subscripts[axis].written_axis = axis;
  reorder(subscripts, tensor, orders);
}

void reorder_reads(Term& term, const AxisOrders& orders) {
  each_part(term, [&](Term& part) { reorder_reads(part, orders); });
  if (term.kind == Term::Kind::read) reorder_subscripts(term.operands, term.word, orders);
}

}  // namespace

void reorder_axes(KernelSyntax& kernel, const AxisOrders& orders) {
  if (orders.empty()) return;
  each_declaration(
      kernel, [&](TensorDeclaration& tensor) { reorder(tensor.shape, tensor.name.text, orders); });
  for (Definition& definition : kernel.definitions) {
    each_term(definition, [&](Term& term) { reorder_reads(term, orders); });
    if (definition.scatter) {
      reorder_subscripts(definition.scatter->subscripts, definition.tensor.text, orders);
    } else {
      reorder(definition.indices, definition.tensor.text, orders);
    }
  }
}

}  // namespace tw::lang
