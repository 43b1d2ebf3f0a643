#include <algorithm>
#include <array>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "support/lists.h"

namespace tw {
namespace {

class Combiner {
 public:
  /// A place where bindings can go: the start of the function, of a worker's task, or of the scope
  /// of a variable.
  struct Frame {
    Var var;
    bool is_task = false;
    Substitution bindings;
  };

  Stmt in_frame(Frame frame, Stmt body) {
    frames_.push_back(std::move(frame));
    body = stmt(std::move(body));
    body = with_lets(frames_.back().bindings, std::move(body));
    frames_.pop_back();
    return body;
  }

 private:
  Stmt stmt(Stmt s) {
    const auto* loop = s.as<For>();
    const auto* let = s.as<Let>();
    const Frame inner = {loop != nullptr ? loop->var : (let != nullptr ? let->var : Var()),
                         s.as<Team>() != nullptr};
    const bool opens_frame = inner.var.defined() || inner.is_task;
    return map_children(
        std::move(s),
        [&](Stmt child) {
          return opens_frame ? in_frame(inner, std::move(child)) : stmt(std::move(child));
        },
        // Children come first, so a request inside a request is bound before it.
        [&](Expr e) {
          return rewrite<Context>(std::move(e),
                                  [&](const Ref<Context>& request) { return bind(request); });
        });
  }

  Expr bind(const Ref<Context>& request) {
    const bool per_worker = request->kind == ContextKind::worker_arena;
    const auto must_be_inside = [&](const Frame& frame) {
      return (frame.is_task && per_worker) || (frame.var.defined() && uses(request, frame.var)) ||
             any_of(frame.bindings,
                    [&](const auto& binding) { return uses(request, binding.first); });
    };
    const auto found = std::find_if(frames_.rbegin(), frames_.rend() - 1, must_be_inside);
    static constexpr std::array kNames = {"call_scratch", "worker_scratch", "queue"};
    return find_or_add_let(found->bindings, kNames.at(static_cast<size_t>(request->kind)), request);
  }

  std::vector<Frame> frames_;
};

}  // namespace

Func combine_context_calls(Func func) {
  func.body = Combiner().in_frame({}, std::move(func.body));
  return func;
}

}  // namespace tw
