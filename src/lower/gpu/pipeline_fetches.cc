// With a depth of 3:
//
//   for k < n: fetch(k); use(k)
//   =>  fetch(0); fetch(1); for k < n: wait for fetch(k); barrier; start fetch(k + 2); use(k)
//
// The barrier says both that all threads have fetched for `k`, and that none still reads the copy
// of `k - 1`, which is the one that `k + 2` goes to. A loop of nothing but asynchronous products
// may instead let those of `k - 1` run on past the barrier, and then fetches one iteration less
// ahead.

#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/limits.h"
#include "lower/gpu/passes.h"
#include "lower/gpu/stagger.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

constexpr int64_t kLeastAsynchronousBytes = 4;
// A fetch that would hold more elements in each thread is stored at once.
constexpr int64_t kMostWaitingElements = 128;
// Every copy of a buffer then meets the banks as the first does.
constexpr int64_t kBankBytes = 128;

/// One iteration's fetch, in terms of the loop's variable.
struct Fetch {
  Stmt whole;   ///< For the iterations before the loop.
  Stmt start;   ///< In the loop, before the work of an earlier iteration.
  Stmt finish;  ///< After that work.
};

/// Takes the buffers that ask for a pipeline out of a loop's body.
Stmt take_rings(Stmt body, std::vector<Allocate>& rings) {
  if (body.as<Allocate>() == nullptr) return body;
  Allocate memory = Ref<Allocate>(std::move(body)).take();
  Stmt rest = take_rings(std::exchange(memory.body, {}), rings);
  if (memory.staging.pipeline_depth > 1) {
    rings.push_back(std::move(memory));
    return rest;
  }
  memory.body = std::move(rest);
  return memory;
}

/// Takes the nest that writes `buffer` out of a loop's body.
Stmt take_writer(Stmt body, const Buffer& buffer, Stmt& writer) {
  if (body.as<Seq>() != nullptr || body.as<Allocate>() != nullptr) {
    return map_children(std::move(body),
                        [&](Stmt child) { return take_writer(std::move(child), buffer, writer); });
  }
  if (any_node<Store>(body, [&](const Store& store) { return store.buffer == buffer; }))
    writer = std::exchange(body, {});
  return body;
}

/// Moves `start` into the unrolled loop that `work` consists of, if it is one. The warps of a block
/// leave a barrier together, and their matrix units would idle while they all work out addresses.
Stmt after_first_step(Stmt work, Stmt& start) {
  if (work.as<Seq>() != nullptr) work = seq({std::move(work)});
  const auto* loop = work.as<For>();
  if (work.as<Allocate>() != nullptr || (loop != nullptr && is_const(loop->extent, 1))) {
    return map_children(std::move(work),
                        [&](Stmt child) { return after_first_step(std::move(child), start); });
  }
  if (loop == nullptr || loop->kind != LoopKind::unrolled || as_int(loop->extent) < 2) return work;
  For steps = Ref<For>(std::move(work)).take();
  steps.body = seq({std::move(steps.body), If{lt(steps.var, 1), std::exchange(start, {})}});
  return steps;
}

/// Moves `start` behind the first products of a warpgroup, so that it runs while they do.
Stmt after_first_products(Stmt work, Stmt& start) {
  if (!start.defined() || !has_node<Instruction>(work)) return work;
  const auto* loop = work.as<For>();
  if (work.as<If>() != nullptr || work.as<Store>() != nullptr ||
      (loop != nullptr && !is_const(loop->extent, 1)))
    return seq({std::move(work), std::exchange(start, {})});
  return map_children(std::move(work),
                      [&](Stmt child) { return after_first_products(std::move(child), start); });
}

/// Unrolls a pipelined loop by its depth, for as long as it fetches whole tiles. There its copies
/// are at constant addresses and it has no branch, which counts beside so few instructions.
Stmt in_rounds(For loop, int depth) {
  const int64_t rounds = as_int(loop.extent).value_or(0) / depth - 1;
  if (rounds < 2 || loop.kind != LoopKind::serial) return loop;
  const Iterator round = {new_var(loop.var->name), rounds};
  const Iterator copy = {new_var("copy"), depth};
  Stmt steady = For{copy.var, copy.extent, LoopKind::unrolled,
                    substitute(loop.body, {{loop.var, round.var * depth + copy.var}})};
  loop.extent = loop.extent - rounds * depth;
  loop.body = substitute(std::move(loop.body), {{loop.var, loop.var + rounds * depth}});
  return seq({For{round.var, round.extent, LoopKind::serial, std::move(steady)}, std::move(loop)});
}

class Pipeliner {
 public:
  Pipeliner(const Func& func, const Gpu& gpu)
      : spaces_(func),
        facts_(func),
        has_async_(gpu.has_tensor_cores()),
        worker_(func.sizes.end()[-2]) {}

  /// `repeats` says whether a loop is around `s`.
  Stmt run(Stmt s, bool repeats) {
    if (s.as<For>() == nullptr) {
      return map_children(std::move(s), [&](Stmt child) { return run(std::move(child), repeats); });
    }
    For loop = Ref<For>(std::move(s)).take();
    const bool may_repeat = facts_.bounds(loop.extent).hi > 1;
    const Facts::Scope scope(facts_);
    facts_.bind(loop.var, loop.extent);
    std::vector<Allocate> rings;
    loop.body = run(take_rings(std::move(loop.body), rings), repeats || may_repeat);
    if (rings.empty()) return loop;
    if (may_repeat) return pipelined(std::move(loop), std::move(rings), repeats);
    for (Allocate& memory : rings) memory.staging.pipeline_depth = 1;
    loop.body = allocated_by(std::move(rings), std::move(loop.body));
    return loop;
  }

 private:
  Stmt pipelined(For loop, std::vector<Allocate> rings, bool repeats) {
    int depth = 1;
    for (const Allocate& ring : rings) depth = std::max(depth, ring.staging.pipeline_depth);
    Fetch all;
    std::vector<Buffer> waiting;
    for (Allocate& ring : rings) {
      Stmt writer;
      loop.body = take_writer(std::move(loop.body), ring.buffer, writer);
      Fetch fetch = plan(simplify(std::move(writer), facts_), waiting);
      all = {seq({all.whole, fetch.whole}), seq({all.start, fetch.start}),
             seq({all.finish, fetch.finish})};

      const Buffer one = ring.buffer;
      const int64_t size = round_up(*as_int(one->shape[0]), kBankBytes / size_of(one->dtype));
      ring.buffer = Buffer(one->name, one->dtype, {size * depth});
      const auto to_ring = [&](const Expr& index) {
        return floor_mod(loop.var, depth) * size + index;
      };
      for (Stmt* part : {&all.whole, &all.start, &all.finish, &loop.body}) {
        *part = move_accesses(std::move(*part), one, ring.buffer, to_ring);
      }
    }

    const bool is_async = any_node<Copy>(all.start, [](const Copy& c) { return c.asynchronous; });
    const bool has_warpgroups = any_node<Instruction>(
        loop.body, [](const Instruction& step) { return step.intrinsic->is_for_warpgroups(); });
    const bool only_multiplies = !any_node<Store>(
        loop.body, [](const Store& store) { return store.value.as<Instruction>() == nullptr; });
    const int running = has_warpgroups && only_multiplies && depth >= kLeastDepthToRunOn ? 1 : 0;
    std::optional<Stagger> stagger;
    if (has_warpgroups && can_stagger(worker_.hi + 1, depth))
      stagger = staggered(loop, floor_mod(worker_.var, 2), spaces_);
    if (stagger) loop.body = stagger->body;
    const int lead = depth - 1 - (stagger ? 1 : running);
    const Stmt commit = is_async ? Stmt(Fence{FenceKind::commit_copies}) : Stmt();
    const Stmt wait = is_async ? Stmt(Fence{FenceKind::await_copies, lead - 1}) : Stmt();
    const auto for_iteration = [&](const Stmt& part, const Expr& which) {
      return guarded(std::array{lt(which, loop.extent)}, substitute(part, {{loop.var, which}}));
    };
    std::vector<Stmt> steps;
    for (int first = 0; first < lead; ++first) {
      append(steps, std::array{for_iteration(all.whole, first), commit});
    }
    const Expr ahead = loop.var + lead;
    Stmt start = for_iteration(all.start, ahead);
    Stmt work = std::move(loop.body);
    const bool feeds_warps = !has_warpgroups && has_node<Instruction>(work);
    if (has_warpgroups) work = after_first_products(std::move(work), start);
    if (feeds_warps) work = after_first_step(std::move(work), start);
    loop.body = seq({wait, Barrier{.pending_products = running}, stagger ? stagger->late : Stmt(),
                     std::move(start), std::move(work), commit, for_iteration(all.finish, ahead)});
    loop.body = allocated(waiting, std::move(loop.body));
    Stmt all_steps = feeds_warps ? in_rounds(std::move(loop), depth) : std::move(loop);
    if (stagger)
      all_steps = allocated(stagger->carried, seq({std::move(all_steps), stagger->last}));
    steps.push_back(std::move(all_steps));
    // The next time round, the first fetches would overwrite what others still read. And results
    // that leave through shared memory may take the place of the copies.
    if (repeats || feeds_warps || has_warpgroups) steps.emplace_back(Barrier());
    return allocated_by(std::move(rings), seq(std::move(steps)));
  }

  Fetch plan(const Stmt& writer, std::vector<Buffer>& waiting) {
    if (const Stmt copies = has_async_ ? asynchronous(writer) : Stmt(); copies.defined()) {
      return {copies, copies};
    }
    const std::optional<StoreNest> original = as_nest(writer);
    if (!original) return {writer, writer};
    Expr position = 0;
    int64_t count = 1;
    for (const For* loop : original->loops) {
      const int64_t extent = as_int(loop->extent).value_or(kMaxExtent);
      count *= extent;
      if (count > kMostWaitingElements) return {writer, writer};
      position = position * extent + loop->var;
    }
    const Store& store = original->body.store;
    const Buffer& registers = waiting.emplace_back(store.buffer->name + ".next",
                                                   store.buffer->dtype, std::vector<Expr>{count});
    const auto nest = [&](Store half) {
      return in_loops_like(original->loops, guarded(original->body.conditions, std::move(half)));
    };
    return {writer, nest({registers, {position}, store.value}),
            nest({store.buffer, store.indices, load(registers, {position})})};
  }

  /// Empty unless the nest only copies from the device's memory, in pieces that are large enough.
  Stmt asynchronous(const Stmt& writer) {
    const Stmt wide = with_wide_accesses(writer, spaces_, facts_);
    if (has_node<Allocate>(wide)) return {};
    bool found = false;
    Stmt copies = rewrite_stmts(wide, [&](Stmt s) -> Stmt {
      std::optional<Copy> copy;
      if (s.as<Copy>() != nullptr) copy = *s.as<Copy>();
      if (s.as<Store>() != nullptr) copy = as_copy(*s.as<Store>());
      if (!copy || spaces_.of(copy->from.buffer) != Scope::global ||
          int64_t{copy->count} * size_of(copy->to.buffer->dtype) < kLeastAsynchronousBytes) {
        return s;
      }
      found = copy->asynchronous = true;
      return std::move(*copy);
    });
    return found ? copies : Stmt();
  }

  Spaces spaces_;
  Facts facts_;
  bool has_async_;
  Size worker_;  // threadIdx.y
};

}  // namespace

Func pipeline_fetches(Func func, const Target& target) {
  func.body = Pipeliner(func, *target.gpu).run(std::move(func.body), false);
  return func;
}

}  // namespace tw::gpu
