// Primitives that mark a loop or a block, and leave the work to lowering.
#include "ir/build.h"
#include "schedule/editor.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kLongestUnroll = 1024;
constexpr int64_t kMostCopies = 4096;
constexpr int64_t kFarthestPrefetch = int64_t{1} << 20;

void set_kind(Editor& editor, const Site* site, LoopKind kind) {
  if (site->loop->kind != LoopKind::serial && site->loop->kind != kind) {
    refuse(site, "the loop is already {}; split it to have both", name_of(site->loop->kind));
  }
  editor.edit_loop(site, [&](For& loop) { loop.kind = kind; });
  if (kind == LoopKind::unrolled) return;
  const Site* marked = editor.now(site);
  std::optional<Violation> violation = check_concurrency(editor.outline(), marked);
  for (const Site* outer : loops_around(marked)) {
    if (!violation) violation = check_nesting(editor.outline(), outer);
  }
  // The loop is shown as the user has it, without the mark.
  if (violation && violation->site == marked) violation->site = site;
  Editor::require(violation);
}

void require_cpu(const Editor& editor, const Site* site, std::string_view remedy) {
  if (editor.target().gpu) refuse(site, "the target is a GPU; {}", remedy);
}

ThreadAxis axis_named(const Site* site, const std::string& thread_axis) {
  for (const auto& axes : {kGridAxes, kBlockAxes}) {
    for (const ThreadAxis axis : axes) {
      if (name_of(axis) == thread_axis) return axis;
    }
  }
  refuse(site, "there is no axis '{}'; use blockIdx or threadIdx, with .x, .y or .z", thread_axis);
}

void add_prefetch(Editor& editor, const Site* site, const std::string& buffer, int64_t distance) {
  std::vector<Buffer> touched;
  for (const Site* stage : editor.outline().stages(site)) {
    for (const Buffer& source : sources_of(*stage->block)) add_once(touched, source);
    add_once(touched, target_of(*stage->block));
  }
  const auto names = mapped(touched, [](const Buffer& b) { return b->name; });
  const size_t position = std::ranges::find(names, buffer) - names.begin();
  if (position == names.size())
    refuse(site, "the loop does not touch '{}', only: {}", buffer, joined(names));
  editor.edit_loop(site, [&](For& f) { f.prefetches.push_back({touched[position], distance}); });
}

void edit_annotations(Editor& editor, const Site* site,
                      FunctionRef<void(std::vector<Annotation>&)> change) {
  if (site->loop != nullptr) {
    editor.edit_loop(site, [&](For& loop) { change(loop.annotations); });
  } else {
    editor.edit_block(site, [&](Block& block) { change(block.annotations); });
  }
}

bool remove_key(std::vector<Annotation>& annotations, const std::string& key) {
  return std::erase_if(annotations, [&](const Annotation& a) { return a.key == key; }) > 0;
}

}  // namespace

void prim::Parallel::apply(Editor& editor) const {
  require_cpu(editor, editor.loop(loop), "bind the loop to blockIdx.x");
  set_kind(editor, editor.loop(loop), LoopKind::parallel);
}

void prim::Bind::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  const std::optional<Gpu>& gpu = editor.target().gpu;
  if (!gpu) refuse(site, "the target is a CPU; use parallel, or schedule for opencl or cuda");
  const ThreadAxis axis = axis_named(site, thread_axis);
  const int64_t most = gpu->max_block.at(dimension_of(axis));
  if (!is_grid_axis(axis) && as_int(site->loop->extent).value_or(kMaxExtent) > most) {
    refuse(site, "its extent is not a constant of at most {}, the limit of {}; split it first",
           most, thread_axis);
  }
  set_kind(editor, site, bound_to(axis));
}

void prim::Vectorize::apply(Editor& editor) const {
  set_kind(editor, editor.loop(loop), LoopKind::vectorized);
}

void prim::Unroll::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  if (as_int(site->loop->extent).value_or(kMaxExtent) > kLongestUnroll) {
    refuse(site, "its extent is not a constant of at most {}; split it first", kLongestUnroll);
  }
  set_kind(editor, site, LoopKind::unrolled);
  for (const Site* stage : editor.outline().stages(editor.now(site))) {
    int64_t copies = 1;
    for (const Site* outer : loops_around(stage)) {
      if (outer->loop->intrinsic != nullptr) break;
      if (outer->loop->kind == LoopKind::unrolled) copies *= *as_int(outer->loop->extent);
      if (copies <= kMostCopies) continue;
      refuse(site, "there would be over {} copies of '{}'; unroll fewer or shorter loops",
             kMostCopies, stage->name());
    }
  }
}

void prim::PrefetchAhead::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  require_cpu(editor, site, "use pipeline on a shared copy");
  if (distance < 1 || distance > kFarthestPrefetch) {
    refuse(site, "the distance must be from 1 to {}, not {}", kFarthestPrefetch, distance);
  }
  add_prefetch(editor, site, buffer, distance);
}

void prim::PrefetchFollowing::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  require_cpu(editor, site, "use pipeline on a shared copy");
  add_prefetch(editor, site, buffer, PrefetchHint::kFollowing);
}

void prim::StreamStores::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  require_cpu(editor, stage, "leave this step out");
  if (reduces(*stage->block))
    refuse(stage, "a reduction reads back what it stores; cache_write it first");
  editor.edit_store(stage, [](Store& store) { store.streaming = true; });
}

BlockRef prim::Blockize::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  if (site->parent != nullptr && site->parent->block != nullptr) {
    refuse(site->parent, "the loop is already in the tile '{}'; use that", site->parent->name());
  }
  const BlockId id = new_block_id();
  editor.replace(
      site, Block{.id = id,
                  .name = editor.unused_name(editor.outline().stages(site).back()->name() + "_o"),
                  .role = BlockRole::tile,
                  .body = *site->stmt});
  return editor.handle(id);
}

void prim::Annotate::apply(Editor& editor) const {
  const auto* whole = std::get_if<int64_t>(&ann_val);
  edit_annotations(editor, editor.site(block_or_loop), [&](std::vector<Annotation>& list) {
    remove_key(list, ann_key);
    list.push_back(
        {ann_key, whole != nullptr ? std::to_string(*whole) : std::get<std::string>(ann_val)});
  });
}

void prim::Unannotate::apply(Editor& editor) const {
  const Site* site = editor.site(block_or_loop);
  edit_annotations(editor, site, [&](std::vector<Annotation>& list) {
    if (!remove_key(list, ann_key)) refuse(site, "it has no annotation '{}'", ann_key);
  });
}

}  // namespace tw
