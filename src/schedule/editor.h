// What a primitive works with: it resolves handles, edits the function, and refuses.
#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>
#include <vector>

#include "analysis/blocks.h"
#include "analysis/legality.h"
#include "schedule/state.h"
#include "support/function_ref.h"

namespace tw {

/// Ends a step. `Schedule::apply` turns it into a `ScheduleError`.
struct Refusal : std::exception {
  Refusal(const Site* site, std::string reason) : site(site), reason(std::move(reason)) {}
  const Site* site;  ///< May be null.
  std::string reason;
};

template <class... Args>
[[noreturn]] void refuse(const Site* site, fmt::format_string<const Args&...> format,
                         const Args&... args) {
  throw Refusal(site, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// One step in the making. Nothing shows in the schedule until `commit`.
///
/// A site stays readable for the whole step, as it was when it was looked up. An edit goes to the
/// loop or block with that site's identity; `now` looks it up again.
class Editor {
 public:
  explicit Editor(const ScheduleState& state);

  const Func& func() const { return versions_.back()->func; }
  const Outline& outline() const { return versions_.back()->outline; }
  const Target& target() const { return state_.target; }
  Arithmetic arithmetic() const { return state_.arithmetic; }

  /// What the function is the plain loops of, or null if it is not.
  const program::Instance* instance() const { return versions_.back()->instance.get(); }
  /// Replaces the whole function by the plain loops of another spelling.
  void restart(program::Instance instance);

  // From handles.
  const Site* loop(LoopRef handle) const { return live(resolve(handle), "loop"); }
  const Site* block(BlockRef handle) const { return live(resolve(handle), "block"); }
  /// Refuses a tile.
  const Site* stage(BlockRef handle) const;
  /// Takes a tile too, for the one stage in it.
  const Site* stage_in(BlockRef handle) const;
  const Site* site(const LoopOrBlock& handle) const;
  template <class Tag>
  int64_t resolve(Result<Tag> handle) const {
    return slot(handle.step, handle.slot).value;
  }
  const Site* now(const Site* site) const;
  const Site* now(BlockId id) const;

  // To handles.
  template <class Handle>
  Handle handle(int64_t value) {
    slots_.push_back({step_, value});
    return {step_, static_cast<int32_t>(state_.slots.size() + slots_.size() - 1)};
  }
  LoopRef handle(const Var& loop) { return handle<LoopRef>(static_cast<int64_t>(loop->id)); }
  BlockRef handle(BlockId block) { return handle<BlockRef>(static_cast<int64_t>(block)); }

  /// With an empty statement, also removes the loops that are left with no body.
  void replace(const Site* site, Stmt replacement);
  void insert_before(const Site* site, Stmt stmt);
  void insert_after(const Site* site, Stmt stmt);
  /// Changes the fields of a loop, a block, or a stage's store.
  void edit_loop(const Site* site, FunctionRef<void(For&)> change);
  void edit_block(const Site* site, FunctionRef<void(Block&)> change);
  void edit_store(const Site* stage, FunctionRef<void(Store&)> change);

  /// A new intermediate, under a name that no tensor or block has.
  Buffer add_temp(const std::string& name, DType dtype, std::vector<Expr> shape, Scope scope);
  void edit_temp(const Buffer& buffer, FunctionRef<void(Temp&)> change);
  void remove_temp(const Buffer& buffer);
  std::string unused_name(const std::string& wanted) const;

  static void require(const std::optional<Violation>& violation);
  /// Checks all that concerns stages which are new, were moved, or now read something else.
  void check_stages(const std::vector<BlockId>& stages) const;
  /// Checks every parallel, vectorized and bound loop.
  void check_loops() const;
  /// Whether `edits` would be accepted. They are undone either way.
  bool would_accept(FunctionRef<void()> edits);

  /// Decides a sampling step: the position of an option.
  size_t choose(Choice choice);
  /// Counts a sampling step whose decision was given.
  void skip_choice() { ++choices_; }

  /// The place of a refusal, as text. With no site, that of the step's first handle.
  std::string show(const Site* site) const;
  void commit(ScheduleState& state, TraceStep step);

 private:
  const Slot& slot(uint64_t step, int32_t position) const;
  const Site* live(int64_t id, std::string_view what) const;
  void update(FunctionRef<void(Func&)> change);

  const ScheduleState& state_;
  uint64_t step_;
  std::vector<std::shared_ptr<const Version>> versions_;
  std::vector<Slot> slots_;
  Random random_;
  int choices_;
  mutable const Site* subject_ = nullptr;
};

}  // namespace tw
