#include "rules/gpu/steps.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "analysis/blocks.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "lower/gpu/limits.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

/// The longest aligned run in which an access moves with `loops`, or 0 if it does not move.
int64_t aligned_run(const Buffer& buffer, const std::vector<Expr>& indices,
                    const std::vector<Ref<For>>& loops) {
  Expr flat = 0;
  for (size_t d = 0; d < indices.size(); ++d) flat = flat * buffer->shape[d] + indices[d];
  Linear offset(simplify(flat));
  const auto inner =
      filtered(loops, [](const Ref<For>& loop) { return !is_const(loop->extent, 1); });
  if (inner.empty()) return 1;
  const auto is_irregular = [&](const Ref<For>& loop) {
    return any_of(offset.terms, [&](const Linear::Term& term) {
      return !term.atom.same_as(loop->var) && uses(term.atom, loop->var);
    });
  };
  // The loops that lie in memory as one, and whether they are all there are.
  const int64_t step = offset.factor_of(inner.back()->var);
  if (step < 0 || step > 1 || is_irregular(inner.back())) return 1;
  int64_t length = 1;
  size_t joined = 0;
  for (const Ref<For>& loop : std::views::reverse(inner)) {
    if (offset.factor_of(loop->var) != step * length || is_irregular(loop)) break;
    ++joined;
    offset.add(loop->var, -step * length);
    if (!as_int(loop->extent)) {
      length = 1;
      break;
    }
    length =
        std::min(length * std::min<int64_t>(*as_int(loop->extent), INT32_MAX), int64_t{INT32_MAX});
  }
  const int64_t run = joined == inner.size() ? 0 : length;
  if (step == 0) return run;
  return std::gcd(std::gcd(run, offset.common_factor()),
                  std::gcd(offset.constant, kGpuVectorBytes / size_of(buffer->dtype)));
}

}  // namespace

int64_t most_threads(const Gpu& gpu, ThreadAxis axis) {
  const int64_t most = std::min(gpu.max_threads, gpu.max_block.at(dimension_of(axis)));
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(most, 1, 1024))));
}

double resident_threads(const Gpu& gpu) {
  return real(gpu.multiprocessors * gpu.multiprocessor_threads);
}

int64_t power_of_two_above(double value) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp(std::ceil(value), 1.0, 0x1p40))));
}

std::vector<int64_t> powers_of_two(int64_t least, int64_t most) {
  std::vector<int64_t> values;
  for (int64_t value = least; value <= most; value *= 2) values.push_back(value);
  return values;
}

int64_t extent_of(const Script& s, LoopRef loop) {
  return as_int(s.get(loop)->extent).value_or(kMaxExtent);
}

void bind(Script& s, LoopRef loop, ThreadAxis axis) {
  s.apply<prim::Bind>(loop, std::string(name_of(axis)));
}

void bind_whole(Script& s, LoopRef loop, const Decided& threads) {
  bind(s, s.take_outer(loop, threads), ThreadAxis::block_x);
  bind(s, loop, ThreadAxis::thread_x);
}

LoopRef joined_loop(Script& s, const Loops& loops, const LoopOrBlock& inside) {
  return loops.empty() ? s.apply<prim::AddUnitLoop>(inside) : s.fuse(loops);
}

void vectorize(Script& s, LoopRef loop) {
  if (extent_of(s, loop) > 1) s.apply<prim::Vectorize>(loop);
}

void unroll_innermost(Script& s, const Loops& loops, int64_t copies) {
  for (const LoopRef loop : std::views::reverse(loops)) {
    const int64_t extent = extent_of(s, loop);
    if (extent <= 1) continue;
    if (extent > copies) return;
    s.unroll(loop);
    copies /= extent;
  }
}

Loops with_fixed_extents(Script& s, Loops loops) {
  Loops once;
  const Facts facts(s.func());
  for (LoopRef& loop : loops) {
    const auto most = tile_bound(s.get(loop)->extent, facts);
    if (most && !s.is_fixed(loop)) once.push_back(s.take_outer(loop, *most));
  }
  if (!once.empty()) s.reorder(concatenated({once, loops}));
  return loops;
}

int64_t aligned_lanes(const Script& s, BlockRef block, const Loops& loops,
                      const std::vector<Buffer>& on_chip) {
  const Ref<Block> stage = s.get(block);
  const auto nest = mapped(loops, [&](LoopRef loop) { return s.get(loop); });
  int64_t lanes = 0;
  int widest = 1;
  const auto consider = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
    widest = std::max(widest, size_of(buffer->dtype));
    if (contains(on_chip, buffer)) return;
    lanes = std::gcd(lanes, aligned_run(buffer, substitute(indices, bindings_of(*stage)), nest));
  };
  for (const Load* read : loads_of(*stage)) consider(read->buffer, read->indices);
  if (store_of(*stage).reducer == Reducer::none) {
    consider(target_of(*stage), store_of(*stage).indices);
  }
  return std::gcd<int64_t>(lanes, lanes == 0 ? kGpuVectorBytes / widest : kGpuVectorBytes);
}

Spread spread(Script& s, const Loops& loops, const Decided& threads, int64_t lanes) {
  const Loops vectors = s.split(s.fuse(loops), {lanes});
  const Loops cut = s.split(vectors[0], {threads});
  return {cut[0], cut[1], vectors[1]};
}

void copy_tile(Script& s, const Stage& copy, const std::vector<size_t>& axes, const Buffer& shared,
               const Decided& along_x, int64_t along_y) {
  s.reorder(copy.loops_of(axes));
  const Loops loops = with_fixed_extents(s, copy.loops_of(axes));
  // In shared memory too a vector must be whole: within a row, and not across a transposed tile.
  const auto longer = copy.profile.long_axes(axes);
  const int64_t row =
      !longer.empty() && std::ranges::is_sorted(longer) ? copy.profile.extents[longer.back()] : 1;
  Spread cut =
      spread(s, loops, along_x, std::gcd(aligned_lanes(s, copy.block, loops, {shared}), row));
  if (along_y > 0) bind(s, s.take_inner(cut.steps, along_y), ThreadAxis::thread_y);
  bind(s, cut.threads, ThreadAxis::thread_x);
  unroll_innermost(s, {cut.steps}, kLongestUnrolled);
  vectorize(s, cut.lanes);
}

std::vector<size_t> in_source_order(const Stage& copy) {
  std::vector<size_t> axes = axes_between(0, copy.loops.size());
  if (copy.profile.reads.empty()) return axes;
  const Operand& source = *std::ranges::max_element(copy.profile.reads, {}, &Operand::elements);
  std::ranges::stable_sort(axes, std::greater<>(),
                           [&](size_t axis) { return std::abs(source.strides[axis]); });
  return axes;
}

void pad_rows(Script& s, BlockRef copy, size_t dimension) {
  const int64_t chunk = kGpuVectorBytes / size_of(target_of(*s.get(copy))->dtype);
  s.apply<prim::StorageAlign>(copy, 0, static_cast<int64_t>(dimension), 2 * chunk, chunk);
}

}  // namespace tw::gpu
