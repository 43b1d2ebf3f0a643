// From a schedule to launches, and to a place for each of their tensors.
#include "analysis/blocks.h"
#include "analysis/iteration.h"
#include "analysis/legality.h"
#include "ir/build.h"
#include "ir/print.h"
#include "lower/buffers.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

void require(const Func& func, const std::optional<Violation>& violation) {
  if (!violation) return;
  fail("the schedule of '{}' does not suit a GPU: {}\n{}", func.name, violation->reason,
       underline(func, *violation->site->stmt));
}

/// Whether it lives inside a launch, where the sizes put no small bound on its elements.
bool is_unbounded(const Outline& outline, const Buffer& buffer) {
  const Site* home = outline.home(buffer);
  if (home == nullptr) return false;
  const Region region = region_of(outline, home, writes_of(outline.writers(buffer)), buffer->shape);
  const Expr elements = product(mapped(region, [](const Range& range) { return range.extent; }));
  return Facts(outline.func()).bounds(elements).hi > kAbsurdElements;
}

std::optional<Violation> check_fragment(const Outline& outline, const Buffer& buffer) {
  const Site* home = outline.home(buffer);
  Sites users = outline.writers(buffer);
  append(users, outline.readers(buffer));
  for (const Site* stage : users) {
    const bool reduces_rows = reduction_loops(stage) == Sites{stage->parent} &&
                              stage->block->role == BlockRole::compute &&
                              outline.stages(stage->parent).size() == 1;
    if (reduces(*stage->block) && !reduces_rows && !any_of(loops_around(stage), is_tensorized)) {
      return Violation{stage, fmt::format("only a matrix instruction, or one innermost loop along "
                                          "its rows, can reduce with the fragment '{}'; tensorize "
                                          "'{}', or copy it to shared memory",
                                          buffer->name, stage->name())};
    }
    if (bound_loop(stage, ThreadAxis::thread_x) == nullptr &&
        !any_of(loops_between(home, stage), is_bound_loop)) {
      continue;
    }
    return Violation{stage, fmt::format("one warp must do all that concerns the fragment '{}'; "
                                        "compute it inside the loops bound to threadIdx.y and "
                                        "threadIdx.z, and inside none bound to threadIdx.x",
                                        buffer->name)};
  }
  return std::nullopt;
}

/// Settles the scope of a tensor that lives in a loop.
std::optional<Violation> choose_scope(const Outline& outline, Temp& temp,
                                      RegisterLayouts& layouts) {
  const Buffer& buffer = temp.buffer;
  const Site* home = outline.home(buffer);
  if (temp.scope == Scope::warp && !temp.rolls) return check_fragment(outline, buffer);
  std::optional<RegisterLayout> layout;
  if (temp.scope == Scope::global || temp.scope == Scope::local) {
    layout = register_layout(outline, buffer);
    if (!layout && temp.scope == Scope::local) {
      return Violation{home, fmt::format("a thread may read elements of the local tensor '{}' that "
                                         "another wrote; split and bind the loops of its blocks "
                                         "alike, or make it shared",
                                         buffer->name)};
    }
    temp.scope = layout ? Scope::local : Scope::shared;
  }
  const bool is_spread = layout && !layout->shape.empty();
  if (temp.rolls && (!layout || is_spread)) {
    return Violation{home, fmt::format("'{}' can roll only in the registers of one thread; compute "
                                       "it inside the thread loops",
                                       buffer->name)};
  }
  if (is_spread) layouts[buffer] = std::move(*layout);
  return temp.staging.pipeline_depth > 1 ? check_pipeline(outline, buffer) : std::nullopt;
}

}  // namespace

Func check_launches(Func func) {
  std::vector<Stmt> nests;
  {
    const Outline outline(func);
    for (const Site* nest : outline.children(nullptr)) {
      require(func, check_launch(outline, nest));
      // What lowering puts beside the outermost loop must stay in the same launch.
      nests.push_back(nest->loop != nullptr && is_bound_to_blocks(nest->loop->kind)
                          ? *nest->stmt
                          : For{new_var("launch"), 1, LoopKind::serial, *nest->stmt});
    }
  }
  func.body = seq(std::move(nests));
  return func;
}

Func keep_unbounded_whole(Func func) {
  const Outline outline(func);
  for (Temp& temp : func.temps) {
    if (func.sizes.empty() || temp.scope != Scope::global || temp.rolls ||
        !is_unbounded(outline, temp.buffer))
      continue;
    // With it set, the check takes the tensor to have no loop of its own.
    temp.stays_whole = true;
    temp.stays_whole = all_of(loops_around(outline.writers(temp.buffer)[0]),
                              [&](const Site* loop) { return !check_concurrency(outline, loop); });
  }
  return func;
}

Func choose_scopes(Func func, RegisterLayouts& layouts) {
  std::vector<Temp> temps = func.temps;
  const Outline outline(func);
  for (Temp& temp : temps) {
    // It never reaches a result, and would need a launch or a barrier of its own.
    temp.pad_value = {};
    if (outline.home(temp.buffer) != nullptr) {
      require(func, choose_scope(outline, temp, layouts));
    } else if (outline.readers(temp.buffer).empty()) {
      temp.scope = Scope::global;
    } else if (temp.scope != Scope::global) {
      require(func, Violation{outline.writers(temp.buffer)[0],
                              fmt::format("the {} tensor '{}' would have to outlive this launch; "
                                          "compute_at a loop of its readers",
                                          name_of(temp.scope), temp.buffer->name)});
    }
  }
  func.temps = std::move(temps);
  return func;
}

Func apply_register_layouts(Func func, const RegisterLayouts& layouts) {
  Relocations moves;
  for (Temp& temp : func.temps) {
    const auto found = layouts.find(temp.buffer);
    if (found == layouts.end()) continue;
    temp = {Buffer(temp.buffer->name, temp.buffer->dtype, found->second.shape), Scope::local};
    moves[found->first] = {temp.buffer, found->second.places};
  }
  func.body = relocate_accesses(std::move(func.body), moves);
  return func;
}

}  // namespace tw::gpu
