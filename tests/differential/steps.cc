// Operands are drawn to be plausible, not to be legal: deciding that is the schedule's job.
#include "differential/steps.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "analysis/blocks.h"
#include "analysis/products.h"
#include "default_schedule.h"
#include "differential/drawer.h"
#include "differential/gpu_steps.h"
#include "program/rewrites/rewrites.h"
#include "schedule/intrinsics.h"
#include "search/search.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

class Moves : public Drawer {
 public:
  using Drawer::Drawer;

  void run(int64_t count) {
    struct Move {
      void (Moves::*make)();
      std::array<double, 3> weights;  // Early, in the middle, and late: the order that works best.
    };
    static constexpr std::array kMoves = {
        Move{&Moves::split, {3, 5, 2}},
        Move{&Moves::tile, {2, 3, 0.5}},
        Move{&Moves::fuse, {1, 2, 1}},
        Move{&Moves::reorder, {2, 3, 1}},
        Move{&Moves::merge, {1.5, 1, 0.3}},
        Move{&Moves::partition, {0.3, 1, 1}},
        Move{&Moves::add_unit_loop, {0.3, 0.5, 0.3}},
        Move{&Moves::transform_block_layout, {1.5, 0.3, 0.1}},
        Move{&Moves::compute_at, {1, 6, 3}},
        Move{&Moves::reverse_compute_at, {1, 4, 2}},
        Move{&Moves::compute_inline, {2, 1.5, 0.7}},
        Move{&Moves::roll, {4, 2, 1}},
        Move{&Moves::cache_read, {2, 2, 1}},
        Move{&Moves::cache_write, {2, 2, 1}},
        Move{&Moves::cache_steps, {0.8, 0.5, 0.2}},
        Move{&Moves::distribute, {0.5, 0.8, 0.3}},
        Move{&Moves::reindex, {1, 0.7, 0.3}},
        Move{&Moves::cache_padded, {1.5, 0.7, 0.3}},
        Move{&Moves::cache_terms, {0.8, 0.3, 0.1}},
        Move{&Moves::cache_fields, {1.5, 0.2, 0.1}},
        Move{&Moves::set_scope, {0.3, 0.5, 1}},
        Move{&Moves::storage_align, {0.2, 0.5, 1}},
        Move{&Moves::transform_layout, {1, 1, 1.5}},
        Move{&Moves::decompose_reduction, {0.2, 1, 2}},
        Move{&Moves::rfactor, {1, 2, 0.7}},
        Move{&Moves::expand_reduction, {1, 0.3, 0.1}},
        Move{&Moves::pad_einsum, {1.5, 0.3, 0.1}},
        Move{&Moves::tensorize, {8, 3, 1}},
        Move{&Moves::parallel, {0.2, 1, 4}},
        Move{&Moves::vectorize, {0.3, 1.5, 8}},
        Move{&Moves::unroll, {0.1, 0.5, 2.5}},
        Move{&Moves::prefetch, {0.1, 0.2, 0.7}},
        Move{&Moves::stream_stores, {0.1, 0.2, 0.7}},
        Move{&Moves::blockize, {0.2, 0.5, 0.7}},
        Move{&Moves::annotate, {0.1, 0.1, 0.4}},
        Move{&Moves::query, {0.2, 0.2, 0.3}},
    };
    for (int64_t i = 0; i < count; ++i) {
      const auto weights = mapped(kMoves, [&](const Move& m) { return m.weights[i * 3 / count]; });
      attempt([&] { (this->*kMoves[random_.weighted(weights)].make)(); });
    }
  }

 private:
  /// A loop of a consumer or a producer, or now and then any loop at all.
  TraceValue loop_of(const std::vector<std::string>& neighbours) {
    return random_.chance(0.05) ? any_loop() : pick(loops(pick(neighbours)));
  }

  /// Splits, fuses, shifts and permutes `rank` indices.
  TraceValue index_map(size_t rank, bool shifts) {
    List results;
    for (size_t i = 0; i < rank; ++i)
      results.emplace_back(List{text("index"), static_cast<int64_t>(i)});
    for (int64_t edits = random_.between(0, 2); edits > 0 && rank > 0; --edits) {
      const size_t at = random_.below(results.size());
      const TraceValue old = results[at];
      const TraceValue n = factor();
      if (random_.chance(0.7)) {
        results[at] = List{text("//"), old, n};
        results.emplace_back(List{text("%"), old, n});
      } else if (shifts && random_.chance(0.5)) {
        results[at] = List{text(random_.chance(0.5) ? "+" : "*"), old, n};
      } else if (at + 1 < results.size()) {
        results[at] = List{text("+"), List{text("*"), old, n}, results.back()};
        results.pop_back();
      }
    }
    random_.shuffle(results);
    results.insert(results.begin(), static_cast<int64_t>(rank));
    return results;
  }

  void split() {
    const TraceValue loop = any_loop();
    List factors = {TraceValue()};
    switch (random_.below(8)) {
      case 0: factors = apply_for_list("sample_perfect_tile", {loop, random_.between(2, 3)}); break;
      case 1: append(factors, apply_for_list("sample_tile", {loop, random_.between(1, 2)})); break;
      case 2: factors = {factor(), TraceValue()}; break;
      case 3: factors = {TraceValue(), factor(), factor()}; break;
      case 4: factors = {factor(), factor()}; break;
      default: factors.push_back(factor());
    }
    apply("split", {loop, factors});
  }

  void tile() {
    List nest = loops(stage().name);
    if (nest.size() > 3) nest.erase(nest.begin(), nest.end() - 3);
    List outer;
    List inner;
    for (const TraceValue& loop : nest) {
      const List parts = apply_for_list("split", {loop, List{TraceValue(), factor()}});
      outer.push_back(parts[0]);
      inner.push_back(parts[1]);
    }
    random_.shuffle(inner);
    append(outer, inner);
    apply_to_loops("reorder", outer);
  }

  void fuse() {
    const List nest = loops(stage().name);
    if (nest.size() < 2) throw Abandoned{};
    const int64_t first = random_.between(0, std::ssize(nest) - 2);
    const int64_t count = std::min(random_.chance(0.8) ? 2L : 3L, std::ssize(nest) - first);
    apply_to_loops("fuse", List(nest.begin() + first, nest.begin() + first + count));
  }

  void reorder() {
    List nest = loops(stage().name);
    if (nest.size() < 2) throw Abandoned{};
    random_.shuffle(nest);
    nest.resize(random_.between(2, std::ssize(nest)));
    apply_to_loops("reorder", nest);
  }

  void merge() {
    const Stage first = stage();
    const std::string other =
        random_.chance(0.6) && !first.consumers.empty() ? pick(first.consumers) : stage().name;
    const List a = loops(first.name);
    const List b = loops(other);
    if (a.empty() || b.empty()) throw Abandoned{};
    const size_t depth = random_.below(std::min(a.size(), b.size()));
    apply_to_loops("merge", {a[depth], b[depth]});
  }

  void partition() {
    List factors = {random_.between(1, 4)};
    if (random_.chance(0.6)) factors.emplace_back();
    if (random_.chance(0.3)) factors.emplace_back(random_.between(1, 3));
    random_.shuffle(factors);
    apply("loop_partition", {any_loop(), factors});
  }

  void add_unit_loop() { apply("add_unit_loop", {loop_or_block()}); }

  void transform_block_layout() {
    const Stage own = stage();
    apply("transform_block_layout", {block(own.name), index_map(own.axes, false)});
  }

  void compute_at() {
    const Stage own = stage([](const Stage& s) { return !s.consumers.empty(); });
    const TraceValue moved = block(own.name);
    const TraceValue loop =
        random_.chance(0.15) ? apply("sample_compute_location", {moved}) : loop_of(own.consumers);
    apply("compute_at", {moved, loop, random_.chance(0.3)});
  }

  void reverse_compute_at() {
    const Stage own = stage([](const Stage& s) { return !s.producers.empty(); });
    apply("reverse_compute_at", {block(own.name), loop_of(own.producers), random_.chance(0.3)});
  }

  void compute_inline() {
    const bool forward = random_.chance(0.55);
    const Stage own = stage([&](const Stage& s) {
      return !s.reduces && !(forward ? s.consumers : s.producers).empty();
    });
    apply(forward ? "compute_inline" : "reverse_compute_inline", {block(own.name)});
  }

  void roll() {
    const Stage own = stage([](const Stage& s) { return !s.windowed.empty(); });
    const std::string source = pick(own.windowed);
    const TraceValue producer = contains(own.producers, source)
                                    ? block(source)
                                    : apply("cache_read", {block(own.name), source, scope()});
    apply("compute_at", {producer, leading(loops(own.name))});
    apply("rolling_buffer", {producer, 0});
  }

  void cache_read() {
    const Stage own = stage();
    const std::string source = pick(own.sources);
    List operands = {block(own.name), source, scope()};
    if (random_.chance(0.15)) {
      operands.emplace_back(
          List{block(stage([&](const Stage& s) { return contains(s.sources, source); }).name)});
    } else if (random_.chance(0.15)) {
      append(operands, List{TraceValue(), random_.between(0, 1)});
    }
    const TraceValue copy = apply("cache_read", operands);
    if (random_.chance(0.6)) apply("compute_at", {copy, pick(loops(own.name))});
  }

  void cache_write() {
    const Stage own = stage();
    const TraceValue copy = apply("cache_write", {block(own.name), 0, scope()});
    if (random_.chance(0.6)) apply("reverse_compute_at", {copy, pick(loops(own.name))});
  }

  void cache_steps() {
    const Stage own = stage();
    const TraceValue copy = apply("cache_steps", {block(own.name)});
    if (random_.chance(0.7)) apply("reverse_compute_at", {copy, pick(loops(own.name))});
  }

  void distribute() { apply("distribute", {any_loop()}); }

  void reindex() {
    const Stage own = stage();
    const TraceValue buffer =
        random_.chance(0.2) ? TraceValue(List{text("write"), 0}) : pick(own.sources);
    const TraceValue copy = apply("reindex", {block(own.name), buffer});
    if (random_.chance(0.4)) apply("compute_at", {copy, pick(loops(own.name))});
  }

  void cache_padded() {
    const Stage own = stage([](const Stage& s) { return !s.padded.empty(); });
    const TraceValue copy = apply("cache_padded", {block(own.name), pick(own.padded)});
    if (random_.chance(0.4)) apply("compute_at", {copy, pick(loops(own.name))});
  }

  void cache_terms() { apply("cache_terms", {block(reduction().name)}); }

  void cache_fields() {
    const TraceValue own = block(reduction().name);
    const Buffer source = pick(sources_of(*schedule_.get(std::get<BlockRef>(own))));
    apply("cache_fields", {own, text(source->name), random_.pick(std::array<int64_t, 3>{1, 2, 4})});
  }

  void expand_reduction() { apply("expand_reduction", {block(reduction().name)}); }

  void set_scope() { apply("set_scope", {block(temp().name), 0, scope()}); }

  void storage_align() {
    const Stage own = stage([](const Stage& s) { return s.is_temp && s.rank > 1; });
    const int64_t step = random_.pick(kFactors);
    apply("storage_align",
          {block(own.name), 0, random_.between(0, static_cast<int64_t>(own.rank) - 2), step,
           random_.between(0, step - 1)});
  }

  void transform_layout() {
    const Stage own = temp();
    apply("transform_layout",
          {block(own.name), List{text("write"), 0}, index_map(own.rank, true),
           random_.chance(0.5) ? TraceValue() : TraceValue(random_.chance(0.5) ? 0.0 : 1.0)});
  }

  void decompose_reduction() {
    const Stage own = reduction();
    apply("decompose_reduction", {block(own.name), pick(loops(own.name))});
  }

  void rfactor() {
    const Stage own = reduction();
    List nest = loops(own.name);
    std::ranges::reverse(nest);
    if (random_.chance(0.6))
      nest = apply_for_list("split", {leading(nest), List{TraceValue(), factor()}});
    apply("rfactor", {leading(nest), random_.between(-1, static_cast<int64_t>(own.rank))});
  }

  void pad_einsum() {
    const Stage own = stage();
    List padding(own.axes);
    for (TraceValue& multiple : padding)
      multiple = random_.chance(0.4) ? 1 : random_.pick(kFactors);
    apply("pad_einsum", {block(own.name), padding});
  }

  /// Any sum, cut to the extents of any intrinsic of its type.
  void tensorize() {
    const TraceValue own = block(reduction().name);
    const Ref<Block> sum = schedule_.get(std::get<BlockRef>(own));
    const Intrinsic& intrinsic =
        *pick(filtered(intrinsics_for(schedule_.target()), [&](const Intrinsic* candidate) {
          return target_of(*candidate->stage)->dtype == target_of(*sum)->dtype;
        }));
    if (!factors_of(schedule_.func(), *sum).empty() && random_.chance(0.7)) {
      const auto narrow = [&](DType wanted) {
        const bool bytes = is_integer(wanted) && random_.chance(0.4);
        return text(name_of(bytes ? random_.pick(std::array{DType::u8, DType::i8}) : wanted));
      };
      apply("cast_operands", {own, List{narrow(intrinsic.operands[0]->dtype),
                                        narrow(intrinsic.operands[1]->dtype)}});
    }
    List outer = apply_for_list("loops", {own});
    std::vector<size_t> places(outer.size());
    std::iota(places.begin(), places.end(), 0);
    List inner;
    for (const Axis& axis : intrinsic.stage->axes) {
      const size_t place = pick(filtered(places, [&](size_t at) {
        return drives(schedule_.get(std::get<LoopRef>(outer[at]))->var,
                      *schedule_.get(std::get<BlockRef>(own)), axis.kind);
      }));
      const List parts =
          apply_for_list("split", {outer[place], List{TraceValue(), *as_int(axis.extent)}});
      outer[place] = parts[0];
      inner.push_back(parts[1]);
    }
    random_.shuffle(inner);
    append(outer, inner);
    apply_to_loops("reorder", outer);
    apply("tensorize", {random_.chance(0.5) ? own : inner[0], intrinsic.name});
  }

  void parallel() { apply("parallel", {leading(loops(stage().name))}); }

  void vectorize() {
    List nest = loops(stage().name);
    std::ranges::reverse(nest);
    TraceValue loop = leading(nest);
    if (random_.chance(0.4))
      loop = apply_for_list("split", {loop, List{TraceValue(), factor()}})[1];
    apply("vectorize", {loop});
  }

  void unroll() {
    const TraceValue loop = any_loop();
    // Long ones only take time.
    if (as_int(schedule_.get(std::get<LoopRef>(loop))->extent) > 8) throw Abandoned{};
    apply("unroll", {loop});
  }

  void prefetch() {
    const Stage own = stage();
    if (random_.chance(0.5)) {
      apply("prefetch_following", {pick(loops(own.name)), pick(own.sources)});
      return;
    }
    apply("prefetch", {pick(loops(own.name)), pick(own.sources), random_.between(1, 4)});
  }

  void stream_stores() { apply("stream_stores", {block(stage().name)}); }
  void blockize() { apply("blockize", {any_loop()}); }

  void annotate() {
    const TraceValue place = loop_or_block();
    apply("annotate",
          {place, text("note"), random_.chance(0.5) ? TraceValue(7) : text("a \"b\"\n")});
    if (random_.chance(0.6)) apply("unannotate", {place, text("note")});
  }

  void query() {
    if (random_.chance(0.2)) {
      apply("enter_postproc", {});
    } else if (random_.chance(0.3)) {
      apply("children", {any_loop()});
    } else {
      apply(random_.chance(0.5) ? "producers" : "consumers", {block(stage().name)});
    }
  }
};

/// The default schedule, or a later proposal of a search.
Schedule searched(const Schedule& plain, Random& random) {
  if (only_default_schedules || random.chance(0.4)) return default_schedule(plain);
  Search search(plain, {.seed = random.bits(), .evolves = false});
  const std::vector<Candidate> candidates = search.propose(2, [] { return false; });
  TW_CHECK(!candidates.empty());
  return candidates.back().schedule;
}

}  // namespace

void draw_steps(Schedule& schedule, Random& random, std::vector<TraceStep>& steps, Tally& tally,
                int64_t fatal_try) {
  const bool may_rewrite = schedule.arithmetic() != Arithmetic::strict;
  if (only_default_schedules || random.chance(may_rewrite ? 0.6 : 0.12)) {
    ++tally.searched;
    schedule = searched(schedule, random);
    steps = schedule.trace().steps;
    return;
  }
  Moves moves(schedule, random, steps, tally, fatal_try);
  for (const program::Rewrite& rewrite : program::rewrites()) {
    if (rewritten(*schedule.instance(), rewrite, 0))
      Drawer::attempt([&] { moves.apply("rewrite", {text(rewrite.name)}); });
  }
  if (may_rewrite)
    Drawer::attempt([&] { moves.apply("winograd", {moves.block(moves.reduction().name), 2}); });
  if (may_rewrite) {
    Drawer::attempt([&] {
      const int64_t size = random.between(1, 9);
      if (random.chance(0.5)) {
        moves.apply("online_softmax", {moves.block("top_"), size});
      } else {
        moves.apply("running_softmax",
                    {moves.block("top_"), size, random.between(1, 3), text("wide")});
      }
    });
  }
  if (!schedule.target().gpu) {
    moves.run(random.between(3, 18));
    return;
  }
  moves.run(random.between(0, 4));
  draw_launches(moves);
  moves.run(random.between(0, 6));
  bind_the_rest(moves);
}

}  // namespace tw::differential
