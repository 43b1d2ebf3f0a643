// Primitives that reshape loop nests.
#include <algorithm>
#include <ranges>

#include "analysis/iteration.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/print.h"
#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/lists.h"

namespace tw {
namespace {

using prim::Factors;

// Every pass recurses over the loops around a block.
constexpr size_t kDeepestNest = 64;
constexpr size_t kMostSites = 100000;

void require_unmarked(const Site* site) {
  const For& loop = *site->loop;
  if (loop.kind != LoopKind::serial) {
    refuse(site, "the loop is already {}; reshape loops before marking them", name_of(loop.kind));
  }
  if (!loop.prefetches.empty() || !loop.annotations.empty()) {
    refuse(site, "the loop has a prefetch or an annotation; reshape loops before marking them");
  }
}

void require_room(const Outline& outline, const Site* site, size_t more_loops) {
  for (const Site* stage : outline.stages(site)) {
    if (loops_around(stage).size() + more_loops <= kDeepestNest) continue;
    refuse(site, "'{}' would be inside more than {} loops; fuse some first", stage->name(),
           kDeepestNest);
  }
}

void require_factors(const Site* site, const Factors& factors) {
  if (factors.empty()) refuse(site, "there are no factors");
  if (std::count(factors.begin(), factors.end(), std::nullopt) > 1)
    refuse(site, "only one factor may be None");
  for (const auto& factor : factors) {
    if (factor && (*factor < 1 || *factor > kMaxExtent)) {
      refuse(site, "a factor must be from 1 to {}, not {}", kMaxExtent, *factor);
    }
  }
}

/// The loops from `outer` in to `inner`, each of which must be the whole body of the one before.
Sites perfect_nest(const Outline& outline, const Site* outer, const Site* inner) {
  if (!outer->holds(inner)) {
    refuse(inner, "this loop is not inside '{}'; name loops of one nest, outermost first",
           outer->name());
  }
  Sites nest = {outer};
  while (nest.back() != inner) {
    const Sites children = outline.children(nest.back());
    if (children.size() != 1 || children[0]->loop == nullptr) {
      refuse(nest.back(),
             "this loop holds more than the next loop; take this step before "
             "compute_at, decompose_reduction and blockize");
    }
    nest.push_back(children[0]);
  }
  return nest;
}

std::vector<BlockId> stage_ids(const Outline& outline, const Site* root) {
  return mapped(outline.stages(root), [](const Site* stage) { return stage->block->id; });
}

void check_reductions(const Editor& editor, const std::vector<BlockId>& stages) {
  for (const BlockId id : stages)
    Editor::require(check_reduction(editor.outline(), editor.now(id)));
}

std::vector<LoopRef> handles_of(Editor& editor, const std::vector<Iterator>& loops) {
  return mapped(loops, [&](const Iterator& loop) { return editor.handle(loop.var); });
}

/// One, if that holds all of an open extent. The provers know nothing of "0 or 1".
Expr count_of_tiles(const Expr& extent, int64_t tile, Facts& facts) {
  if (!as_int(extent) && facts.proves(le(extent, tile))) return 1;
  return simplify(ceil_div(extent, tile), facts);
}

Stmt with_tail_guard(Stmt body, const For& old) {
  return rewrite<Block>(std::move(body), [&](Ref<Block> block) -> Stmt {
    const bool in_domain = any_of(block->axes, [&](const Axis& axis) {
      return axis.binding.same_as(old.var) && equal(axis.extent, old.extent);
    });
    if (!in_domain && block->role != BlockRole::tile)
      block.edit().guard.push_back(lt(old.var, old.extent));
    return block;
  });
}

std::vector<Expr> extents_of_pieces(const Editor& editor, const Site* site,
                                    const Factors& factors) {
  Facts facts(editor.func());
  Expr rest = site->loop->extent;
  for (const auto& factor : factors) rest = simplify(rest - factor.value_or(0), facts);
  if (!facts.proves(le(0, rest))) {
    refuse(site, "the factors may add up to more than its {} iterations; use split",
           to_string(site->loop->extent));
  }
  auto result = mapped(factors, [&](const auto& factor) { return factor ? Expr(*factor) : rest; });
  if (!contains(factors, std::nullopt) && !is_const(rest, 0)) result.push_back(rest);
  return result;
}

/// With its own loops, its own blocks, and its own of the buffers that live inside the loop.
Stmt copy_of_body(Editor& editor, const Outline& outline, const Site* site) {
  std::map<Buffer, Buffer> buffers;
  for (const Temp& temp : outline.func().temps) {
    if (!site->holds(outline.home(temp.buffer))) continue;
    const Buffer copy =
        editor.add_temp(temp.buffer->name, temp.buffer->dtype, temp.buffer->shape, temp.scope);
    editor.edit_temp(copy, [&](Temp& fresh) { (fresh = temp).buffer = copy; });
    buffers[temp.buffer] = copy;
  }
  const auto own = [&](const Buffer& buffer) {
    return buffers.contains(buffer) ? buffers[buffer] : buffer;
  };
  Stmt body = rewrite<Load>(site->loop->body,
                            [&](Ref<Load> read) { return load(own(read->buffer), read->indices); });
  std::vector<std::string> names;
  return rewrite_stmts(std::move(body), [&](Stmt s) -> Stmt {
    if (s.as<Store>() != nullptr) {
      Store store = *s.as<Store>();
      store.buffer = own(store.buffer);
      return store;
    }
    if (s.as<Block>() != nullptr) {
      Block block = *s.as<Block>();
      block.id = new_block_id();
      do {
        block.name = editor.unused_name(block.name + "_part");
      } while (contains(names, block.name));
      names.push_back(block.name);
      return block;
    }
    if (s.as<For>() == nullptr) return s;
    For inner = *s.as<For>();
    const Var fresh = new_var(inner.var->name);
    inner.body = substitute(std::move(inner.body), {{std::exchange(inner.var, fresh), fresh}});
    for (PrefetchHint& hint : inner.prefetches) hint.buffer = own(hint.buffer);
    return inner;
  });
}

/// The children of `parent` that stand between `nests` and need what an earlier of those writes.
Sites dependents_between(const Outline& outline, const Site* parent, const Sites& nests) {
  Sites found;
  std::vector<Buffer> written;
  for (const Site* child : outline.children(parent)) {
    if (child >= nests.back()) break;
    const Sites stages = outline.stages(child);
    const bool depends = any_of(stages, [&](const Site* stage) {
      return contains(written, target_of(*stage->block)) ||
             any_of(sources_of(*stage->block),
                    [&](const Buffer& b) { return contains(written, b); });
    });
    if (!contains(nests, child)) {
      if (!depends) continue;
      found.push_back(child);
    }
    for (const Site* stage : stages) add_once(written, target_of(*stage->block));
  }
  return found;
}

[[noreturn]] void refuse_map(const Site* site) {
  refuse(site, "the map cannot be inverted; use only splits, fusions and permutations of the axes");
}

}  // namespace

std::vector<LoopRef> prim::Split::apply(Editor& editor) const {
  const Site* site = editor.loop(loop);
  const For& old = *site->loop;
  require_unmarked(site);
  require_factors(site, factors);
  require_room(editor.outline(), site, factors.size() - 1);
  int64_t known = 1;
  for (const auto& factor : factors) {
    if (factor.value_or(1) > kMaxExtent / known)
      refuse(site, "the factors multiply to over {}", kMaxExtent);
    known *= factor.value_or(1);
  }
  Facts facts(editor.func());
  std::vector<Iterator> loops;
  Expr value = 0;
  Expr total = 1;
  for (const auto& factor : factors) {
    const Expr extent = factor ? Expr(*factor) : count_of_tiles(old.extent, known, facts);
    loops.push_back({new_var(old.var->name + "_" + std::to_string(loops.size())), extent});
    value = value * extent + loops.back().var;
    total = total * extent;
  }
  if (!contains(factors, std::nullopt) && !facts.proves(le(old.extent, total))) {
    refuse(site, "the factors cover only {} of {} iterations; make one of them None", known,
           to_string(old.extent));
  }
  Stmt body = old.body;
  if (!facts.proves(eq(total, old.extent))) body = with_tail_guard(std::move(body), old);
  editor.replace(site, rebind(editor.outline(), site->parent, in_loops(loops, std::move(body)),
                              {{old.var, value}}));
  return handles_of(editor, loops);
}

LoopRef prim::Fuse::apply(Editor& editor) const {
  if (loops.empty()) refuse(nullptr, "there are no loops");
  const Outline& outline = editor.outline();
  const Sites nest = mapped(loops, [&](LoopRef loop) { return editor.loop(loop); });
  if (perfect_nest(outline, nest.front(), nest.back()) != nest) {
    refuse(nest.front(), "the loops are not adjacent and in order; reorder them first");
  }
  std::vector<BlockId> reducing;
  for (const Site* stage : outline.stages(nest[0])) {
    const auto any_drives = [&](AxisKind kind) {
      return any_of(nest, [&](const Site* s) { return drives(s->loop->var, *stage->block, kind); });
    };
    if (!any_drives(AxisKind::reduction)) continue;
    if (any_drives(AxisKind::spatial)) {
      refuse(nest[0], "it would mix spatial and reduction loops of '{}'; fuse each kind apart",
             stage->name());
    }
    reducing.push_back(stage->block->id);
  }
  Facts facts(editor.func());
  const Var fused =
      new_var(joined(mapped(nest, [](const Site* s) { return s->name(); }), "_").substr(0, 40));
  Substitution values;
  Expr rest = fused;
  const auto first_long =
      std::ranges::find_if(nest, [](const Site* site) { return !is_const(site->loop->extent, 1); });
  const Site* outermost = first_long != nest.end() ? *first_long : nest[0];
  for (const Site* site : std::views::reverse(nest)) {
    require_unmarked(site);
    // Dividing by an extent of 0 would lose the variable.
    const Expr count = simplify(max(site->loop->extent, 1), facts);
    values.emplace_back(site->loop->var, site == outermost ? rest : floor_mod(rest, count));
    rest = site == outermost ? Expr(0) : floor_div(rest, count);
  }
  const Expr extent = product(mapped(nest, [](const Site* s) { return s->loop->extent; }));
  if (facts.bounds(extent).lo > kMaxExtent)
    refuse(nest[0], "the loop would run over {} times", kMaxExtent);
  editor.replace(nest[0], rebind(outline, nest[0]->parent,
                                 in_loops({{fused, extent}}, nest.back()->loop->body), values));
  check_reductions(editor, reducing);
  return editor.handle(fused);
}

void prim::Reorder::apply(Editor& editor) const {
  Sites wanted;
  for (const LoopRef loop : loops) {
    if (contains(wanted, editor.loop(loop))) refuse(editor.loop(loop), "this loop is named twice");
    wanted.push_back(editor.loop(loop));
  }
  if (wanted.size() < 2) return;
  const Outline& outline = editor.outline();
  const auto [outer, inner] = std::ranges::minmax(wanted);
  const Sites nest = perfect_nest(outline, outer, inner);
  for (const Site* site : wanted) {
    if (!contains(nest, site)) refuse(site, "this loop is not in one nest with the others");
  }
  Stmt body = inner->loop->body;
  Sites left = wanted;
  for (const Site* site : std::views::reverse(nest)) {
    const bool moves = contains(wanted, site);
    For loop = *(moves ? left.back() : site)->loop;
    if (moves) left.pop_back();
    loop.body = std::move(body);
    body = std::move(loop);
  }
  editor.replace(outer, std::move(body));
  check_reductions(editor, stage_ids(outline, outer));
  if (any_of(nest, [](const Site* s) { return s->loop->kind != LoopKind::serial; }))
    editor.check_loops();
}

LoopRef prim::Merge::apply(Editor& editor) const {
  if (loops.size() < 2) refuse(nullptr, "it needs at least two loops");
  const Outline& outline = editor.outline();
  Sites sites = mapped(loops, [&](LoopRef loop) { return editor.loop(loop); });
  std::ranges::sort(sites);
  for (size_t i = 1; i < sites.size(); ++i) {
    if (sites[i - 1]->holds(sites[i]))
      refuse(sites[i], "this loop is named twice, or is inside another of them");
  }
  const Site* shared = common_loop(sites);
  std::vector<Iterator> merged;
  std::vector<Stmt> bodies;
  std::vector<BlockId> stages;
  Sites tops;
  for (const Site* site : sites) {
    Sites around = loops_between(shared, site);
    around.push_back(site);
    const Sites nest = perfect_nest(outline, around[0], site);
    if (merged.empty()) {
      merged =
          mapped(nest, [](const Site* s) { return Iterator{new_var(s->name()), s->loop->extent}; });
    }
    Substitution values;
    for (size_t i = 0; i < nest.size(); ++i) {
      require_unmarked(nest[i]);
      if (nest.size() != merged.size() ||
          Linear(nest[i]->loop->extent) != Linear(merged[i].extent)) {
        refuse(nest[i], "the nests differ in depth or extent; split or fuse them alike first");
      }
      values.emplace_back(nest[i]->loop->var, merged[i].var);
    }
    bodies.push_back(substitute(site->loop->body, values));
    append(stages, stage_ids(outline, site));
    tops.push_back(nest[0]);
    if (nest[0]->parent != tops[0]->parent)
      refuse(nest[0], "a tile holds only one of the nests; merge them before blockize");
  }
  std::vector<Stmt> nests = {in_loops(merged, seq(std::move(bodies)))};
  const Sites later = dependents_between(outline, tops[0]->parent, tops);
  for (const Site* site : later) {
    nests.push_back(*site->stmt);
    append(stages, stage_ids(outline, site));
    editor.replace(site, {});
  }
  editor.replace(tops.back(), seq(std::move(nests)));
  tops.pop_back();
  for (const Site* top : tops) editor.replace(top, {});
  editor.check_stages(stages);
  return editor.handle(merged.back().var);
}

std::vector<LoopRef> prim::LoopPartition::apply(Editor& editor) const {
  const Outline& outline = editor.outline();
  const Site* site = editor.loop(loop);
  require_unmarked(site);
  require_factors(site, factors);
  if (outline.sites().size() + factors.size() * site->descendants > kMostSites) {
    refuse(site, "the function would have over {} loops and blocks", kMostSites);
  }
  for (const Site* stage : outline.stages(site)) {
    if (stage->block->role == BlockRole::compute && reduction_start(stage)->holds(site)) {
      refuse(site, "it is inside the reduction of '{}'; call decompose_reduction first",
             stage->name());
    }
  }
  std::vector<Iterator> pieces;
  Expr start = 0;
  for (const Expr& extent : extents_of_pieces(editor, site, factors)) {
    const Iterator piece = {new_var(site->name() + "_" + std::to_string(pieces.size())), extent};
    Stmt body = pieces.empty() ? site->loop->body : copy_of_body(editor, outline, site);
    Stmt part = rebind(outline, site->parent, in_loops({piece}, std::move(body)),
                       {{site->loop->var, start + piece.var}});
    if (pieces.empty()) {
      editor.replace(site, std::move(part));
    } else {
      editor.insert_after(editor.outline().find(pieces.back().var->id), std::move(part));
    }
    pieces.push_back(piece);
    start = start + extent;
  }
  editor.check_loops();
  return handles_of(editor, pieces);
}

LoopRef prim::AddUnitLoop::apply(Editor& editor) const {
  const Site* site = editor.site(block_or_loop);
  require_room(editor.outline(), site, 1);
  const Var var = new_var("u");
  editor.replace(site, in_loops({{var, 1}}, *site->stmt));
  return editor.handle(var);
}

void prim::TransformBlockLayout::apply(Editor& editor) const {
  const Site* site = editor.stage(block);
  Block stage = *site->block;
  if (!is_plain_nest(editor.outline(), site) || stage.role != BlockRole::compute) {
    refuse(site, "the loops of '{}' are already scheduled; take this step first", stage.name);
  }
  if (index_map.from.size() != stage.axes.size()) {
    refuse(site, "the map takes {} indices, but the block has {} axes", index_map.from.size(),
           stage.axes.size());
  }
  const IterationSpace image = image_of(index_map, extents_of(stage.axes), Facts(editor.func()));
  std::vector<Iterator> unused = image.iterators;
  std::vector<Iterator> loops;
  Substitution renamed;
  for (const Expr& value : image.values) {
    loops.push_back({new_var("ax" + std::to_string(loops.size())), 1});
    const auto it =
        std::ranges::find_if(unused, [&](const Iterator& i) { return i.var.same_as(value); });
    if (it == unused.end() && !is_const(value, 0)) refuse_map(site);
    if (it == unused.end()) continue;
    loops.back().extent = it->extent;
    renamed.emplace_back(it->var, loops.back().var);
    unused.erase(it);
  }
  if (!unused.empty()) refuse_map(site);
  stage.guard = image.conditions;
  for (size_t i = 0; i < stage.axes.size(); ++i) stage.axes[i].binding = image.tracked[i];
  for (const Iterator& it : image.iterators) {
    if (drives(it.var, stage, AxisKind::spatial) && drives(it.var, stage, AxisKind::reduction)) {
      refuse(site, "a loop would mix spatial and reduction axes; map each kind apart");
    }
  }
  editor.replace(child_holding(nullptr, site),
                 rebind(editor.outline(), nullptr, in_loops(loops, std::move(stage)), renamed));
}

}  // namespace tw
