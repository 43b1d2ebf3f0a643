// Primitives that make a decision, and record it so that a replay can repeat or redraw it.

#include "schedule/editor.h"
#include "schedule/nests.h"
#include "schedule/primitives.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

using prim::Numbers;

constexpr int64_t kMostTiles = 16;
constexpr size_t kMostOptions = 20000;

/// Keeps a given decision, or else asks for one of `options()`.
Numbers decide(Editor& editor, const std::optional<Numbers>& given, const std::string& label,
               FunctionRef<std::vector<Numbers>()> options) {
  if (given) {
    editor.skip_choice();
    return *given;
  }
  Choice choice{label, options()};
  choice.weights.assign(choice.options.size(), 1.0);
  return choice.options[editor.choose(choice)];
}

std::vector<SampleRef> handles_of(Editor& editor, const Numbers& numbers) {
  return mapped(numbers, [&](int64_t n) { return editor.handle<SampleRef>(n); });
}

void require_tile_count(int64_t n, int64_t max_innermost_factor) {
  if (n < 1 || n > kMostTiles) refuse(nullptr, "n must be from 1 to {}, not {}", kMostTiles, n);
  if (max_innermost_factor < 1) refuse(nullptr, "max_innermost_factor must be positive");
}

/// All lists of `n` numbers, built from the last, each of which `next(product so far)` offers.
std::vector<Numbers> tilings(int64_t n,
                             FunctionRef<Numbers(int64_t position, int64_t inner)> next) {
  std::vector<Numbers> all = {{}};
  for (int64_t position = n - 1; position >= 0; --position) {
    std::vector<Numbers> longer;
    for (const Numbers& tail : all) {
      for (const int64_t size : next(position, std::accumulate(tail.begin(), tail.end(), int64_t{1},
                                                               std::multiplies<>()))) {
        append(longer.emplace_back(1, size), tail);
      }
    }
    // Thinning keeps the list in bounds where an extent has very many divisors.
    const size_t step = longer.size() / kMostOptions + 1;
    all.clear();
    for (size_t i = 0; i < longer.size(); i += step) all.push_back(std::move(longer[i]));
  }
  return all;
}

}  // namespace

SampleRef prim::SampleCategorical::apply(Editor& editor) {
  const auto weights = probs.value_or(std::vector(candidates.size(), 1.0));
  if (weights.size() != candidates.size()) {
    refuse(nullptr, "there are {} candidates but {} weights", candidates.size(), weights.size());
  }
  if (!all_of(weights, [](double w) { return w >= 0 && w < 1e300; }) ||
      !any_of(weights, [](double w) { return w > 0; })) {
    refuse(nullptr,
           "it needs a candidate with a positive weight, and no negative or infinite weight");
  }
  if (!decision) {
    decision =
        editor.choose({label, mapped(candidates, [](int64_t n) { return Numbers{n}; }), weights});
  } else if (*decision < 0 || *decision >= std::ssize(candidates)) {
    refuse(nullptr, "the decision {} is not a position among {} candidates", *decision,
           candidates.size());
  } else {
    editor.skip_choice();
  }
  return editor.handle<SampleRef>(candidates[*decision]);
}

std::vector<SampleRef> prim::SamplePerfectTile::apply(Editor& editor) {
  const Site* site = editor.loop(loop);
  require_tile_count(n, max_innermost_factor);
  if (!as_int(site->loop->extent)) refuse(site, "its extent is not fixed; use sample_tile");
  const int64_t extent = std::max<int64_t>(*as_int(site->loop->extent), 1);
  decision = decide(editor, decision, label, [&] {
    Numbers divisors;
    for (int64_t d = 1; d * d <= std::min(extent, kMaxExtent); ++d) {
      if (extent % d != 0) continue;
      divisors.push_back(d);
      add_once(divisors, extent / d);
    }
    std::ranges::sort(divisors);
    return tilings(n, [&](int64_t position, int64_t inner) {
      if (position == 0) return Numbers{extent / inner};
      return filtered(divisors, [&](int64_t d) {
        return extent / inner % d == 0 && (position < n - 1 || d <= max_innermost_factor);
      });
    });
  });
  int64_t left = extent;
  for (const int64_t factor : *decision)
    left = factor > 0 && left % factor == 0 ? left / factor : 0;
  if (std::ssize(*decision) != n || left != 1) {
    refuse(site, "the decision is not {} factors of {}; sample_tile takes others", n, extent);
  }
  return handles_of(editor, *decision);
}

std::vector<SampleRef> prim::SampleTile::apply(Editor& editor) {
  const Site* site = editor.loop(loop);
  require_tile_count(n, max_innermost_factor);
  const int64_t extent = std::max<int64_t>(as_int(site->loop->extent).value_or(1024), 1);
  decision = decide(editor, decision, label, [&] {
    return tilings(n, [&](int64_t position, int64_t inner) {
      int64_t most = ceil_div(extent, inner);
      if (position == n - 1) most = std::min(most, max_innermost_factor);
      // Every small size, and then two for each doubling.
      Numbers sizes;
      for (int64_t size = 1; size < most;
           size += size < 8 ? 1 : std::bit_floor(static_cast<uint64_t>(size)) / 2) {
        sizes.push_back(size);
      }
      sizes.push_back(most);
      return sizes;
    });
  });
  if (std::ssize(*decision) != n || !all_of(*decision, [](int64_t size) { return size > 0; })) {
    refuse(site, "the decision is not {} positive sizes", n);
  }
  return handles_of(editor, *decision);
}

LoopRef prim::SampleComputeLocation::apply(Editor& editor) {
  const Site* stage = editor.stage(block);
  const Sites& readers = editor.outline().readers(target_of(*stage->block));
  const Site* innermost = common_loop(readers);
  Sites loops;
  if (innermost != nullptr) (loops = loops_around(innermost)).push_back(innermost);
  const auto given = decision ? std::optional(Numbers{*decision}) : std::nullopt;
  decision = decide(editor, given, label, [&] {
    std::vector<Numbers> legal = {{Slot::kRoot}};
    if (editor.would_accept([&] { compute_inline(editor, stage); }))
      legal.push_back({Slot::kInline});
    for (int64_t i = 0; i < std::ssize(loops); ++i) {
      if (editor.would_accept([&] { compute_at(editor, stage, loops[i], true); }))
        legal.push_back({i});
    }
    return legal;
  })[0];
  if (*decision < Slot::kInline || *decision >= std::ssize(loops)) {
    refuse(stage,
           "the decision {} is not -2, -1, or the position of one of the {} loops around "
           "its readers",
           *decision, loops.size());
  }
  return *decision < 0 ? editor.handle<LoopRef>(*decision)
                       : editor.handle(loops[*decision]->loop->var);
}

}  // namespace tw
