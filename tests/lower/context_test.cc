#include <gtest/gtest.h>

#include "ir/build.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "lower/passes.h"

namespace tw {
namespace {

Stmt use(const Expr& request) {
  const Buffer scratch("t", DType::index, {1});
  return Allocate{scratch, request, 0, Store{scratch, {0}, Expr(0)}};
}

Stmt team(const Var& var, Stmt body) {
  return Team{4, For{var, 4, LoopKind::parallel, std::move(body)}};
}

Expr call(std::vector<Expr> arguments = {}) {
  return context(ContextKind::call_arena, std::move(arguments));
}
Expr worker(std::vector<Expr> arguments = {}) {
  return context(ContextKind::worker_arena, std::move(arguments));
}

/// Without the stores.
std::string combined(Stmt body) {
  const Func func = combine_context_calls({.body = std::move(body)});
  verify(func);
  std::string text = to_string(func.body);
  for (size_t at = text.find("t[0] = 0"); at != std::string::npos; at = text.find("t[0] = 0")) {
    const size_t line = text.rfind('\n', at) + 1;
    text.erase(line, text.find('\n', at) + 1 - line);
  }
  return text;
}

TEST(CombineContextCalls, EqualRequestsShareABindingInOrderOfFirstUse) {
  EXPECT_EQ(combined(seq({use(call({2})), use(call({1})), use(call({2}))})),
            "let call_scratch = call_arena(2)\n"
            "let call_scratch' = call_arena(1)\n"
            "allocate t: index[1] at call_scratch + 0\n"
            "allocate t: index[1] at call_scratch' + 0\n"
            "allocate t: index[1] at call_scratch + 0\n");
}

TEST(CombineContextCalls, AWorkersContextIsBoundInEachTaskOutsideItsLoop) {
  EXPECT_EQ(combined(seq({team(new_var("i"), seq({use(worker()), use(call()), use(worker())})),
                          team(new_var("j"), use(worker()))})),
            "let call_scratch = call_arena()\n"
            "team(4):\n"
            "  let worker_scratch = worker_arena()\n"
            "  parallel for i < 4:\n"
            "    allocate t: index[1] at worker_scratch + 0\n"
            "    allocate t: index[1] at call_scratch + 0\n"
            "    allocate t: index[1] at worker_scratch + 0\n"
            "team(4):\n"
            "  let worker_scratch = worker_arena()\n"
            "  parallel for j < 4:\n"
            "    allocate t: index[1] at worker_scratch + 0\n");
}

TEST(CombineContextCalls, NeverLiftsAboveAVariableThatTheRequestUses) {
  const Var i = new_var("i");
  const Stmt inner = For{new_var("j"), 2, LoopKind::serial, seq({use(call({i})), use(call({i}))})};
  EXPECT_EQ(combined(For{i, 3, LoopKind::serial, inner}),
            "for i < 3:\n"
            "  let call_scratch = call_arena(i)\n"
            "  for j < 2:\n"
            "    allocate t: index[1] at call_scratch + 0\n"
            "    allocate t: index[1] at call_scratch + 0\n");
}

TEST(CombineContextCalls, ARequestStaysInsideARequestThatItUses) {
  EXPECT_EQ(combined(team(new_var("i"), seq({use(call({worker()})), use(worker())}))),
            "team(4):\n"
            "  let worker_scratch = worker_arena()\n"
            "  let call_scratch = call_arena(worker_scratch)\n"
            "  parallel for i < 4:\n"
            "    allocate t: index[1] at call_scratch + 0\n"
            "    allocate t: index[1] at worker_scratch + 0\n");
}

}  // namespace
}  // namespace tw
