
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/passes.h"
#include "support/arena.h"
#include "support/integers.h"

namespace tw {
namespace {

constexpr int64_t kLine = 64;
// OpenCL makes a part of a buffer only at an offset that the device finds aligned.
constexpr int64_t kDeviceAlignment = 4096;
// A caller's thread may have a small stack.
constexpr int64_t kStackBytes = int64_t{48} << 10;
// More than any machine has, so that asking for it fails, and small enough to be summed.
constexpr int64_t kAbsurdBytes = int64_t{1} << 50;

/// Allocates each intermediate of the top level just before its first use.
Stmt allocate_at_top(Stmt body, const std::vector<Temp>& temps) {
  std::map<Buffer, Scope> waiting;
  for (const Temp& temp : temps) waiting[temp.buffer] = temp.scope;
  std::vector<Stmt> stmts = statements(std::exchange(body, {}));
  std::vector<std::vector<Allocate>> starting(stmts.size());
  for (size_t i = 0; i < stmts.size(); ++i) {
    each_access(stmts[i], [&](const Buffer& buffer, bool) {
      const auto found = waiting.find(buffer);
      if (found == waiting.end()) return;
      starting[i].push_back(
          {buffer, found->second == Scope::local ? Expr() : context(ContextKind::call_arena)});
      waiting.erase(found);
    });
  }
  for (size_t i = stmts.size(); i-- > 0;) {
    body = allocated_by(std::move(starting[i]), seq({std::move(stmts[i]), std::move(body)}));
  }
  return body;
}

/// A buffer's need of memory, from one moment of the program to another.
struct Tenant {
  enum Place : uint8_t { stack, call, worker };

  Buffer buffer;
  Place place;
  size_t loops;  ///< How many are around its allocation.
  size_t first;
  size_t last;
  Expr offset;
};

Expr bytes_of(const Buffer& buffer, int64_t alignment = kLine) {
  const Expr count = min(max(buffer->shape[0], 0), kAbsurdBytes);
  return simplify(ceil_div(count * size_of(buffer->dtype), alignment) * alignment);
}

/// Finds every allocation, in program order, and how long it is in use.
class Survey {
 public:
  explicit Survey(const Stmt& body) { walk(body, false, kStackBytes); }
  std::vector<Tenant> tenants;

 private:
  void walk(const Stmt& s, bool in_team, int64_t stack_left) {
    ++now_;
    const auto* memory = s.as<Allocate>();
    if (memory != nullptr) {
      const int64_t bytes = as_int(bytes_of(memory->buffer)).value_or(kAbsurdBytes);
      Tenant::Place place = in_team ? Tenant::worker : Tenant::call;
      if (!memory->arena.defined() && bytes <= stack_left) {
        place = Tenant::stack;
        stack_left -= bytes;
      }
      live_[memory->buffer] = tenants.size();
      tenants.push_back({memory->buffer, place, used_in_loop_.size(), now_, now_});
    } else if (s.as<Store>() != nullptr || s.as<Launch>() != nullptr ||
               s.as<TileStep>() != nullptr) {
      each_access(s, [&](const Buffer& buffer, bool) { use(buffer); });
    } else if (const auto* let = s.as<Let>()) {
      visit<Load>(let->value, [&](const Load& read) { use(read.buffer); });
    }
    if (s.as<For>() != nullptr) used_in_loop_.emplace_back();
    each_child(
        s, [&](const Stmt& child) { walk(child, in_team || s.as<Team>() != nullptr, stack_left); });
    if (s.as<For>() == nullptr) return;
    for (const size_t tenant : used_in_loop_.back()) tenants[tenant].last = now_;
    used_in_loop_.pop_back();
  }

  /// A buffer that a loop uses, but does not allocate, is needed until that loop ends.
  void use(const Buffer& buffer) {
    const auto found = live_.find(buffer);
    if (found == live_.end()) return;
    Tenant& tenant = tenants[found->second];
    tenant.last = now_;
    if (used_in_loop_.size() > tenant.loops) used_in_loop_[tenant.loops].push_back(found->second);
  }

  size_t now_ = 0;
  std::map<Buffer, size_t> live_;
  std::vector<std::vector<size_t>> used_in_loop_;
};

/// Gives offsets to the tenants of one arena, and returns its size. Those of constant size take the
/// first gap that is free while they live; the others follow, one after another.
Expr pack(std::vector<Tenant>& tenants, Tenant::Place arena, int64_t alignment) {
  std::vector<Tenant*> fixed;
  std::vector<Tenancy> tenancies;
  for (Tenant& tenant : tenants) {
    const auto bytes = as_int(bytes_of(tenant.buffer, alignment));
    if (tenant.place != arena || !bytes) continue;
    fixed.push_back(&tenant);
    tenancies.push_back({*bytes, tenant.first, tenant.last});
  }
  const Arena planned = plan_arena(tenancies, alignment, Precedence::as_listed);
  for (size_t i = 0; i < fixed.size(); ++i) fixed[i]->offset = planned.offsets[i];
  Expr total = planned.bytes;
  std::map<Buffer, Expr> placed;  // The copies of one allocation are never live together.
  for (Tenant& tenant : tenants) {
    if (tenant.place != arena || tenant.offset.defined()) continue;
    const auto [entry, is_new] = placed.try_emplace(tenant.buffer, total);
    tenant.offset = entry->second;
    if (is_new) total = simplify(total + bytes_of(tenant.buffer, alignment));
  }
  return total;
}

}  // namespace

Func plan_memory(Func func, const Target& target) {
  const int64_t alignment = target.gpu ? kDeviceAlignment : kLine;
  func.body = allocate_at_top(std::move(func.body), std::exchange(func.temps, {}));
  std::vector<Tenant> tenants = Survey(func.body).tenants;
  func.call_arena_bytes = pack(tenants, Tenant::call, alignment);
  func.worker_arena_bytes = pack(tenants, Tenant::worker, alignment);
  auto next = tenants.begin();
  const auto assign = [&](const auto& self, Stmt s) -> Stmt {
    if (s.as<Allocate>() != nullptr) {
      Ref<Allocate> memory(std::move(s));
      const Tenant& tenant = *next++;
      const ContextKind kind =
          tenant.place == Tenant::call ? ContextKind::call_arena : ContextKind::worker_arena;
      memory.edit().arena = tenant.place == Tenant::stack ? Expr() : context(kind);
      memory.edit().offset = tenant.offset;
      s = std::move(memory);
    }
    return map_children(std::move(s), [&](Stmt child) { return self(self, std::move(child)); });
  };
  func.body = assign(assign, std::move(func.body));
  return func;
}

}  // namespace tw
