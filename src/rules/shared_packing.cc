#include "rules/shared_packing.h"

#include <algorithm>
#include <set>

#include "analysis/blocks.h"
#include "ir/print.h"
#include "lower/buffers.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Those that lowering will move to `prepare`.
Sites constant_stages(const Outline& outline) {
  const std::set<Buffer> varying = find_varying(outline.func()).buffers;
  return filtered(outline.stages(),
                  [&](const Site* stage) { return !varying.contains(target_of(*stage->block)); });
}

std::string listed(const std::vector<Expr>& list) {
  return joined(mapped(list, [](const Expr& e) { return to_string(e); }));
}

std::string describe(const Block& block, const Temp& temp) {
  std::string text = temp.buffer->name;
  for (const Axis& axis : block.axes) {
    text += fmt::format(" {} < {}", axis.var->name, to_string(axis.extent));
  }
  text += fmt::format(
      " {} {} stored [{}] -> [{}]", name_of(temp.buffer->dtype), to_string(block.body),
      listed({temp.layout.from.begin(), temp.layout.from.end()}), listed(temp.layout.to));
  if (temp.pad_value.defined()) text += " padded " + to_string(temp.pad_value);
  for (const auto& [dimension, factor, offset] : temp.alignments) {
    text += fmt::format(" aligned {} {} {}", dimension, factor, offset);
  }
  return text;
}

/// A layout's first remainder is the place within a panel.
std::optional<Panel> panel_of(const IndexMap& layout) {
  for (const Expr& index : layout.to) {
    const Binary* remainder = as_binary(index, BinaryOp::floor_mod);
    for (size_t d = 0; remainder != nullptr && d < layout.from.size(); ++d) {
      if (layout.from[d].same_as(remainder->a) && as_int(remainder->b)) {
        return Panel{d, *as_int(remainder->b)};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::string packed_form(const Func& func) {
  const Outline outline(func);
  auto lines = mapped(constant_stages(outline), [&](const Site* stage) {
    return describe(*stage->block, *find_temp(func, target_of(*stage->block)));
  });
  std::ranges::sort(lines);
  return joined(lines, "\n");
}

SharedPacking packing_of(const Schedule& schedule) {
  const Func& func = schedule.func();
  SharedPacking packing{.form = packed_form(func), .decisions = pins_of(schedule.trace())};
  const Outline outline(func);
  for (const Site* stage : constant_stages(outline)) {
    const Store& store = store_of(*stage->block);
    const auto panel = panel_of(find_temp(func, store.buffer)->layout);
    if (!panel) continue;
    // When the rules pack it, a reduction still reads what is to be copied.
    packing.panels[store.buffer->name] = *panel;
    const auto* source = store.value.as<Load>();
    if (source == nullptr) continue;
    packing.panels[source->buffer->name] = *panel;
    for (const Site* reader : outline.readers(store.buffer))
      packing.panels[panel_key(source->buffer, target_of(*reader->block))] = *panel;
  }
  return packing;
}

}  // namespace tw
