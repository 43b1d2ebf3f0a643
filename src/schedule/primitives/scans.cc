// Primitives for the stages of a scan, which cannot be moved one at a time.
#include "analysis/scans.h"

#include <string>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/coverage.h"
#include "ir/build.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {

void prim::Distribute::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  const Outline& outline = editor.outline();
  const Sites stages = outline.stages(site);
  const std::vector<Stmt> nests = mapped(stages, [&](const Site* stage) {
    require_sole_writer(outline, stage);
    const std::optional<Coverage> box = coverage_of(outline, site, stage);
    if (!box) {
      refuse(site, "'{}' does not finish a box of elements in each iteration; choose another loop",
             stage->name());
    }
    return nest_covering(*stage->block, *box);
  });
  editor.edit_loop(site, [&](For& own) { own.body = seq(nests); });
  editor.check_stages(mapped(stages, [](const Site* stage) { return stage->block->id; }));
}

BlockRef prim::CacheSteps::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Outline& outline = editor.outline();
  const Buffer buffer = target_of(*stage->block);
  require_sole_writer(outline, stage);
  if (!is_carried(outline, buffer))
    refuse(stage, "'{}' is not a tensor of a scan; use cache_write", buffer->name);
  const Site* nest = child_holding(nullptr, stage);
  const Buffer steps =
      editor.add_temp(buffer->name + "_steps", buffer->dtype, buffer->shape, Scope::global);
  editor.edit_temp(steps, [](Temp& temp) { temp.stays_whole = true; });
  if (find_temp(editor.func(), buffer) != nullptr)
    editor.edit_temp(buffer, [](Temp& temp) { temp.stays_whole = false; });
  editor.edit_store(stage, [&](Store& store) { store.buffer = steps; });
  for (const Site* reader : outline.readers(buffer)) {
    if (!nest->holds(reader)) continue;
    redirect_reads(editor, reader, buffer,
                   [&](const Load& read) { return load(steps, read.indices); });
  }
  Block copy = new_stage(buffer, [&](const std::vector<Expr>& at) { return load(steps, at); });
  copy.name = steps->name;
  place_after_producers(editor, copy, nullptr, true);
  editor.check_stages({copy.id});
  return editor.handle(copy.id);
}

}  // namespace tw
