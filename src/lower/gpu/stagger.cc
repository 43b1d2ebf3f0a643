#include "lower/gpu/stagger.h"

#include <set>

#include "ir/build.h"
#include "lower/buffers.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

struct Accesses {
  explicit Accesses(const Stmt& s) {
    each_access(s, [&](const Buffer& buffer, bool is_store) {
      all.insert(buffer);
      if (is_store) written.insert(buffer);
    });
  }

  bool depends_on(const Accesses& other) const {
    return any_of(other.written, [&](const Buffer& b) { return all.contains(b); }) ||
           any_of(written, [&](const Buffer& b) { return other.all.contains(b); });
  }

  std::set<Buffer> all;
  std::set<Buffer> written;
};

}  // namespace

std::optional<Stagger> staggered(const For& loop, const Expr& is_late, const Spaces& spaces) {
  std::vector<Buffer> arrays;
  const Stmt* inner = &loop.body;
  for (; inner->as<Allocate>() != nullptr; inner = &inner->as<Allocate>()->body) {
    if (inner->as<Allocate>()->shared) return std::nullopt;
    arrays.push_back(inner->as<Allocate>()->buffer);
  }
  const std::vector<Stmt> stmts = statements(seq({*inner}));
  const auto multiplies = [](const Stmt& s) { return has_node<Instruction>(s); };
  const auto last = std::find_if(stmts.rbegin(), stmts.rend(), multiplies);
  if (std::ranges::count_if(stmts, multiplies) < 2 ||
      any_of(stmts, [](const Stmt& s) { return has_node<Barrier>(s); }))
    return std::nullopt;

  std::vector<Stmt> first(stmts.begin(), last.base() - 1);
  Stmt tail = *last;
  for (const Stmt& s : std::span(last.base(), stmts.end())) {
    if (Accesses(s).depends_on(Accesses(tail))) {
      tail = seq({std::move(tail), s});
    } else {
      first.push_back(s);
    }
  }
  const Stmt head = seq(std::move(first));
  const Accesses of_head(head);
  const Accesses of_tail(tail);
  // All warpgroups would have to meet at a barrier.
  if (!all_of(of_tail.written, [&](const Buffer& buffer) { return spaces.in_registers(buffer); }))
    return std::nullopt;
  const auto arrays_of = [&](bool in_head, bool in_tail) {
    return filtered(arrays, [&](const Buffer& array) {
      return of_head.all.contains(array) == in_head && of_tail.all.contains(array) == in_tail;
    });
  };
  tail = allocated(arrays_of(false, true), std::move(tail));
  const auto put_off = [&](const Expr& next) -> Stmt {
    return If{conjunction(std::array{lt(0, is_late), lt(0, next)}),
              substitute(tail, {{loop.var, next - 1}})};
  };
  return Stagger{put_off(loop.var),
                 seq({allocated(arrays_of(true, false), head), If{lt(is_late, 1), tail}}),
                 put_off(loop.extent), arrays_of(true, true)};
}

}  // namespace tw::gpu
