#include "schedule/nests.h"

#include <ranges>

#include "analysis/coverage.h"
#include "analysis/scans.h"
#include "analysis/terms.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

// Inlining may multiply the size of an expression, and every later pass recurses over it.
constexpr int64_t kMostNodes = 4000;

/// Binds a loop as if it ran at least twice. A binding then keeps the variable of a loop that runs
/// once or never, and so that loop stays a reduction loop if it was one.
void bind_loosely(Facts& facts, const For& loop) {
  facts.bind(loop.var, Interval{0, std::max<int64_t>(facts.bounds(loop.extent).hi, 2) - 1});
}

Stmt rebind_inside(Stmt s, const Substitution& values, Facts& facts) {
  const auto* block = s.as<Block>();
  if (block == nullptr || block->role == BlockRole::tile) {
    const Facts::Scope scope(facts);
    if (const auto* loop = s.as<For>()) bind_loosely(facts, *loop);
    return map_children(std::move(s),
                        [&](Stmt child) { return rebind_inside(std::move(child), values, facts); });
  }
  Block stage = *block;
  for (Axis& axis : stage.axes) axis.binding = simplify(substitute(axis.binding, values), facts);
  // A guard that never holds keeps its variables too: they say whether it stops the initialiser.
  for (Expr& condition : stage.guard) condition = simplify(substitute(condition, values));
  std::erase_if(stage.guard, [&](const Expr& condition) { return facts.proves(condition); });
  return stage;
}

/// The values `min + stride * n` for `n` in [0, extent).
struct Sweep {
  Expr min;
  Expr extent;
  int64_t stride = 1;
};

std::vector<Sweep> whole_domain(const Block& stage) {
  return mapped(stage.axes, [](const Axis& axis) { return Sweep{0, axis.extent}; });
}

/// `conditions` may use the stage's axes as well as the loops that it will be in.
Stmt nest_over(Block stage, const std::vector<Sweep>& sweeps, const std::vector<Expr>& conditions,
               bool keep_unit_loops) {
  std::vector<Iterator> loops;
  for (size_t i = 0; i < sweeps.size(); ++i) {
    Axis& axis = stage.axes[i];
    axis.binding = sweeps[i].min;
    if (!keep_unit_loops && is_const(sweeps[i].extent, 1)) continue;
    loops.push_back({new_var(axis.var->name), sweeps[i].extent});
    axis.binding = simplify(axis.binding + loops.back().var * sweeps[i].stride);
  }
  stage.guard =
      mapped(substitute(conditions, bindings_of(stage)), [](const Expr& e) { return simplify(e); });
  std::erase_if(stage.guard, [](const Expr& condition) { return is_const(condition, 1); });
  return in_loops(loops, std::move(stage));
}

/// The guard terms that all of `stages` have, and that are decided outside the body of `loop`.
std::vector<Expr> shared_guard(const Sites& stages, const Site* loop) {
  const auto inner = iterators_of(loops_between(loop, stages[0]));
  return filtered(stages[0]->block->guard, [&](const Expr& condition) {
    return !uses_any(condition, inner) && all_of(stages, [&](const Site* stage) {
      return contains_equal(stage->block->guard, condition);
    });
  });
}

/// The values of `axis` for which `index` stays in `ready`, if it is the axis shifted or divided.
std::optional<Sweep> solve(const Expr& index, const Axis& axis, const Coverage::Dimension& ready) {
  const Linear form(index);
  if (form.terms.size() != 1 || form.terms[0].factor != 1) return std::nullopt;
  const Expr& atom = form.terms[0].atom;
  const Expr min = ready.min - form.constant;
  if (atom.same_as(axis.var)) return Sweep{min, ready.step.extent, ready.stride};
  const Binary* quotient = as_binary(atom, BinaryOp::floor_div);
  if (quotient == nullptr || !quotient->a.same_as(axis.var) || ready.stride != 1 ||
      as_int(quotient->b).value_or(0) <= 0) {
    return std::nullopt;
  }
  return Sweep{min * quotient->b, simplify(ready.step.extent * quotient->b)};
}

/// Narrows the first `count` axes of `stage` to where `read` finds its element ready.
void narrow_to(const Coverage& ready, const Load& read, const Block& stage, size_t count,
               const Facts& facts, std::vector<Sweep>& sweeps, std::vector<Expr>& conditions) {
  Substitution steps;
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const Coverage::Dimension& dimension = ready.dimensions[d];
    steps.emplace_back(dimension.step.var,
                       floor_div(read.indices[d] - dimension.min, dimension.stride));
    if (is_const(dimension.min, 0) &&
        facts.proves(le(read.buffer->shape[d], dimension.step.extent)))
      continue;
    for (size_t i = 0; i < count; ++i) {
      const bool narrowed = !sweeps[i].extent.same_as(stage.axes[i].extent);
      const auto sweep = narrowed ? std::nullopt : solve(read.indices[d], stage.axes[i], dimension);
      if (sweep) sweeps[i] = *sweep;
    }
  }
  for (const Expr& condition : substitute(ready.conditions, steps)) {
    if (!has_node<Load>(condition) && !uses_any(condition, axes_of(stage, AxisKind::reduction)))
      find_or_add(conditions, condition);
  }
}

/// A read of a scan's earlier step, as if it were of the latest: it need not be made any sooner.
Load without_lag(const Outline& outline, const Site* writer, Load read) {
  for (size_t d = 0; d < read.indices.size(); ++d) {
    const auto progress = progress_along(outline, writer, d);
    const int64_t shift = Linear(read.indices[d]).constant;
    if (progress && (shift > 0) == progress->is_backward) read.indices[d] = read.indices[d] - shift;
  }
  return read;
}

/// Whether a reduction can take its terms as `loop` makes them ready, and miss none. Each must
/// name an element of a scan, of which the loop makes all.
bool follows_scan(const Outline& outline, const Block& stage, const Site* loop) {
  const auto reads = filtered(loads_of(stage), [&](const Load* read) {
    return any_of(outline.definers(read->buffer), [&](const Site* s) { return loop->holds(s); });
  });
  return reduces(stage) && !is_sort(store_of(stage).reducer) && !reads.empty() &&
         all_of(reads, [&](const Load* read) {
           const Site* writer = outline.definers(read->buffer)[0];
           return equal(read->indices, reads[0]->indices) && is_carried(outline, read->buffer) &&
                  is_wholly_written(outline, read->buffer) &&
                  outline.writers(read->buffer).size() == 1 && runs_once(outline, writer) &&
                  is_always_in_bounds(outline.func(), stage, *read);
         });
}

void require_intermediate(const Outline& outline, const Site* stage, std::string_view remedy) {
  if (find_param(outline.func(), target_of(*stage->block)) != nullptr) {
    refuse(stage, "'{}' writes an output, all of which must be stored; {}", stage->name(), remedy);
  }
}

/// `value`, in a form that a sum takes as a tensor would hold it.
Expr as_stored(const Expr& value) {
  if (const auto* choice = value.as<Select>())
    return select(choice->condition, as_stored(choice->if_true), as_stored(choice->if_false));
  return factors_of(value) ? unary(UnaryOp::stored, value) : value;
}

}  // namespace

Stmt in_loops(const std::vector<Iterator>& loops, Stmt body) {
  for (const Iterator& loop : std::views::reverse(loops)) {
    body = For{loop.var, loop.extent, LoopKind::serial, std::move(body)};
  }
  return body;
}

Stmt rebind(const Outline& outline, const Site* outer, Stmt body, const Substitution& values) {
  Facts facts(outline.func());
  for (const Site* site = outer; site != nullptr; site = site->parent) {
    if (site->loop != nullptr) bind_loosely(facts, *site->loop);
  }
  return rebind_inside(std::move(body), values, facts);
}

Block new_stage(const Buffer& target, FunctionRef<Expr(const std::vector<Expr>&)> value) {
  Block stage{.id = new_block_id(), .name = target->name};
  std::vector<Expr> indices;
  for (const Expr& extent : target->shape) {
    stage.axes.push_back({new_var("ax" + std::to_string(indices.size())), extent});
    indices.push_back(stage.axes.back().var);
  }
  stage.body = Store{target, indices, value(indices)};
  return stage;
}

Stmt nest_covering(Block stage, const Coverage& box) {
  std::vector<Sweep> sweeps = whole_domain(stage);
  Substitution steps;
  for (size_t d = 0; const auto& [min, stride, step] : box.dimensions) {
    steps.emplace_back(step.var, floor_div(stage.axes[d].var - min, stride));
    sweeps[d++] = {min, step.extent, stride};
  }
  return nest_over(std::move(stage), sweeps, substitute(box.conditions, steps), true);
}

void place_before_readers(Editor& editor, Block stage, const Site* loop, bool keep_unit_loops) {
  const Outline& outline = editor.outline();
  loop = editor.now(loop);
  const Buffer buffer = target_of(stage);
  const Sites& readers = outline.readers(buffer);
  if (readers.empty()) {
    refuse(nullptr, "the conditions rule out every read of '{}'; leave this step out",
           buffer->name);
  }
  std::vector<Sweep> sweeps = whole_domain(stage);
  std::vector<Expr> conditions;
  if (loop != nullptr) {
    // Shared memory holds what all threads of the block read.
    const bool is_shared = find_temp(outline.func(), buffer)->scope == Scope::shared;
    const Sites threads = filtered(loops_around(readers[0]), [&](const Site* outer) {
      return is_shared && outer->holds(loop) && is_bound_to_threads(outer->loop->kind);
    });
    const Region region =
        region_of(outline, loop, reads_of(readers, buffer), buffer->shape, threads);
    for (size_t d = 0; d < region.size(); ++d) sweeps[d] = {region[d].min, region[d].extent};
    conditions = filtered(shared_guard(readers, loop), [&](const Expr& condition) {
      return !uses_any(condition, iterators_of(threads));
    });
  }
  editor.insert_before(child_holding(loop, readers[0]),
                       nest_over(std::move(stage), sweeps, conditions, keep_unit_loops));
}

void place_after_producers(Editor& editor, Block stage, const Site* loop, bool keep_unit_loops) {
  const Outline& outline = editor.outline();
  loop = editor.now(loop);
  const Facts facts = facts_inside(outline, loop);
  std::vector<Sweep> sweeps = whole_domain(stage);
  std::vector<Expr> conditions;
  const Site* last = nullptr;
  const bool takes_terms = loop != nullptr && follows_scan(outline, stage, loop);
  const size_t count = takes_terms ? stage.axes.size() : store_of(stage).indices.size();
  for (const Load* read : loads_of(stage)) {
    const Sites writers = filtered(outline.definers(read->buffer), [&](const Site* s) {
      return loop == nullptr || loop->holds(s);
    });
    if (writers.empty()) continue;
    // Two reads that each chose some of the terms would leave others out.
    const bool has_terms = takes_terms && last != nullptr;
    if (last == nullptr || last < writers.back()) last = writers.back();
    if (loop == nullptr || has_terms) continue;
    const std::vector<Coverage> ready = coverage_of(outline, loop, writers);
    if (ready.size() != 1) continue;
    const bool may_lag = !takes_terms && is_carried(outline, read->buffer);
    narrow_to(ready[0], may_lag ? without_lag(outline, writers[0], *read) : *read, stage, count,
              facts, sweeps, conditions);
  }
  if (last == nullptr) {
    refuse(loop, "nothing that '{}' reads is computed in this loop; choose a loop of a producer",
           stage.name);
  }
  editor.insert_after(child_holding(loop, last),
                      nest_over(std::move(stage), sweeps, conditions, keep_unit_loops));
}

const Site* innermost_shared(const Sites& all, const Sites& some) {
  const Site* innermost = nullptr;
  for (const Site* one : some) {
    Sites users = all;
    users.push_back(one);
    const Site* shared = common_loop(users);
    if (innermost == nullptr || (shared != nullptr && innermost->holds(shared))) innermost = shared;
  }
  return innermost;
}

void redirect_reads(Editor& editor, const Site* stage, const Buffer& buffer,
                    FunctionRef<Expr(const Load&)> replacement) {
  editor.edit_store(stage, [&](Store& store) {
    store.value = simplify(rewrite<Load>(std::move(store.value), [&](Ref<Load> read) {
      return read->buffer == buffer ? replacement(*read) : Expr(read);
    }));
    if (node_count(store.value) > kMostNodes) {
      refuse(stage, "'{}' would grow past {} operations; use compute_at", stage->name(),
             kMostNodes);
    }
  });
}

void require_sole_writer(const Outline& outline, const Site* stage) {
  const Buffer& buffer = target_of(*stage->block);
  if (outline.writers(buffer).size() > 1) {
    refuse(stage,
           "several blocks write '{}'; unless it is a scatter, take this step before "
           "decompose_reduction and "
           "loop_partition",
           buffer->name);
  }
}

void require_plain_nest(const Outline& outline, const Site* stage) {
  if (!is_plain_nest(outline, stage))
    refuse(stage, "the loops of '{}' are already scheduled; take this step first", stage->name());
}

void compute_at(Editor& editor, const Site* stage, const Site* loop, bool keep_unit_loops) {
  const Outline& outline = editor.outline();
  require_sole_writer(outline, stage);
  require_intermediate(outline, stage, "use reverse_compute_at, or cache_write it first");
  const Sites& readers = outline.readers(target_of(*stage->block));
  if (readers.empty()) refuse(stage, "nothing reads '{}', so no loop needs it", stage->name());
  for (const Site* reader : readers) {
    if (reader <= stage)
      refuse(stage, "'{}' is a scan; use reverse_compute_at on its readers", stage->name());
    if (loop->holds(reader)) continue;
    refuse(loop, "'{}' reads '{}' outside this loop; choose a loop around all its readers",
           reader->name(), stage->name());
  }
  editor.replace(stage, {});
  place_before_readers(editor, *stage->block, loop, keep_unit_loops);
  editor.check_stages({stage->block->id});
}

void compute_inline(Editor& editor, const Site* stage) {
  const Outline& outline = editor.outline();
  const Block& block = *stage->block;
  const Buffer& buffer = target_of(block);
  if (reduces(block)) refuse(stage, "'{}' is a reduction; use compute_at", block.name);
  if (const Temp* temp = find_temp(outline.func(), buffer); temp != nullptr && temp->stays_whole) {
    refuse(stage, "'{}' is a scan, which reads its own earlier steps; it must be stored",
           block.name);
  }
  require_sole_writer(outline, stage);
  require_intermediate(outline, stage, "use reverse_compute_inline, or reverse_compute_at");
  const Sites& readers = outline.readers(buffer);
  // A sum would take a product unrounded, where another read sees it rounded.
  const bool is_shared =
      readers.size() > 1 || (!readers.empty() && loads_of(*readers[0]->block, buffer).size() > 1);
  const Expr value = is_shared ? as_stored(store_of(block).value) : store_of(block).value;
  for (const Site* reader : readers) {
    redirect_reads(editor, reader, buffer, [&](const Load& read) {
      if (any_of(read.indices, [](const Expr& index) { return has_node<CheckedIndex>(index); })) {
        refuse(reader, "'{}' reads '{}' at an index that is checked at run time; use compute_at",
               reader->name(), buffer->name);
      }
      return at_axes(value, block.axes, read.indices);
    });
  }
  editor.replace(stage, {});
  editor.remove_temp(buffer);
  for (const Site* reader : readers)
    Editor::require(check_reads(editor.outline(), editor.now(reader)));
  editor.check_loops();
}

}  // namespace tw
