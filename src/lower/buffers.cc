#include "lower/buffers.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/find.h"
#include "analysis/iteration.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/lower.h"
#include "support/lists.h"

namespace tw {
namespace {

using Path = std::vector<uint64_t>;

void find_shared_paths(const Stmt& s, Path& path, std::map<Buffer, Path>& shared) {
  const auto note = [&](const Buffer& buffer) {
    Path& known = shared.try_emplace(buffer, path).first->second;
    known.erase(std::ranges::mismatch(known, path).in1, known.end());
  };
  if (s.as<Store>() != nullptr) {
    each_access(s, [&](const Buffer& buffer, bool) { note(buffer); });
    return;
  }
  if (const auto* let = s.as<Let>())
    visit<Load>(let->value, [&](const Load& read) { note(read.buffer); });
  const auto* loop = s.as<For>();
  if (loop != nullptr) path.push_back(loop->var->id);
  each_child(s, [&](const Stmt& child) { find_shared_paths(child, path, shared); });
  if (loop != nullptr) path.pop_back();
}

}  // namespace

void each_access(const Stmt& root, FunctionRef<void(const Buffer&, bool)> f) {
  visit<Load>(root, [&](const Load& read) { f(read.buffer, false); });
  visit_stmts(root, [&](const Stmt& s) {
    if (const auto* store = s.as<Store>()) f(store->buffer, true);
    if (const auto* fetch = s.as<Prefetch>()) f(fetch->buffer, false);
    if (const auto* launch = s.as<Launch>()) {
      for (const Buffer& buffer : launch->arguments) f(buffer, false);
    }
    each_address(s, [&](const Address& place, bool is_written) { f(place.buffer, is_written); });
  });
}

Stmt allocated(const std::vector<Buffer>& buffers, Stmt body) {
  for (const Buffer& buffer : buffers) body = Allocate{.buffer = buffer, .body = std::move(body)};
  return body;
}

Stmt allocated_by(std::vector<Allocate> allocations, Stmt body) {
  for (Allocate& memory : allocations) {
    memory.body = std::move(body);
    body = std::move(memory);
  }
  return body;
}

Var add_let(Substitution& lets, std::string name, Expr value) {
  const Type type = value.type();
  return lets.emplace_back(new_var(std::move(name), type), std::move(value)).first;
}

Var find_or_add_let(Substitution& lets, std::string name, Expr value) {
  for (const auto& [var, known] : lets) {
    if (equal(known, value)) return var;
  }
  return add_let(lets, std::move(name), std::move(value));
}

Stmt with_lets(const Substitution& lets, Stmt body) {
  for (const auto& [var, value] : std::views::reverse(lets))
    body = Let{var, value, std::move(body)};
  return body;
}

Varying find_varying(const Func& func) {
  const auto is_open = [](const Buffer& buffer) {
    return any_of(buffer->shape, [](const Expr& extent) { return !as_int(extent); });
  };
  Varying varying;
  for (const Param& param : func.params) {
    if (param.role != ParamRole::constant) varying.buffers.insert(param.buffer);
  }
  for (const OldValue& old : func.old_values) varying.buffers.insert(old.buffer);
  for (const Temp& temp : func.temps) {
    if (temp.per_call || is_open(temp.buffer)) varying.buffers.insert(temp.buffer);
  }
  const std::vector<Stmt> nests = statements(func.body);
  varying.nests.resize(nests.size());
  // An initialiser reads nothing, and is found to vary only once its update is.
  for (bool changed = true; std::exchange(changed, false);) {
    // A rolling buffer is written again after it was read, once its loop is unrolled.
    std::set<Buffer> in_use;
    for (size_t i = 0; i < nests.size(); ++i) {
      if (!varying.nests[i]) {
        bool varies = false;
        each_access(nests[i], [&](const Buffer& buffer, bool is_store) {
          varies |= varying.buffers.contains(buffer) || (is_store && in_use.contains(buffer));
        });
        visit<Allocate>(nests[i],
                        [&](const Allocate& memory) { varies |= is_open(memory.buffer); });
        if (!varies && !uses_any(nests[i], func.sizes)) continue;
        varying.nests[i] = changed = true;
      }
      each_access(nests[i], [&](const Buffer& buffer, bool is_store) {
        in_use.insert(buffer);
        if (is_store) varying.buffers.insert(buffer);
      });
    }
  }
  return varying;
}

Stmt rewrite_accesses(Stmt root, FunctionRef<void(Buffer&, std::vector<Expr>*)> change) {
  const auto changed = [&](auto node) {
    auto& access = node.edit();
    change(access.buffer, &access.indices);
    return node;
  };
  return rewrite_stmts(rewrite<Load>(std::move(root), changed), [&](Stmt s) -> Stmt {
    if (s.as<Store>() != nullptr) return changed(Ref<Store>(std::move(s)));
    if (s.as<Prefetch>() != nullptr) return changed(Ref<Prefetch>(std::move(s)));
    if (s.as<For>() == nullptr || s.as<For>()->prefetches.empty()) {
      return map_addresses(std::move(s), [&](Address& place) {
        std::vector<Expr> indices = {std::move(place.index)};
        change(place.buffer, &indices);
        place.index = std::move(indices[0]);
      });
    }
    Ref<For> loop(std::move(s));
    for (PrefetchHint& hint : loop.edit().prefetches) change(hint.buffer, nullptr);
    return loop;
  });
}

Stmt move_accesses(Stmt root, const Buffer& from, const Buffer& to, ExprRewriter place) {
  return rewrite_accesses(std::move(root), [&](Buffer& buffer, std::vector<Expr>* indices) {
    if (buffer != from) return;
    buffer = to;
    if (indices != nullptr) *indices = {place((*indices)[0])};
  });
}

Stmt relocate_accesses(Stmt root, const Relocations& moves) {
  if (moves.empty()) return root;
  return rewrite_accesses(std::move(root), [&](Buffer& buffer, std::vector<Expr>* indices) {
    const auto found = moves.find(buffer);
    if (found == moves.end()) return;
    const auto& [stored, map] = found->second;
    buffer = stored;
    if (indices != nullptr) *indices = image_of(map, *indices);
  });
}

std::map<uint64_t, std::vector<Temp>> temps_by_loop(const Func& func) {
  std::map<Buffer, Path> shared;
  Path top;
  find_shared_paths(func.body, top, shared);
  std::set<Buffer> read;
  visit<Load>(func.body, [&](const Load& load) { read.insert(load.buffer); });
  std::set<uint64_t> parallel;
  visit<For>(func.body, [&](const For& loop) {
    if (loop.kind == LoopKind::parallel) parallel.insert(loop.var->id);
  });
  std::map<uint64_t, std::vector<Temp>> result;
  for (const Temp& temp : func.temps) {
    // With no reader, the innermost loop may be inside the reduction that writes it.
    if (!read.contains(temp.buffer)) continue;
    Path& path = shared[temp.buffer];
    // A task may have its own, but a serial loop may be one of the steps that it has to outlast.
    const auto is_serial = [&](uint64_t loop) { return !parallel.contains(loop); };
    if (temp.stays_whole) path.erase(std::ranges::find_if(path, is_serial), path.end());
    if (temp.rolls && !path.empty()) path.pop_back();
    if (!path.empty()) result[path.back()].push_back(temp);
  }
  return result;
}

Func place_buffers(Func func) {
  auto homes = temps_by_loop(func);
  func.body = rewrite<For>(std::move(func.body), [&](Ref<For> loop) {
    for (const Temp& temp : homes[loop->var->id]) {
      Stmt& body = loop.edit().body;
      body = allocated({temp.buffer}, std::move(body));
      std::erase_if(func.temps, [&](const Temp& other) { return other.buffer == temp.buffer; });
    }
    return loop;
  });
  return func;
}

}  // namespace tw
