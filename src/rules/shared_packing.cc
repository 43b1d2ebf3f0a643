#include "rules/shared_packing.h"

#include <algorithm>
#include <array>
#include <set>

#include "analysis/blocks.h"
#include "ir/print.h"
#include "rules/instance.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The decisions, other than a tile's, that can change what is computed from constants.
constexpr std::array kRewrites = {".winograd", ".intrinsic", ".inline", ".turn_"};

/// The stages of the nests that neither read what varies nor depend on an open size.
Sites constant_stages(const Outline& outline) {
  const Func& func = outline.func();
  std::set<Buffer> varying;
  for (const Param& param : func.params) {
    if (param.role != ParamRole::constant) varying.insert(param.buffer);
  }
  for (const Temp& temp : func.temps) {
    if (temp.per_call) varying.insert(temp.buffer);
  }
  const auto varies = [&](const Buffer& buffer) { return varying.contains(buffer); };
  Sites constant;
  for (const Site* nest : outline.children(nullptr)) {
    const Sites stages = outline.stages(nest);
    const bool is_constant = !any_of(func.sizes, [&](const Size& size) {
      return uses(*nest->stmt, size.var);
    }) && !any_of(stages, [&](const Site* stage) {
      return varies(target_of(*stage->block)) || any_of(sources_of(*stage->block), varies);
    });
    for (const Site* stage : stages) {
      if (is_constant) {
        constant.push_back(stage);
      } else {
        varying.insert(target_of(*stage->block));
      }
    }
  }
  return constant;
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
  SharedPacking packing{packed_form(func)};
  const Outline outline(func);
  for (const Site* stage : constant_stages(outline)) {
    const Store& store = store_of(*stage->block);
    const auto panel = panel_of(find_temp(func, store.buffer)->layout);
    if (!panel) continue;
    // When the rules pack it, a reduction still reads what is to be copied.
    packing.panels[store.buffer->name] = *panel;
    if (const auto* source = store.value.as<Load>()) packing.panels[source->buffer->name] = *panel;
  }
  packing.rewrites = genes_of(schedule.trace());
  std::erase_if(packing.rewrites, [](const auto& gene) {
    return !any_of(kRewrites,
                   [&](const char* kind) { return gene.first.find(kind) != std::string::npos; });
  });
  return packing;
}

}  // namespace tw
