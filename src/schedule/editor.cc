#include "schedule/editor.h"

#include <algorithm>

#include "analysis/conditions.h"
#include "analysis/coverage.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "support/lists.h"

namespace tw {
namespace {

bool has_site(const Stmt& root, int64_t id) {
  const Func func{.body = root};
  return Outline(func).find(id) != nullptr;
}

/// `body` with one of its statements replaced.
Stmt with_replaced(const Stmt& body, const Stmt& old, Stmt replacement) {
  std::vector<Stmt> stmts = statements(body);
  *std::ranges::find_if(stmts, [&](const Stmt& s) { return s.same_as(old); }) =
      std::move(replacement);
  return seq(std::move(stmts));
}

}  // namespace

Editor::Editor(const ScheduleState& state)
    : state_(state),
      step_(fresh_id()),
      versions_{state.current},
      random_(state.random),
      choices_(state.choices) {}

const Slot& Editor::slot(uint64_t step, int32_t position) const {
  if (position < 0 || static_cast<size_t>(position) >= state_.slots.size() ||
      state_.slots[position].step != step) {
    refuse(nullptr, "a handle comes from another schedule; ask this one for its own");
  }
  return state_.slots[position];
}

const Site* Editor::live(int64_t id, std::string_view what) const {
  if (id < 0) refuse(nullptr, "the sampled location is not a loop; only compute_at takes it");
  if (const Site* site = outline().find(id)) {
    if (subject_ == nullptr) subject_ = site;
    return site;
  }
  size_t step = state_.history.size() - 1;
  while (step > 0 && !has_site(state_.history[step - 1], id)) --step;
  refuse(nullptr,
         "the handle is stale: its {} was consumed by step {}, {}; use what that step gave, "
         "or look it up again",
         what, step + 1, describe(state_.trace.steps[step]));
}

const Site* Editor::stage(BlockRef handle) const {
  const Site* site = block(handle);
  if (!site->is_stage()) refuse(site, "'{}' is a tile; name one of its children", site->name());
  return site;
}

const Site* Editor::stage_in(BlockRef handle) const {
  const Sites stages = outline().stages(block(handle));
  return stages.size() == 1 ? stages[0] : stage(handle);
}

const Site* Editor::site(const LoopOrBlock& handle) const {
  const auto* as_loop = std::get_if<LoopRef>(&handle);
  return as_loop != nullptr ? loop(*as_loop) : block(std::get<BlockRef>(handle));
}

const Site* Editor::now(const Site* site) const {
  if (site == nullptr) return nullptr;
  const Site* found = outline().find(site->id());
  TW_CHECK(found != nullptr);
  return found;
}

const Site* Editor::now(BlockId id) const {
  const Site* found = outline().find(id);
  TW_CHECK(found != nullptr);
  return found;
}

void Editor::update(FunctionRef<void(Func&)> change) {
  Func next = func();
  change(next);
  versions_.push_back(std::make_shared<Version>(std::move(next)));
}

void Editor::restart(program::Instance instance) {
  const auto own = std::make_shared<const program::Instance>(std::move(instance));
  versions_.push_back(std::make_shared<Version>(to_func(*own), own));
}

void Editor::replace(const Site* site, Stmt replacement) {
  for (site = now(site); site->parent != nullptr; site = site->parent) {
    const Site* parent = site->parent;
    Stmt body = with_replaced(parent->loop != nullptr ? parent->loop->body : parent->block->body,
                              *site->stmt, std::move(replacement));
    replacement =
        body.defined() ? map_children(*parent->stmt, [&](const Stmt&) { return body; }) : Stmt();
  }
  update([&](Func& f) { f.body = with_replaced(f.body, *site->stmt, replacement); });
}

void Editor::insert_before(const Site* site, Stmt stmt) {
  replace(site, seq({std::move(stmt), *now(site)->stmt}));
}

void Editor::insert_after(const Site* site, Stmt stmt) {
  replace(site, seq({*now(site)->stmt, std::move(stmt)}));
}

void Editor::edit_loop(const Site* site, FunctionRef<void(For&)> change) {
  For loop = *now(site)->loop;
  change(loop);
  replace(site, std::move(loop));
}

void Editor::edit_block(const Site* site, FunctionRef<void(Block&)> change) {
  Block block = *now(site)->block;
  change(block);
  replace(site, std::move(block));
}

void Editor::edit_store(const Site* stage, FunctionRef<void(Store&)> change) {
  edit_block(stage, [&](Block& block) {
    Store store = store_of(block);
    change(store);
    block.body = std::move(store);
  });
}

std::string Editor::unused_name(const std::string& wanted) const {
  const auto is_taken = [&](const std::string& name) {
    const auto has_it = [&](const auto& entry) { return entry.buffer->name == name; };
    return any_of(func().params, has_it) || any_of(func().temps, has_it) ||
           any_of(outline().sites(),
                  [&](const Site& s) { return s.block != nullptr && s.name() == name; });
  };
  std::string name = wanted;
  for (int n = 1; is_taken(name); ++n) name = fmt::format("{}_{}", wanted, n);
  return name;
}

Buffer Editor::add_temp(const std::string& name, DType dtype, std::vector<Expr> shape,
                        Scope scope) {
  if (any_of(shape, [](const Expr& e) {
        return is_const(e, kMaxExtent) || is_const(e, kEndlessExtent);
      })) {
    throw ScheduleError(
        fmt::format("'{}' would lie along a ragged range that no tensor bounds", name));
  }
  const Buffer buffer(unused_name(name), dtype, std::move(shape));
  update([&](Func& f) { f.temps.push_back({buffer, scope}); });
  return buffer;
}

void Editor::edit_temp(const Buffer& buffer, FunctionRef<void(Temp&)> change) {
  if (find_temp(func(), buffer) == nullptr) {
    refuse(nullptr,
           "'{}' is a parameter, whose storage is the caller's; make a copy with "
           "cache_read or cache_write first",
           buffer->name);
  }
  update([&](Func& f) { change(*std::ranges::find(f.temps, buffer, &Temp::buffer)); });
}

void Editor::remove_temp(const Buffer& buffer) {
  const auto is_gone = [&](const auto& user) { return user.buffer == buffer; };
  update([&](Func& f) {
    std::erase_if(f.temps, is_gone);
    f.body = rewrite<For>(std::move(f.body), [&](Ref<For> loop) {
      if (any_of(loop->prefetches, is_gone)) std::erase_if(loop.edit().prefetches, is_gone);
      return loop;
    });
  });
}

void Editor::require(const std::optional<Violation>& violation) {
  if (violation) throw Refusal(violation->site, violation->reason);
}

void Editor::check_stages(const std::vector<BlockId>& stages) const {
  for (const BlockId id : stages) {
    const Site* stage = now(id);
    require(check_reads(outline(), stage));
    require(check_writes(outline(), stage));
    // A new loop between an initialiser and its update concerns the update.
    for (const Site* writer : outline().definers(target_of(*stage->block))) {
      require(check_reduction(outline(), writer));
    }
  }
  check_loops();
}

void Editor::check_loops() const {
  for (const Site& site : outline().sites()) {
    if (site.loop != nullptr) require(check_concurrency(outline(), &site));
  }
}

bool Editor::would_accept(FunctionRef<void()> edits) {
  const size_t kept = versions_.size();
  bool accepted = true;
  try {
    edits();
  } catch (const Refusal&) {
    accepted = false;
  }
  versions_.resize(kept);
  return accepted;
}

size_t Editor::choose(Choice choice) {
  if (choice.label.empty()) choice.label = "#" + std::to_string(choices_);
  ++choices_;
  const size_t position =
      state_.chooser ? state_.chooser(choice) : random_.weighted(choice.weights);
  TW_CHECK(position < choice.options.size());
  return position;
}

std::string Editor::show(const Site* site) const {
  if (site == nullptr) site = subject_;
  for (const auto& version : versions_) {
    for (const Site& candidate : version->outline.sites()) {
      if (&candidate == site) return underline(version->func, *site->stmt);
    }
  }
  return "";
}

void Editor::commit(ScheduleState& state, TraceStep step) {
  if (versions_.size() > 1) {
    for (const Temp& temp : func().temps) {
      if (!temp.rolls || sliding_window(outline(), temp.buffer)) continue;
      refuse(outline().home(temp.buffer),
             "'{}' cannot roll: that needs one writer, computed at a serial loop, whose windows "
             "overlap along one dimension; call rolling_buffer after compute_at, and last",
             temp.buffer->name);
    }
    for (const Site& site : outline().sites()) {
      if (site.loop == nullptr || site.loop->intrinsic == nullptr) continue;
      const auto inside = outline().sites(&site);
      const auto is_marked = [](const Site& s) {
        return s.loop != nullptr && s.loop->kind != LoopKind::serial;
      };
      if (inside.size() != site.loop->intrinsic->stage->axes.size() + 1 ||
          !all_of(inside.first(inside.size() - 1), is_marked)) {
        refuse(&site, "the loops of '{}' must stay as they are; call tensorize last",
               site.loop->intrinsic->name);
      }
    }
    require(check_order(outline()));
    if (verification_enabled()) verify(func());
  }
  state.current = versions_.back();
  append(state.slots, slots_);
  state.random = random_;
  state.choices = choices_;
  state.trace.steps.push_back(std::move(step));
  state.history.push_back(func().body);
}

}  // namespace tw
