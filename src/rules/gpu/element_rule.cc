#include <algorithm>
#include <numeric>

#include "analysis/blocks.h"
#include "rules/gpu/rules.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

// Each thread should have about this much on its way from memory, to cover the latency.
constexpr int64_t kBytesInFlight = 16;
constexpr int64_t kMostCopiesOfTerm = 128;
// A read with a shorter stride still uses most of each cache line that it brings in.
constexpr int64_t kFarStride = 8;

Decided decide_threads(Script& s, const Stage& stage, double wanted) {
  const Gpu& gpu = device(s);
  const int64_t most =
      std::min(most_threads(gpu), std::max<int64_t>(power_of_two_above(wanted), 32));
  // A small launch does better on many multiprocessors than in large blocks.
  const int64_t spreading =
      std::max<int64_t>(power_of_two_above(wanted / gpu.multiprocessors / 2), 64);
  return s.decide(stage.label("threads"), std::min({kUsualThreads, spreading, most}),
                  powers_of_two(32, most));
}

/// Whether neighbours along `axis` read some of the same elements, as a stencil's rows do.
bool overlaps_along(const Profile& p, size_t axis) {
  return any_of(p.reads, [&](const Operand& read) {
    const auto repeats = std::ranges::count(p.reads, read.buffer, &Operand::buffer);
    return read.uses(axis) && (repeats > 1 || (p.reduces() && read.dimension_of(axis) < 0));
  });
}

/// Unrolls a short reduction whole, and a long one enough for its loads to overlap.
void unroll_terms(Script& s, const Loops& terms, int64_t copies) {
  if (terms.empty()) return;
  if (extent_of(s, terms.back()) <= std::min(copies, kLongestUnrolled)) {
    unroll_innermost(s, terms, copies);
  } else {
    s.unroll(s.split(terms.back(), {std::clamp<int64_t>(copies, 1, 8)})[1]);
  }
}

class ElementRule {
 public:
  ElementRule(Script& script, const Stage& stage, std::optional<BlockRef> reduction)
      : s_(script), stage_(stage), p_(stage.profile), spatial_(stage.spatial_loops()) {
    if (reduction) inner_.emplace(script, *reduction);
  }

  void apply() {
    const int64_t lanes = choose_lanes();
    const Profile& work = inner_ ? inner_->profile : p_;
    const bool takes_rows =
        p_.rank >= 2 && work.rank == p_.rank && overlaps_along(work, p_.rank - 2);
    const double vectors = p_.elements() / real(lanes);
    const Decided items = decide_items(vectors, lanes, takes_rows);
    const Decided threads = decide_threads(s_, stage_, vectors / real(items.value));

    const Spread loops =
        takes_rows ? cut_rows(threads, items, lanes) : cut_flat(threads, items, lanes);
    const Loops terms = stage_.term_loops();
    s_.reorder(concatenated({{blocks_, loops.threads, loops.steps}, terms, {loops.lanes}}));
    const int64_t copies = kMostCopiesOfTerm / items.value / lanes * 2;
    if (inner_) place_reduction(loops.steps, copies);
    unroll_terms(s_, terms, copies);
    unroll_innermost(s_, {loops.steps}, kLongestUnrolled);
    bind(s_, blocks_, ThreadAxis::block_x);
    bind(s_, loops.threads, ThreadAxis::thread_x);
    vectorize(s_, loops.lanes);
  }

 private:
  int64_t choose_lanes() {
    int64_t lanes = aligned_lanes(s_, stage_.block, spatial_);
    if (inner_ || p_.reduces()) {
      // The thread's results must be a box, so its vector stays in one row.
      const Stage& sum = inner_ ? *inner_ : stage_;
      const int64_t row = extent_of(s_, spatial_.back());
      lanes = std::gcd(std::gcd(lanes, row == kMaxExtent ? 1 : row),
                       aligned_lanes(s_, sum.block, sum.spatial_loops()));
    }
    const double least = resident_threads(device(s_)) / 8;
    int64_t preferred = lanes;
    while (preferred > 1 && (inner_ || p_.reduces()) && p_.elements() / real(preferred) < least)
      preferred /= 2;
    return s_.decide(stage_.label("lanes"), preferred, powers_of_two(1, lanes)).value;
  }

  Decided decide_items(double vectors, int64_t lanes, bool takes_rows) {
    int narrowest = size_of(p_.write.buffer->dtype);
    for (const Operand& read : p_.reads)
      narrowest = std::min(narrowest, size_of(read.buffer->dtype));
    const int64_t most = std::min<int64_t>(
        takes_rows ? p_.extents[p_.rank - 2] : power_of_two_above(vectors / 32), 8);
    int64_t preferred = std::clamp<int64_t>(kBytesInFlight / lanes / narrowest, 1, 4);
    if (takes_rows || inner_ || p_.reduces()) preferred = takes_rows ? 4 : 1;
    while (preferred > 1 &&
           (preferred > most || vectors / real(preferred) < resident_threads(device(s_)) / 2))
      preferred /= 2;
    return s_.decide(stage_.label("items"), preferred, powers_of_two(1, most));
  }

  /// A thread's vectors lie a block's width apart.
  Spread cut_flat(const Decided& threads, const Decided& items, int64_t lanes) {
    Spread loops = spread(s_, spatial_, threads, lanes);
    blocks_ = s_.take_outer(loops.steps, items);
    return loops;
  }

  /// They lie one above the other, so that it loads what they share once.
  Spread cut_rows(const Decided& threads, const Decided& items, int64_t lanes) {
    Loops outer = spatial_;
    const LoopRef rows = s_.take_inner(outer[p_.rank - 2], items);
    const LoopRef columns = s_.take_inner(outer.back(), lanes);
    s_.reorder({outer.back(), rows});
    blocks_ = s_.fuse(outer);
    return {rows, s_.take_inner(blocks_, threads), columns};
  }

  void place_reduction(LoopRef loop, int64_t copies) {
    s_.compute_at(inner_->block, loop);
    const Stage sum(s_, inner_->block);
    const Loops terms = sum.term_loops();
    const Loops own = sum.spatial_loops();
    s_.reorder(concatenated({terms, own}));
    unroll_terms(s_, terms, copies);
    const auto longer = filtered(own, [&](LoopRef l) { return extent_of(s_, l) > 1; });
    if (!longer.empty()) vectorize(s_, longer.back());
  }

  Script& s_;
  const Stage& stage_;
  const Profile& p_;
  Loops spatial_;
  std::optional<Stage> inner_;
  LoopRef blocks_;
};

/// A read that is far from contiguous along `along`, and the axis along which it is contiguous.
std::optional<std::pair<const Operand*, size_t>> crossing_read(const Profile& p, size_t along) {
  for (const Operand& read : p.reads) {
    const int64_t stride = std::abs(read.strides[along]);
    const bool is_plain =
        all_of(axes_between(0, p.rank),
               [&](size_t axis) { return !read.uses(axis) || read.dimension_of(axis) >= 0; }) &&
        all_of(read.dimensions,
               [](const Operand::Dimension& d) { return d.bare_axis >= 0 || d.extent == 1; });
    if (stride < kFarStride || !is_plain ||
        std::ranges::count(p.reads, read.buffer, &Operand::buffer) > 1)
      continue;
    for (size_t axis = 0; axis < along; ++axis) {
      if (read.strides[axis] == 1 && p.extents[axis] > 1) return std::pair(&read, axis);
    }
  }
  return std::nullopt;
}

}  // namespace

void schedule_elements(Script& script, const Stage& stage, std::optional<BlockRef> reduction) {
  if (stage.profile.rank == 0) {
    bind_plainly(script, stage);
  } else {
    ElementRule(script, stage, reduction).apply();
  }
}

bool schedule_transpose(Script& s, const Stage& stage) {
  const Profile& p = stage.profile;
  const auto longer = p.long_axes(axes_between(0, p.rank));
  const auto crossing =
      p.reduces() || longer.empty() ? std::nullopt : crossing_read(p, longer.back());
  // With rows this short, a warp reads good runs of each of a few streams as it is.
  if (!crossing || p.extents[longer.back()] < kFarStride) return false;
  const auto& [read, across] = *crossing;
  const size_t along = longer.back();
  const Gpu& gpu = device(s);
  const int bytes = size_of(read->buffer->dtype);
  const auto sides = filtered(powers_of_two(16, 128), [&](int64_t side) {
    return 2 * side * side * bytes <= gpu.shared_bytes;
  });
  if (sides.empty()) return false;
  const bool is_large = p.elements() >= 64.0 * 64 * 4 * gpu.multiprocessors;
  const int64_t side =
      s.decide(stage.label("side"), std::min<int64_t>(is_large ? 64 : 32, sides.back()), sides)
          .value;
  // Where one axis is short, the other makes up for it.
  const int64_t columns =
      std::min(p.extents[along], side * side / std::min(p.extents[across], side));
  const int64_t rows =
      std::min(p.extents[across], std::max(side, side * side / power_of_two_above(real(columns))));
  const int64_t most = std::min(most_threads(gpu), power_of_two_above(real(rows * columns)));
  const Decided threads =
      s.decide(stage.label("threads"), std::min(kUsualThreads, most), powers_of_two(64, most));

  Loops outer = stage.loops;
  const Loops tile = {s.take_inner(outer[across], rows), s.take_inner(outer[along], columns)};
  s.reorder(concatenated({outer, tile}));
  const LoopRef blocks = s.fuse(outer);
  const BlockRef copy = s.apply<prim::CacheRead>(stage.block, read->buffer->name, "shared");
  s.compute_at(copy, blocks);
  // With an odd number of words in a row, a column meets every bank.
  const int64_t word = std::max(4 / bytes, 1);
  s.apply<prim::StorageAlign>(copy, 0, read->dimension_of(along), 2 * word, word);
  bind(s, blocks, ThreadAxis::block_x);
  for (const Loops& nest : {s.own_loops(copy), tile}) {
    const Loops cut = s.split(s.fuse(nest), {threads});
    unroll_innermost(s, {cut[0]}, kLongestUnrolled);
    bind(s, cut[1], ThreadAxis::thread_x);
  }
  return true;
}

void bind_plainly(Script& s, const Stage& stage) {
  const LoopRef all = joined_loop(s, stage.spatial_loops(),
                                  stage.loops.empty() ? LoopOrBlock(stage.block) : stage.loops[0]);
  bind_whole(s, all, threads_for(s, stage.profile.elements()));
}

}  // namespace tw::gpu
