// Primitives that add a stage which copies a tensor.
#include <array>
#include <ranges>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "analysis/padding.h"
#include "analysis/region.h"
#include "analysis/terms.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/operands.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

Block copy_stage(const Buffer& to, const Buffer& from) {
  return new_stage(to, [&](const std::vector<Expr>& indices) { return load(from, indices); });
}

/// Places a new stage that reads `source` on behalf of `readers`, as far out as the source is
/// ready.
BlockRef place_copy(Editor& editor, const Block& copy, const Buffer& source, const Sites& readers) {
  const Sites all = mapped(readers, [&](const Site* reader) { return editor.now(reader); });
  place_before_readers(editor, copy, innermost_shared(all, editor.outline().definers(source)),
                       true);
  editor.check_stages({copy.id});
  return editor.handle(copy.id);
}

BlockRef cache_write(Editor& editor, const Site* stage, const std::string& suffix, Scope scope) {
  const Buffer buffer = target_of(*stage->block);
  const Sites writers = editor.outline().writers(buffer);
  const Buffer cache =
      editor.add_temp(buffer->name + "_" + suffix, buffer->dtype, buffer->shape, scope);
  const Site* loop =
      innermost_shared(editor.outline().definers(buffer), editor.outline().readers(buffer));
  for (const Site* writer : writers)
    editor.edit_store(writer, [&](Store& store) { store.buffer = cache; });
  Block copy = copy_stage(buffer, cache);
  copy.name = cache->name;
  place_after_producers(editor, copy, loop, true);
  editor.check_stages({copy.id});
  return editor.handle(copy.id);
}

/// A copy of all that a stage reads at some subscripts, wherever those reach.
struct PaddedCopy {
  PaddedCopy(Editor& editor, const Site* stage, const Buffer& source, DType type,
             const std::vector<Expr>& subscripts) {
    Facts facts(editor.func());
    const auto domain =
        mapped(stage->block->axes, [](const Axis& a) { return Iterator{a.var, a.extent}; });
    std::vector<Expr> shifted;
    for (const Expr& index : subscripts) {
      const auto range = range_of(index, domain, facts);
      if (!range)
        refuse(stage, "a subscript of '{}' has no known range; use cache_read", source->name);
      region.push_back(*range);
      shifted.push_back(simplify(index - range->min));
    }
    buffer =
        editor.add_temp(source->name + "_padded", type,
                        mapped(region, [](const Range& r) { return r.extent; }), Scope::global);
    element = load(buffer, shifted);
  }

  Region region;
  Buffer buffer;
  Expr element;  ///< At those subscripts.
};

BlockRef cache_unfolded(Editor& editor, const Site* stage, const Buffer& source) {
  const auto reads = filtered(folded_reads(editor.func(), *stage->block),
                              [&](const FoldedRead& r) { return r.read->buffer == source; });
  if (reads.empty()) {
    refuse(
        stage,
        "no read of '{}' is under bounds on its own subscripts, or has them folded; use cache_read",
        source->name);
  }
  const FoldedRead& folded = reads[0];
  const PaddedCopy cache(editor, stage, source, source->dtype, folded.lines);
  redirect_reads(editor, stage, source, [&](const Load& read) {
    return equal(read.indices, folded.read->indices) ? cache.element : load(source, read.indices);
  });
  const Block copy = new_stage(cache.buffer, [&](const std::vector<Expr>& at) {
    Substitution places;
    for (size_t d = 0; d < at.size(); ++d)
      places.emplace_back(folded.places[d], at[d] + cache.region[d].min);
    return simplify(load(source, substitute(folded.subscripts, places)));
  });
  return place_copy(editor, copy, source, {stage});
}

Expr picked_read(const Site* stage, const Buffer& source, int64_t access) {
  std::vector<Expr> distinct;
  for (const Load* read : loads_of(*stage->block, source))
    find_or_add(distinct, load(source, read->indices));
  if (access < 0 || access >= std::ssize(distinct)) {
    refuse(stage, "'{}' reads '{}' at {} subscripts, so there is no access {}", stage->name(),
           source->name, distinct.size(), access);
  }
  return distinct[access];
}

}  // namespace

BlockRef prim::CacheRead::apply(Editor& editor) const {
  Sites readers = {editor.stage_in(block)};
  const Buffer source = read_buffer(readers[0], read_buffer_index);
  for (const BlockRef other : consumer_blocks.value_or(std::vector<BlockRef>())) {
    add_once(readers, editor.stage(other));
    if (!contains(sources_of(*readers.back()->block), source)) {
      refuse(readers.back(), "'{}' does not read '{}'; leave it out", readers.back()->name(),
             source->name);
    }
  }
  const Buffer cache = editor.add_temp(source->name + "_" + storage_scope, source->dtype,
                                       source->shape, scope_named(storage_scope, editor.target()));
  const Expr picked = access ? picked_read(readers[0], source, *access) : Expr();
  for (const Site* reader : readers) {
    // Simplifying would make two accesses of `x[t] if t == 0 else f(x[t])`.
    editor.edit_store(reader, [&](Store& store) {
      store.value = rewrite<Load>(std::move(store.value), [&](const Ref<Load>& read) -> Expr {
        const bool stays = access && reader == readers[0] && !equal(Expr(read), picked);
        return read->buffer != source || stays ? Expr(read) : load(cache, read->indices);
      });
    });
  }
  return place_copy(editor, copy_stage(cache, source), source, readers);
}

BlockRef prim::CacheWrite::apply(Editor& editor) const {
  const Site* stage = editor.stage_in(block);
  written_buffer(stage, write_buffer_index);
  return cache_write(editor, stage, storage_scope, scope_named(storage_scope, editor.target()));
}

namespace {

/// A read as it can be made at every point of its axes: 0 where it is out of bounds.
std::optional<Expr> safe_element(const Func& func, const Block& block, const Load& read) {
  Expr element = load(read.buffer, read.indices);
  if (is_always_in_bounds(func, block, read)) return element;
  if (any_of(read.indices, holds_data)) {
    // Under the same conditions, the copy makes just the checks that the block did.
    std::vector<std::vector<Expr>> paths;
    each_read(store_of(block).value, [&](const Load& own, const std::vector<Expr>& path) {
      if (own.buffer == read.buffer) paths.push_back(path);
    });
    const auto is_own = [&](const Axis& axis) {
      return uses(element, axis.var) || (as_int(axis.extent) > 0 && !any_uses(paths[0], axis.var));
    };
    if (paths.size() > 1 || !all_of(block.axes, is_own)) return std::nullopt;
    Expr value = element;
    for (const Expr& condition : std::views::reverse(paths[0]))
      value = select(condition, value, number(element.type(), 0));
    return value;
  }
  const Facts facts = facts_on_axes(func, block);
  std::vector<Expr> bounds;
  for (size_t d = 0; d < read.indices.size(); ++d)
    append(bounds, std::array{le(0, read.indices[d]), lt(read.indices[d], read.buffer->shape[d])});
  std::erase_if(bounds, [&](const Expr& bound) { return facts.proves(bound); });
  return select(conjunction(bounds), element, number(element.type(), 0));
}

}  // namespace

BlockRef prim::Reindex::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Buffer source = picked_buffer(stage, buffer);
  if (source == target_of(*stage->block))
    return cache_write(editor, stage, "reindex", Scope::global);
  const std::vector<const Load*> reads = loads_of(*stage->block, source);
  const Expr element = load(source, reads[0]->indices);
  if (!all_of(reads, [&](const Load* read) { return equal(read->indices, reads[0]->indices); })) {
    refuse(stage, "'{}' reads '{}' at several subscripts; use cache_read", stage->name(),
           source->name);
  }
  const std::optional<Expr> value = safe_element(editor.func(), *stage->block, *reads[0]);
  if (!value) {
    refuse(stage,
           "the read of '{}' has a subscript from data that only a condition keeps in bounds or "
           "from failing its check; use cache_read",
           source->name);
  }
  const std::vector<Axis> axes = axes_used_by(element, *stage->block);
  const Buffer cache =
      editor.add_temp(source->name + "_reindex", source->dtype, extents_of(axes), Scope::global);
  redirect_reads(editor, stage, source, [&](const Load&) { return load(cache, indices_of(axes)); });
  const Block copy =
      new_stage(cache, [&](const std::vector<Expr>& at) { return at_axes(*value, axes, at); });
  return place_copy(editor, copy, source, {stage});
}

BlockRef prim::CachePadded::apply(Editor& editor) const {
  const Site* stage = editor.stage(block);
  const Buffer source = read_buffer(stage, read_buffer_index);
  const auto reads = filtered(padded_reads(editor.func(), *stage->block),
                              [&](const PaddedRead& r) { return r.read->buffer == source; });
  if (reads.empty()) return cache_unfolded(editor, stage, source);
  const PaddedRead& padded = reads[0];
  const PaddedCopy cache(editor, stage, source, padded.whole.dtype(), padded.read->indices);
  editor.edit_store(stage, [&](Store& store) {
    store.value = rewrite<Select>(std::move(store.value), [&](const Ref<Select>& choice) {
      return equal(choice, padded.whole) ? cache.element : Expr(choice);
    });
  });
  Facts facts(editor.func());
  const Block copy = new_stage(cache.buffer, [&](std::vector<Expr> at) {
    std::vector<Expr> inside;
    for (size_t d = 0; d < at.size(); ++d) {
      facts.bind(Var(at[d]), cache.region[d].extent);
      at[d] = at[d] + cache.region[d].min;
      append(inside, std::array{le(0, at[d]), lt(at[d], source->shape[d])});
    }
    for (const auto& [d, sign, rest] : padded.bounds) inside.push_back(le(0, at[d] * sign + rest));
    return simplify(
        select(conjunction(inside), cast(cache.buffer->dtype, load(source, at)), padded.padding),
        facts);
  });
  return place_copy(editor, copy, source, {stage});
}

BlockRef prim::CacheTerms::apply(Editor& editor) const {
  const Outline& outline = editor.outline();
  const Site* stage = editor.stage(block);
  const Block& reduction = *stage->block;
  if (!reduces(reduction)) refuse(stage, "'{}' is not a reduction; use cache_write", stage->name());
  if (!is_plain_nest(outline, stage) || !repeats_term(reduction, reduction)) {
    refuse(stage,
           "the loops of '{}' are already scheduled, or its term leaves out an axis; take "
           "this step first",
           stage->name());
  }
  const Expr& term = store_of(reduction).value;
  const Buffer terms = editor.add_temp(stage->name() + "_terms", term.dtype(),
                                       extents_of(reduction.axes), Scope::global);
  for (const Site* user : outline.stages()) {
    if (user < stage || !repeats_term(reduction, *user->block)) continue;
    editor.edit_store(user, [&](Store& store) {
      store.value = rewrite_exprs(std::move(store.value), [&](const Expr& e) {
        const auto at = as_term_of(reduction, *user->block, e);
        return at ? load(terms, *at) : e;
      });
    });
  }
  const Block producer = new_stage(
      terms, [&](const std::vector<Expr>& at) { return at_axes(term, reduction.axes, at); });
  place_before_readers(editor, producer, nullptr, true);
  editor.check_stages({producer.id});
  return editor.handle(producer.id);
}

}  // namespace tw
