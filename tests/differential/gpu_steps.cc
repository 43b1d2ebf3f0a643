// As in "steps.cc", operands are plausible and not always legal.
#include "differential/gpu_steps.h"

#include <ranges>

#include "analysis/blocks.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

constexpr std::array kThreadCounts = {1, 2, 2, 3, 4, 4, 8, 8};
constexpr std::array kRowLengths = {2, 4, 5, 8, 16, 32, 32, 64};

class Launcher {
 public:
  explicit Launcher(Drawer& drawer) : d_(drawer), random_(drawer.random()) {}

  void run() {
    const std::vector<Stage> stages = d_.stages();
    for (const Stage& stage : std::views::reverse(stages)) {
      const bool joined =
          !stage.consumers.empty() && random_.chance(0.55) && Drawer::attempt([&] { join(stage); });
      if (!joined) Drawer::attempt([&] { launch(stage); });
      for (int64_t copies = random_.between(0, 2); copies > 0; --copies) {
        Drawer::attempt([&] { fetch(stage); });
      }
    }
  }

 private:
  Ref<For> get(const TraceValue& loop) const { return d_.schedule().get(std::get<LoopRef>(loop)); }
  Ref<Block> block_of(const TraceValue& block) const {
    return d_.schedule().get(std::get<BlockRef>(block));
  }
  void bind(const TraceValue& loop, ThreadAxis axis) {
    d_.apply("bind", {loop, text(name_of(axis))});
  }
  List split(const TraceValue& loop, const List& factors) {
    return d_.apply_for_list("split", {loop, factors});
  }

  List loops_of(const TraceValue& block, AxisKind kind, List loops) const {
    return filtered(std::move(loops), [&](const TraceValue& loop) {
      return drives(get(loop)->var, *block_of(block), kind);
    });
  }

  /// Tiles the spatial loops over blocks, threads and registers, and perhaps shares the reduction.
  void launch(const Stage& stage) {
    const TraceValue block = d_.block(stage.name);
    const TraceValue epilogue = stage.reduces && random_.chance(0.3)
                                    ? d_.apply("cache_write", {block, 0, scope()})
                                    : TraceValue();
    List spatial = loops_of(block, AxisKind::spatial, d_.loops(stage.name));
    List reducing = loops_of(block, AxisKind::reduction, d_.loops(stage.name));
    if (spatial.empty()) spatial = {d_.apply("add_unit_loop", {d_.leading(d_.loops(stage.name))})};
    while (spatial.size() > 3 || (spatial.size() > 1 && random_.chance(0.3))) {
      spatial[1] = d_.apply("fuse", List(1, List{spatial[0], spatial[1]}));
      spatial.erase(spatial.begin());
    }
    std::array grid = kGridAxes;
    std::array threads = kBlockAxes;
    random_.shuffle(grid);
    random_.shuffle(threads);

    List blocks;
    List middle;
    List inner;
    std::vector<std::pair<TraceValue, ThreadAxis>> bindings;
    for (size_t i = 0; i < spatial.size(); ++i) {
      const List parts =
          split(spatial[i], {TraceValue(), random_.chance(0.3) ? 2 : 1, random_.pick(kThreadCounts),
                             random_.pick(std::array{1, 1, 2, 4})});
      blocks.push_back(parts[0]);
      middle.push_back(parts[2]);
      append(inner, List{parts[1], parts[3]});
      append(bindings,
             std::array{std::pair(parts[0], grid.at(i)), std::pair(parts[2], threads.at(i))});
    }
    List outer_terms;
    if (!reducing.empty()) {
      const bool shares = spatial.size() < 3 && random_.chance(0.5);
      const List parts =
          split(reducing.back(), {TraceValue(), shares ? random_.pick(kRowLengths) : 2,
                                  random_.pick(std::array{1, 2, 4})});
      reducing.back() = parts[0];
      append(reducing, List{parts[1], parts[2]});
      if (shares) bindings.emplace_back(parts[1], threads.at(spatial.size()));
      // Threads may also be inside the reduction.
      if (random_.chance(0.25)) outer_terms = {reducing[0]};
      if (!outer_terms.empty()) reducing.erase(reducing.begin());
    }
    List order = blocks;
    const bool tile_is_inside = random_.chance(0.7);
    for (const List& part : {outer_terms, middle, tile_is_inside ? reducing : inner,
                             tile_is_inside ? inner : reducing}) {
      append(order, part);
    }
    d_.apply_to_loops("reorder", order);
    for (const auto& [loop, axis] : bindings) bind(loop, axis);
    if (random_.chance(0.6)) Drawer::attempt([&] { d_.apply("vectorize", {order.back()}); });
    if (epilogue.as<BlockRef>() == nullptr) return;
    const TraceValue at = random_.chance(0.5) ? blocks.back() : middle.back();
    d_.apply("reverse_compute_at", {epilogue, at});
    share_out(epilogue, at);
  }

  TraceValue scope() {
    return text(random_.pick(std::array{"shared", "shared", "local", "global", "global"}));
  }

  /// A loop of `reader` that is inside all those bound to blocks.
  TraceValue place_in(const std::string& reader) {
    List loops = d_.loops(reader);
    const auto is_grid = [&](const TraceValue& loop) {
      return is_bound_to_blocks(get(loop)->kind);
    };
    while (loops.size() > 1 && any_of(std::span(loops).subspan(1), is_grid))
      loops.erase(loops.begin());
    if (loops.size() > 4) loops.resize(4);
    return d_.pick(loops);
  }

  void join(const Stage& stage) {
    const TraceValue block = d_.block(stage.name);
    const TraceValue at = place_in(d_.pick(stage.consumers));
    const bool scope_first = random_.chance(0.3);
    if (scope_first) d_.apply("set_scope", {block, 0, text("shared")});
    const bool is_moved =
        Drawer::attempt([&] { d_.apply("compute_at", {block, at, random_.chance(0.5)}); });
    if (!is_moved) {
      d_.apply("set_scope", {block, 0, text("global")});
      throw Abandoned{};
    }
    Drawer::attempt([&] {
      if (!scope_first && random_.chance(0.2)) d_.apply("set_scope", {block, 0, text("shared")});
      share_out(block, at);
    });
  }

  void fetch(const Stage& stage) {
    const TraceValue at = place_in(stage.name);
    const bool is_shared = random_.chance(0.75);
    const TraceValue copy =
        d_.apply("cache_read", {d_.block(stage.name), d_.pick(stage.sources), text("global")});
    d_.apply("set_scope", {copy, 0, text(is_shared ? "shared" : "global")});
    if (!Drawer::attempt([&] { d_.apply("compute_at", {copy, at, true}); })) {
      d_.apply("set_scope", {copy, 0, text("global")});
      throw Abandoned{};
    }
    if (!is_shared && random_.chance(0.7)) return;
    Drawer::attempt([&] { share_out(copy, at); });
    if (random_.chance(0.3)) d_.apply("swizzle", {copy});
    if (random_.chance(0.6)) d_.apply("pipeline", {copy, random_.between(2, 4)});
  }

  /// Binds the loops that a block has inside `at` to the threads of its launch.
  void share_out(const TraceValue& block, const TraceValue& at) {
    List own = d_.apply_for_list("loops", {block});
    const auto last_shared = std::ranges::find_if(
        own, [&](const TraceValue& loop) { return get(loop)->var == get(at)->var; });
    own.erase(own.begin(), last_shared + 1);
    const List reducing = loops_of(block, AxisKind::reduction, own);
    const bool shares_terms = !reducing.empty() && random_.chance(0.5);
    if (!reducing.empty()) own = shares_terms ? reducing : loops_of(block, AxisKind::spatial, own);
    if (own.empty()) return;

    std::map<ThreadAxis, int64_t> threads;
    const Outline outline(d_.schedule().func());
    for (const Site& site : outline.sites(child_holding(nullptr, outline.find(get(at)->var->id)))) {
      if (site.loop == nullptr || !is_bound_to_threads(site.loop->kind) || random_.chance(0.15))
        continue;
      threads[axis_of(site.loop->kind)] = random_.chance(0.85) ? *as_int(site.loop->extent) : 2;
    }
    List factors = {TraceValue()};
    for (const auto& [axis, count] : threads) factors.emplace_back(std::max<int64_t>(count, 1));
    factors.emplace_back(random_.pick(std::array{1, 2, 4, 4}));
    const List parts =
        split(random_.chance(0.7) ? d_.apply("fuse", List(1, own)) : own.back(), factors);
    size_t next = 1;
    for (const auto& entry : threads) Drawer::attempt([&] { bind(parts[next++], entry.first); });
    if (random_.chance(0.8)) d_.apply("vectorize", {parts.back()});
  }

  Drawer& d_;
  Random& random_;
};

}  // namespace

void draw_launches(Drawer& drawer) { Launcher(drawer).run(); }

void bind_the_rest(Drawer& drawer) {
  std::vector<std::string> unbound;
  const Func func = drawer.schedule().func();
  const Outline outline(func);
  for (const Site* nest : outline.children(nullptr)) {
    const auto has_binding = [](const Site& s) {
      return s.loop != nullptr && is_bound(s.loop->kind);
    };
    if (!any_of(outline.sites(nest), has_binding))
      unbound.push_back(outline.stages(nest)[0]->name());
  }
  for (const Temp& temp : func.temps) {
    if (temp.scope == Scope::global || outline.home(temp.buffer) != nullptr) continue;
    const TraceValue writer = drawer.block(outline.writers(temp.buffer)[0]->name());
    drawer.apply("set_scope", {writer, 0, text("global")});
  }
  for (const std::string& name : unbound) {
    Drawer::attempt([&] {
      const List loops = drawer.loops(name);
      if (loops.empty()) return;
      drawer.apply("bind", {drawer.apply("add_unit_loop", {loops[0]}), text("blockIdx.x")});
    });
  }
}

}  // namespace tw::differential
