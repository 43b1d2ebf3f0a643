// Primitives that mark a loop or a block, and leave the work to lowering.
#include "ir/build.h"
#include "schedule/define.h"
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
  Verdict verdict = check_concurrency(editor.outline(), marked);
  for (const Site* outer : loops_around(marked)) {
    if (!verdict) verdict = check_nesting(editor.outline(), outer);
  }
  // The loop is shown as the user has it, without the mark.
  if (verdict && verdict->site == marked) verdict->site = site;
  Editor::require(verdict);
}

struct Parallel {
  static constexpr std::string_view called = "parallel";
  static constexpr std::string_view doc = "Run the iterations of `loop` on the thread pool.";
  LoopRef loop;
  TW_FIELDS(loop)

  void apply(Editor& editor) const { set_kind(editor, editor.loop(loop), LoopKind::parallel); }
};

struct Vectorize {
  static constexpr std::string_view called = "vectorize";
  static constexpr std::string_view doc =
      "Run the iterations of `loop` in the lanes of vectors. In a reduction loop, each lane gets "
      "its own accumulator, as does each iteration of an unrolled reduction loop just outside.";
  LoopRef loop;
  TW_FIELDS(loop)

  void apply(Editor& editor) const { set_kind(editor, editor.loop(loop), LoopKind::vectorized); }
};

struct Unroll {
  static constexpr std::string_view called = "unroll";
  static constexpr std::string_view doc =
      "Replace `loop` by one copy of its body for each iteration.";
  LoopRef loop;
  TW_FIELDS(loop)

  void apply(Editor& editor) const {
    const Site* site = editor.loop(loop);
    if (as_int(site->loop->extent).value_or(kMaxExtent) > kLongestUnroll) {
      refuse(site, "its extent is not a constant of at most {}; split it first", kLongestUnroll);
    }
    set_kind(editor, site, LoopKind::unrolled);
    for (const Site* stage : editor.outline().stages(editor.now(site))) {
      int64_t copies = 1;
      for (const Site* outer : loops_around(stage)) {
        if (outer->loop->kind == LoopKind::unrolled) copies *= *as_int(outer->loop->extent);
        if (copies <= kMostCopies) continue;
        refuse(site, "there would be over {} copies of '{}'; unroll fewer or shorter loops",
               kMostCopies, stage->name());
      }
    }
  }
};

struct PrefetchAhead {
  static constexpr std::string_view called = "prefetch";
  static constexpr std::string_view doc =
      "In each iteration of `loop`, start fetching what the iteration `distance` later will touch "
      "of the tensor named `buffer`.";
  static constexpr size_t optional_count = 1;
  LoopRef loop;
  std::string buffer;
  int64_t distance = 1;
  TW_FIELDS(loop, buffer, distance)

  void apply(Editor& editor) const {
    const Site* site = editor.loop(loop);
    if (distance < 1 || distance > kFarthestPrefetch) {
      refuse(site, "the distance must be from 1 to {}, not {}", kFarthestPrefetch, distance);
    }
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
};

struct StreamStores {
  static constexpr std::string_view called = "stream_stores";
  static constexpr std::string_view doc =
      "Let the vector stores of `block` bypass the caches, where their address allows it. It pays "
      "for a tensor that is too large to stay in them.";
  BlockRef block;
  TW_FIELDS(block)

  void apply(Editor& editor) const {
    const Site* stage = editor.stage(block);
    if (reduces(*stage->block))
      refuse(stage, "a reduction reads back what it stores; cache_write it first");
    editor.edit_store(stage, [](Store& store) { store.streaming = true; });
  }
};

struct Blockize {
  static constexpr std::string_view called = "blockize";
  static constexpr std::string_view doc =
      "Wrap `loop` in a tile: a block that stands for the loop and all in it. Loops are not "
      "reordered or fused across a tile's edge.";
  LoopRef loop;
  TW_FIELDS(loop)

  BlockRef apply(Editor& editor) const {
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
};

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

struct Annotate {
  static constexpr std::string_view called = "annotate";
  static constexpr std::string_view doc =
      "Attach a note to a block or a loop, in place of any with that key. It never changes the "
      "code.";
  LoopOrBlock block_or_loop;
  std::string ann_key;
  std::variant<int64_t, std::string> ann_val;
  TW_FIELDS(block_or_loop, ann_key, ann_val)

  void apply(Editor& editor) const {
    const auto* whole = std::get_if<int64_t>(&ann_val);
    edit_annotations(editor, editor.site(block_or_loop), [&](std::vector<Annotation>& list) {
      remove_key(list, ann_key);
      list.push_back(
          {ann_key, whole != nullptr ? std::to_string(*whole) : std::get<std::string>(ann_val)});
    });
  }
};

struct Unannotate {
  static constexpr std::string_view called = "unannotate";
  static constexpr std::string_view doc = "Remove the note `ann_key` from a block or a loop.";
  LoopOrBlock block_or_loop;
  std::string ann_key;
  TW_FIELDS(block_or_loop, ann_key)

  void apply(Editor& editor) const {
    const Site* site = editor.site(block_or_loop);
    edit_annotations(editor, site, [&](std::vector<Annotation>& list) {
      if (!remove_key(list, ann_key)) refuse(site, "it has no annotation '{}'", ann_key);
    });
  }
};

}  // namespace

std::vector<Primitive> marking_primitives() {
  return define<Parallel, Vectorize, Unroll, PrefetchAhead, StreamStores, Blockize, Annotate,
                Unannotate>();
}

}  // namespace tw
