// Primitives that choose where a stage is computed.
#include "ir/build.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The consumer's axis for each of the producer's.
Substitution matching_axes(const Site* consumer, const Block& producer) {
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

}  // namespace

void prim::ComputeAt::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  if (editor.resolve(loop) == Slot::kInline) {
    compute_inline(editor, stage);
  } else if (editor.resolve(loop) != Slot::kRoot) {
    compute_at(editor, stage, editor.loop(loop), preserve_unit_loops);
  }
}

void prim::ReverseComputeAt::apply(Editor& editor) const {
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

void prim::ComputeInline::apply(Editor& editor) const {
  compute_inline(editor, editor.stage(block));
}

void prim::ReverseComputeInline::apply(Editor& editor) const {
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

}  // namespace tw
