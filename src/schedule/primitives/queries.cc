// Primitives that find loops and blocks, and change nothing.
#include "schedule/define.h"
#include "support/lists.h"

namespace tw {
namespace {

std::vector<BlockRef> handles_of(Editor& editor, const Sites& blocks) {
  return mapped(blocks, [&](const Site* site) { return editor.handle(site->block->id); });
}

struct GetBlock {
  static constexpr std::string_view called = "block";
  static constexpr std::string_view doc =
      "The block called `name`. A stage's block is named after its tensor. `func`, if given, "
      "must name the kernel.";
  static constexpr size_t optional_count = 1;
  std::string name;
  std::optional<std::string> func;
  TW_FIELDS(name, func)

  BlockRef apply(Editor& editor) const {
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
};

struct GetLoops {
  static constexpr std::string_view called = "loops";
  static constexpr std::string_view doc = "The loops around `block`, outermost first.";
  BlockRef block;
  TW_FIELDS(block)

  std::vector<LoopRef> apply(Editor& editor) const {
    return mapped(loops_around(editor.block(block)),
                  [&](const Site* site) { return editor.handle(site->loop->var); });
  }
};

struct GetChildren {
  static constexpr std::string_view called = "children";
  static constexpr std::string_view doc =
      "The outermost blocks inside a loop or a tile, in the order that they run.";
  LoopOrBlock parent;
  TW_FIELDS(parent)

  std::vector<BlockRef> apply(Editor& editor) const {
    Sites blocks;
    for (const Site& site : editor.outline().sites(editor.site(parent)).subspan(1)) {
      if (site.block != nullptr && (blocks.empty() || !blocks.back()->holds(&site)))
        blocks.push_back(&site);
    }
    return handles_of(editor, blocks);
  }
};

/// The stages outside `site` that `neighbours` gives for any stage inside it, in program order.
std::vector<BlockRef> related(Editor& editor, const Site* site,
                              FunctionRef<Sites(const Site*)> neighbours) {
  Sites found;
  for (const Site* stage : editor.outline().stages(site)) append(found, neighbours(stage));
  return handles_of(editor, filtered(editor.outline().stages(), [&](const Site* stage) {
                      return contains(found, stage) && !site->holds(stage);
                    }));
}

struct GetProducers {
  static constexpr std::string_view called = "producers";
  static constexpr std::string_view doc = "The blocks that compute what `block` reads.";
  BlockRef block;
  TW_FIELDS(block)

  std::vector<BlockRef> apply(Editor& editor) const {
    return related(editor, editor.block(block),
                   [&](const Site* s) { return editor.outline().producers(s); });
  }
};

struct GetConsumers {
  static constexpr std::string_view called = "consumers";
  static constexpr std::string_view doc = "The blocks that read what `block` computes.";
  BlockRef block;
  TW_FIELDS(block)

  std::vector<BlockRef> apply(Editor& editor) const {
    return related(editor, editor.block(block),
                   [&](const Site* s) { return editor.outline().readers(target_of(*s->block)); });
  }
};

}  // namespace

std::vector<Primitive> query_primitives() {
  return define<GetBlock, GetLoops, GetChildren, GetProducers, GetConsumers>();
}

}  // namespace tw
