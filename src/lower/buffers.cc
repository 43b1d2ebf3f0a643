#include "lower/buffers.h"

#include <algorithm>
#include <set>

#include "ir/rewrite.h"
#include "lower/lower.h"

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

std::map<uint64_t, std::vector<Temp>> temps_by_loop(const Func& func) {
  std::map<Buffer, Path> shared;
  Path top;
  find_shared_paths(func.body, top, shared);
  std::set<Buffer> read;
  visit<Load>(func.body, [&](const Load& load) { read.insert(load.buffer); });
  std::map<uint64_t, std::vector<Temp>> result;
  for (const Temp& temp : func.temps) {
    // With no reader, the innermost loop may be inside the reduction that writes it.
    if (!read.contains(temp.buffer) || temp.stays_whole) continue;
    Path& path = shared[temp.buffer];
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
      body = Allocate{.buffer = temp.buffer, .body = std::move(body)};
      std::erase_if(func.temps, [&](const Temp& other) { return other.buffer == temp.buffer; });
    }
    return loop;
  });
  return func;
}

}  // namespace tw
