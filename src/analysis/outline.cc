#include "analysis/outline.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

size_t count_sites(const Stmt& stmt) {
  if (const auto* loop = stmt.as<For>()) return 1 + count_sites(loop->body);
  if (const auto* block = stmt.as<Block>()) return 1 + count_sites(block->body);
  if (const auto* let = stmt.as<Let>()) return count_sites(let->body);
  size_t count = 0;
  if (const auto* sequence = stmt.as<Seq>()) {
    for (const Stmt& child : sequence->stmts) count += count_sites(child);
  }
  return count;
}

}  // namespace

Outline::Outline(const Func& func) : func_(func) {
  sites_.reserve(count_sites(func.body));
  add(func.body, nullptr);
}

void Outline::add(const Stmt& stmt, const Site* parent) {
  if (const auto* sequence = stmt.as<Seq>()) {
    for (const Stmt& child : sequence->stmts) add(child, parent);
    return;
  }
  if (const auto* let = stmt.as<Let>()) add(let->body, parent);
  const auto* loop = stmt.as<For>();
  const auto* block = stmt.as<Block>();
  if (loop == nullptr && block == nullptr) return;
  Site& site = sites_.emplace_back(Site{&stmt, loop, block, parent});
  add(loop != nullptr ? loop->body : block->body, &site);
  site.descendants = &sites_.back() - &site;
}

const Site* Outline::find(uint64_t id) const {
  const auto found = std::ranges::find(sites_, id, &Site::id);
  return found == sites_.end() ? nullptr : &*found;
}

std::span<const Site> Outline::sites(const Site* root) const {
  if (root == nullptr) return sites_;
  return {root, root->descendants + 1};
}

Sites Outline::stages(const Site* root) const {
  Sites found;
  for (const Site& site : sites(root)) {
    if (site.is_stage()) found.push_back(&site);
  }
  return found;
}

Sites Outline::children(const Site* parent) const {
  Sites found;
  for (const Site& site : sites(parent)) {
    if (site.parent == parent) found.push_back(&site);
  }
  return found;
}

const Outline::Accesses& Outline::accesses(const Buffer& buffer) const {
  if (!accesses_) {
    auto& table = accesses_.emplace();
    for (const Site* stage : stages()) {
      table[target_of(*stage->block)].writers.push_back(stage);
      for (const Buffer& source : sources_of(*stage->block)) table[source].readers.push_back(stage);
    }
  }
  return (*accesses_)[buffer];
}

Sites Outline::definers(const Buffer& buffer) const {
  return filtered(writers(buffer), [](const Site* s) { return s->block->role != BlockRole::init; });
}

Sites Outline::producers(const Site* stage) const {
  Sites found;
  for (const Buffer& source : sources_of(*stage->block)) append(found, definers(source));
  return found;
}

const Site* Outline::home(const Buffer& buffer) const {
  if (find_param(func_, buffer) != nullptr || readers(buffer).empty()) return nullptr;
  if (const Temp* temp = find_temp(func_, buffer); temp != nullptr && temp->stays_whole)
    return nullptr;
  Sites users = writers(buffer);
  append(users, readers(buffer));
  return common_loop(users);
}

Sites loops_between(const Site* outer, const Site* site) {
  Sites loops;
  for (const Site* up = site->parent; up != nullptr && up != outer; up = up->parent) {
    if (up->loop != nullptr) loops.push_back(up);
  }
  std::ranges::reverse(loops);
  return loops;
}

const Site* common_loop(const Sites& sites) {
  for (const Site* up = sites.empty() ? nullptr : sites[0]; up != nullptr; up = up->parent) {
    if (up->loop != nullptr && all_of(sites, [&](const Site* site) { return up->holds(site); })) {
      return up;
    }
  }
  return nullptr;
}

const Site* child_holding(const Site* parent, const Site* site) {
  while (site->parent != parent) site = site->parent;
  return site;
}

}  // namespace tw
