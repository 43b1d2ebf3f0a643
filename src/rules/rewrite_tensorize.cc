#include "rules/rewrite_tensorize.h"

#include <algorithm>
#include <map>

#include "analysis/blocks.h"
#include "schedule/intrinsics.h"
#include "schedule/primitives.h"

namespace tw {
namespace {

/// Names are unique only within a function.
struct Marked {
  size_t function;
  std::string block;
  std::string intrinsic;
  std::optional<std::string> initialiser;  ///< If it has one whose innermost loop is still plain.
};

std::optional<std::string> initialiser_beside(const Outline& outline, const Site* stage) {
  for (const Site* writer : outline.writers(target_of(*stage->block))) {
    const Site* loop = writer->parent;
    if (writer->block->role == BlockRole::init && loop != nullptr && loop->loop != nullptr &&
        loop->loop->kind == LoopKind::serial && outline.stages(loop).size() == 1) {
      return writer->name();
    }
  }
  return std::nullopt;
}

std::vector<Marked> collect(std::span<const Schedule> module) {
  std::vector<Marked> found;
  for (size_t function = 0; function < module.size(); ++function) {
    const Outline outline(module[function].func());
    for (const Site& site : outline.sites()) {
      const auto intrinsic = site.block != nullptr ? tensorize_mark(*site.block) : std::nullopt;
      if (!intrinsic) continue;
      found.push_back({function, site.name(), *intrinsic,
                       initialiser_beside(outline, outline.stages(&site).back())});
    }
  }
  return found;
}

}  // namespace

std::optional<std::string> tensorize_mark(const Block& block) {
  const auto mark = std::ranges::find(block.annotations, kTensorizeMark, &Annotation::key);
  return mark == block.annotations.end() ? std::nullopt : std::optional(mark->value);
}

const TileRegisters* marked_tiles(const Block& block) {
  const auto mark = tensorize_mark(block);
  const Intrinsic* intrinsic = mark ? find_intrinsic(*mark) : nullptr;
  return intrinsic != nullptr ? intrinsic->tiles : nullptr;
}

void rewrite_tensorize(std::span<Schedule> module, bool vectorize_initialisers) {
  std::map<size_t, Schedule> rewritten;
  for (const Marked& marked : collect(module)) {
    Schedule& s = rewritten.try_emplace(marked.function, module[marked.function]).first->second;
    const BlockRef block = s.apply<prim::GetBlock>(marked.block);
    s.apply<prim::Unannotate>(block, kTensorizeMark);
    s.apply<prim::Tensorize>(block, marked.intrinsic);
    if (!vectorize_initialisers || !marked.initialiser) continue;
    const BlockRef initialiser = s.apply<prim::GetBlock>(*marked.initialiser);
    s.apply<prim::Vectorize>(s.apply<prim::GetLoops>(initialiser).back());
  }
  for (const auto& [function, schedule] : rewritten) module[function] = schedule;
}

}  // namespace tw
