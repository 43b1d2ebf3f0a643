#include <algorithm>
#include <ranges>

#include "rules/cpu/reduction_steps.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

using Field = TilingChoice::Field;

// This many of the cheapest register tiles are priced with their cache tiles.
constexpr size_t kFinalists = 5;
// A slice of fewer terms does not pay for storing and reloading the accumulators.
constexpr int64_t kThinnestSlice = 8;

struct Knob {
  std::string_view name;
  Field field;
  std::vector<int64_t> values;
};

class TilingChooser {
 public:
  TilingChooser(Script& script, const Stage& stage, const Setting& setting,
                const TilingModel& model)
      : s_(script), stage_(stage), p_(stage.profile), setting_(setting), model_(model) {}

  TilingChoice choose() {
    choose_register_tile();
    std::vector<Knob> open = knobs(choice_.tiling);
    choice_.tiling = best_cache_tiles(choice_.tiling);
    while (!open.empty()) {
      const Knob knob = open.front();
      open.erase(open.begin());
      const int64_t expected = choice_.tiling.*knob.field;
      std::vector<Option> options;
      for (const int64_t value : knob.values) {
        Tiling t = choice_.tiling;
        t.*knob.field = value;
        options.insert(value == expected ? options.begin() : options.end(),
                       {value, model_.cycles(t)});
      }
      if (note(knob.field, s_.decide(stage_.label(knob.name), std::move(options))) != expected)
        descend(choice_.tiling, open);
    }
    return std::move(choice_);
  }

 private:
  int64_t note(Field field, const Decided& decided) {
    choice_.samples.emplace_back(field, decided);
    return choice_.tiling.*field = decided.value;
  }

  void choose_register_tile() {
    auto tiles = model_.register_tiles();
    std::ranges::stable_sort(tiles, {}, &std::pair<Tiling, double>::second);
    // The rest are taken to lose as much to memory as the worst of the finalists.
    double worst = 0;
    for (size_t i = 0; i < tiles.size(); ++i) {
      if (i < kFinalists) {
        const double full = model_.cycles(best_cache_tiles(tiles[i].first)) / tiles[i].second;
        worst = std::max(worst, full);
        tiles[i].second *= full;
      } else {
        tiles[i].second *= worst;
      }
    }
    const std::vector<Knob> parts = {{"vector_axis", &Tiling::vector_axis},
                                     {"row_axis", &Tiling::row_axis},
                                     {"vectors", &Tiling::vectors},
                                     {"rows", &Tiling::rows}};
    for (const Knob& part : parts)
      note(part.field, s_.decide_among(stage_.label(part.name), tiles, part.field));
  }

  /// The first value of each is where a descent may start.
  std::vector<Knob> knobs(const Tiling& t) const {
    const auto tiles_along = [&](int64_t axis, int64_t tile) {
      return even_sizes(model_.is_spatial(axis) ? ceil_div(p_.extents[axis], tile) : 1);
    };
    std::vector<int64_t> slices = {1};
    if (const int64_t axis = model_.sliced_axis(t); axis >= 0) {
      const double inner = p_.points() / p_.elements() / real(p_.extents[axis]);
      // A slice should not end within a run of unrolled terms, or of fields that share a byte.
      const bool has_fields = any_of(
          p_.reads, [&](const Operand& read) { return read.strides[axis] == Operand::kIrregular; });
      slices = {p_.extents[axis]};
      for (int64_t slice : even_sizes(p_.extents[axis])) {
        if (slice > 4 * kThinnestSlice || (has_fields && inner == 1))
          slice = round_up(slice, kThinnestSlice);
        if (slice < p_.extents[axis] && real(slice) * inner >= kThinnestSlice)
          add_once(slices, slice);
      }
    }
    std::vector<int64_t> packings = {0};
    std::vector<int64_t> row_packings = {0};
    for (size_t read = 0; read < p_.reads.size(); ++read) {
      if (model_.is_constant(read)) continue;
      if (model_.can_pack(t, read)) packings = {0, 1, 2};
      if (model_.can_pack_rows(t, read)) row_packings = {0, 1};
    }
    const bool shares = !setting_.is_nested() && s_.target().threads > 1;
    return {{"packing", &Tiling::packing, packings},
            {"parallel", &Tiling::parallel,
             shares ? std::vector<int64_t>{1, 0} : std::vector<int64_t>{0}},
            {"order", &Tiling::vectors_outside, {0, 1}},
            {"slice", &Tiling::slice, slices},
            {"vector_tiles", &Tiling::vector_tiles,
             tiles_along(t.vector_axis, t.vectors * model_.lanes(t))},
            {"row_tiles", &Tiling::row_tiles, tiles_along(t.row_axis, t.rows)},
            {"depth", &Tiling::depth, tiles_along(model_.depth_axis(t), 1)},
            {"pack_rows", &Tiling::pack_rows, row_packings},
            {"swap_tasks", &Tiling::swap_tasks,
             p_.is_contraction() ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0}}};
  }

  /// Sets one knob after another to its best value, until none moves.
  double descend(Tiling& t, const std::vector<Knob>& open) const {
    double best = model_.cycles(t);
    for (bool moved = true; std::exchange(moved, false);) {
      for (const Knob& knob : std::views::reverse(open)) {
        for (const int64_t value : knob.values) {
          if (value == t.*knob.field) continue;
          Tiling next = t;
          next.*knob.field = value;
          if (const double cost = model_.cycles(next); cost < best)
            std::tie(t, best, moved) = std::tuple(next, cost, true);
        }
      }
    }
    return best;
  }

  Tiling best_cache_tiles(const Tiling& registers) const {
    const std::vector<Knob> all = knobs(registers);
    Tiling best;
    double least = std::numeric_limits<double>::infinity();
    // A slice pays only together with the tiles that it makes room for, so each size of it gets a
    // descent of its own: none, one for the first cache, and one that the hardware can stream.
    std::vector<int64_t> starts;
    for (const size_t third : {0, 1, 3})
      add_once(starts, all[3].values[(all[3].values.size() - 1) * third / 3]);
    for (const int64_t slice : starts) {
      Tiling t = registers;
      for (const Knob& knob : all) t.*knob.field = knob.values[0];
      t.packing = std::min<int64_t>(all[0].values.back(), 1);
      t.slice = slice;
      descend(t, {all[4], all[5], all[6]});
      if (const double cost = descend(t, all); cost < least)
        std::tie(best, least) = std::pair(t, cost);
    }
    return best;
  }

  Script& s_;
  const Stage& stage_;
  const Profile& p_;
  const Setting& setting_;
  const TilingModel& model_;
  TilingChoice choice_;
};

}  // namespace

Decided TilingChoice::operator[](Field field) const {
  for (const auto& [sampled, decided] : samples) {
    if (sampled == field) return decided;
  }
  return tiling.*field;
}

TilingChoice choose_tiling(Script& script, const Stage& stage, const Setting& setting,
                           const TilingModel& model) {
  return TilingChooser(script, stage, setting, model).choose();
}

}  // namespace tw
