// Primitives that find loops and blocks, and change nothing.
#include "schedule/editor.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

std::vector<BlockRef> handles_of(Editor& editor, const Sites& blocks) {
  return mapped(blocks, [&](const Site* site) { return editor.handle(site->block->id); });
}

/// The stages outside `site` that `neighbours` gives for any stage inside it, in program order.
std::vector<BlockRef> related(Editor& editor, const Site* site,
                              FunctionRef<Sites(const Site*)> neighbours) {
  Sites found;
  for (const Site* stage : editor.outline().stages(site)) append(found, neighbours(stage));
  return handles_of(editor, filtered(editor.outline().stages(), [&](const Site* stage) {
                      return contains(found, stage) && !site->holds(stage);
                    }));
}

}  // namespace

BlockRef prim::GetBlock::apply(Editor& editor) const {
  if (func && *func != editor.func().name) {
    refuse(nullptr, "there is no function '{}'; the kernel is '{}'", *func, editor.func().name);
  }
  std::vector<std::string> names;
  for (const Site& site : editor.outline().sites()) {
    if (site.block == nullptr) continue;
    if (site.name() == name) return editor.handle(site.block->id);
    names.push_back(site.name());
  }
  refuse(nullptr, "there is no block '{}'; the blocks are: {}", name, joined(names));
}

std::vector<LoopRef> prim::GetLoops::apply(Editor& editor) const {
  return mapped(loops_around(editor.block(block)),
                [&](const Site* site) { return editor.handle(site->loop->var); });
}

std::vector<BlockRef> prim::GetChildren::apply(Editor& editor) const {
  Sites blocks;
  for (const Site& site : editor.outline().sites(editor.site(parent)).subspan(1)) {
    if (site.block != nullptr && (blocks.empty() || !blocks.back()->holds(&site)))
      blocks.push_back(&site);
  }
  return handles_of(editor, blocks);
}

std::vector<BlockRef> prim::GetProducers::apply(Editor& editor) const {
  return related(editor, editor.block(block),
                 [&](const Site* s) { return editor.outline().producers(s); });
}

std::vector<BlockRef> prim::GetConsumers::apply(Editor& editor) const {
  return related(editor, editor.block(block),
                 [&](const Site* s) { return editor.outline().readers(target_of(*s->block)); });
}

}  // namespace tw
