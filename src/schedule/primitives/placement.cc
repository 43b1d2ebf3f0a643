// Primitives that choose where a stage is computed.
#include "ir/build.h"
#include "schedule/define.h"
#include "schedule/nests.h"
#include "support/lists.h"

namespace tw {
namespace {

/// for i: b(i); for i: for r < 3: c(i, r)    =>    for i: for j < 3: b(i + j); for r < 3: c(i, r)
struct ComputeAt {
  static constexpr std::string_view called = "compute_at";
  static constexpr std::string_view doc =
      "Move `block` into `loop`, a loop of its readers, and compute there just what one iteration "
      "reads. The block gets new loops, one for each axis, less those that would run once.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  LoopRef loop;
  bool preserve_unit_loops = false;
  TW_FIELDS(block, loop, preserve_unit_loops)

  void apply(Editor& editor) const {
    const Site* stage = editor.stage(block);
    if (editor.resolve(loop) == Slot::kInline) {
      compute_inline(editor, stage);
    } else if (editor.resolve(loop) != Slot::kRoot) {
      compute_at(editor, stage, editor.loop(loop), preserve_unit_loops);
    }
  }
};

/// for i: for k: b(i, k); for i: c(i)    =>    for i: for k: b(i, k); c(i)
struct ReverseComputeAt {
  static constexpr std::string_view called = "reverse_compute_at";
  static constexpr std::string_view doc =
      "Move `block` into `loop`, a loop of a producer, and compute there just what one iteration "
      "makes ready. The block gets new loops, as in `compute_at`.";
  static constexpr size_t optional_count = 1;
  BlockRef block;
  LoopRef loop;
  bool preserve_unit_loops = false;
  TW_FIELDS(block, loop, preserve_unit_loops)

  void apply(Editor& editor) const {
    const Site* stage = editor.stage(block);
    const Site* site = editor.loop(loop);
    require_sole_writer(editor.outline(), stage);
    if (editor.outline().stages(site) == Sites{stage}) {
      refuse(site, "this is a loop of '{}' itself; choose a loop of a producer", stage->name());
    }
    editor.replace(stage, {});
    place_after_producers(editor, *stage->block, site, preserve_unit_loops);
    editor.check_stages({stage->block->id});
  }
};

/// b[i] = 2 * a[i]; c[i] = b[i] + 1    =>    c[i] = 2 * a[i] + 1, in the loops of c
struct ComputeInline {
  static constexpr std::string_view called = "compute_inline";
  static constexpr std::string_view doc =
      "Remove `block`, and compute its expression wherever its tensor is read.";
  BlockRef block;
  TW_FIELDS(block)

  void apply(Editor& editor) const { compute_inline(editor, editor.stage(block)); }
};

/// b[i] = 2 * a[i]; c[i] = b[i] + 1    =>    c[i] = 2 * a[i] + 1, in the loops of b
struct ReverseComputeInline {
  static constexpr std::string_view called = "reverse_compute_inline";
  static constexpr std::string_view doc =
      "Remove `block`, and compute its expression in its last producer, which it must read one "
      "element to one. That block then writes this one's tensor.";
  BlockRef block;
  TW_FIELDS(block)

  void apply(Editor& editor) const {
    const Outline& outline = editor.outline();
    const Site* consumer = editor.stage(block);
    const Sites producers = outline.producers(consumer);
    if (producers.empty())
      refuse(consumer, "'{}' reads only inputs; use compute_inline", consumer->name());
    const Site* producer = *std::ranges::max_element(producers);
    const Buffer& buffer = target_of(*producer->block);
    for (const Site* stage : {consumer, producer}) {
      require_sole_writer(outline, stage);
      if (reduces(*stage->block))
        refuse(stage, "'{}' is a reduction; use reverse_compute_at", stage->name());
    }
    if (find_param(editor.func(), buffer) != nullptr || outline.readers(buffer).size() > 1 ||
        producer >= consumer) {
      refuse(producer,
             "'{}' is an output or has other readers, so it must be stored; use "
             "reverse_compute_at",
             buffer->name);
    }

    Block merged = *consumer->block;
    const Substitution axes = matching_axes(consumer, *producer->block);
    for (size_t d = 0; d < axes.size(); ++d) {
      for (Axis& axis : merged.axes) {
        if (axis.var.same_as(axes[d].second)) axis.binding = producer->block->axes[d].binding;
      }
    }
    Store store = store_of(merged);
    const Expr produced = substitute(store_of(*producer->block).value, axes);
    store.value = rewrite<Load>(std::move(store.value), [&](Ref<Load> read) -> Expr {
      return read->buffer == buffer ? produced : Expr(read);
    });
    merged.id = producer->block->id;
    merged.name = producer->name();
    merged.guard = producer->block->guard;
    merged.body = std::move(store);
    editor.replace(consumer, {});
    editor.replace(producer, std::move(merged));
    editor.remove_temp(buffer);
    editor.check_stages({producer->block->id});
  }

  /// The consumer's axis for each of the producer's.
  static Substitution matching_axes(const Site* consumer, const Block& producer) {
    const std::vector<const Load*> reads = loads_of(*consumer->block, target_of(producer));
    std::vector<Axis> unmatched = consumer->block->axes;
    Substitution axes;
    for (size_t d = 0; d < producer.axes.size(); ++d) {
      const Expr& index = reads[0]->indices[d];
      const bool agreed =
          all_of(reads, [&](const Load* read) { return read->indices[d].same_as(index); });
      const size_t matches = std::erase_if(unmatched, [&](const Axis& axis) {
        return axis.var.same_as(index) && Linear(axis.extent) == Linear(producer.axes[d].extent);
      });
      if (agreed && matches == 1) axes.emplace_back(producer.axes[d].var, index);
    }
    if (axes.size() != producer.axes.size() || !unmatched.empty()) {
      refuse(consumer,
             "'{}' does not read '{}' one element to one; use compute_inline on the producer",
             consumer->name(), producer.name);
    }
    return axes;
  }
};

}  // namespace

std::vector<Primitive> placement_primitives() {
  return define<ComputeAt, ReverseComputeAt, ComputeInline, ReverseComputeInline>();
}

}  // namespace tw
