// A warpgroup's products run beside its threads:
//
//   for k: c += a[k] * b[k];  fetch;  y = f(c)
//   =>  begin;  for k: c += a[k] * b[k];  commit;  fetch;  wait(0);  settle c;  y = f(c)
#include <set>

#include "analysis/find.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "lower/buffers.h"
#include "lower/gpu/device_code.h"
#include "lower/gpu/passes.h"
#include "support/lists.h"

namespace tw::gpu {
namespace {

bool only_multiplies(const Stmt& s) {
  bool has_other = false;
  visit_stmts(s, [&](const Stmt& part) {
    has_other |= part.as<MatrixMultiply>() == nullptr && part.as<For>() == nullptr &&
                 part.as<If>() == nullptr && part.as<Seq>() == nullptr;
  });
  return !has_other;
}

/// The array that a statement sets to 0, if it does nothing else.
std::optional<Buffer> zeroed_by(const Stmt& s) {
  const std::optional<StoreNest> nest = as_nest(s);
  const auto* value = nest ? nest->body.store.value.as<FloatImm>() : nullptr;
  if (value == nullptr || value->value != 0 || nest->body.store.reducer != Reducer::none)
    return std::nullopt;
  int64_t elements = 1;
  for (const For* loop : nest->loops) elements *= as_int(loop->extent).value_or(0);
  const Buffer& array = nest->body.store.buffer;
  if (!nest->body.conditions.empty() || !is_const(array->shape[0], elements)) return std::nullopt;
  return array;
}

/// The products, with those of the first term overwriting `c`; or empty unless they are sure to
/// write all of it.
Stmt overwriting(const Stmt& products, const Buffer& c) {
  if (const auto* loop = products.as<For>()) {
    if (loop->kind != LoopKind::unrolled || as_int(loop->extent) < 1) return {};
    const Stmt first = overwriting(substitute(loop->body, {{loop->var, 0}}), c);
    if (!first.defined()) return {};
    return seq({first, For{loop->var, loop->extent - 1, loop->kind,
                           substitute(loop->body, {{loop->var, loop->var + 1}})}});
  }
  const auto* product = products.as<MatrixMultiply>();
  if (product == nullptr || product->c.buffer != c ||
      !is_const(c->shape[0], product->count * product->intrinsic->fragments[0].elements()))
    return {};
  MatrixMultiply first = *product;
  first.overwrites = true;
  return first;
}

/// The first product of a sum need not read zeros.
Stmt without_zeros(Ref<Seq> node) {
  std::vector<Stmt> stmts = node->stmts;
  for (size_t i = 1; i < stmts.size(); ++i) {
    const std::optional<Buffer> c = zeroed_by(stmts[i - 1]);
    Stmt products = c ? overwriting(stmts[i], *c) : Stmt();
    if (!products.defined()) continue;
    stmts[i - 1] = {};
    // The loop keeps them one group.
    stmts[i] = For{new_var("group"), 1, LoopKind::unrolled, std::move(products)};
  }
  return seq(std::move(stmts));
}

class Fencer {
 public:
  Stmt run(Stmt s) {
    if (const auto* barrier = s.as<Barrier>()) {
      const int pending = barrier->pending_products;
      return seq({pending > 0 ? Stmt(Fence{FenceKind::await_products, pending}) : wait(),
                  Fence{FenceKind::publish_shared}, std::move(s)});
    }
    if (!has_node<MatrixMultiply>(s) && !has_node<Barrier>(s))
      return disturbs(s) ? seq({wait(), std::move(s)}) : s;
    if (only_multiplies(s)) return group(std::move(s));
    const Busy before = busy_;
    Stmt entry;
    if (s.as<For>() != nullptr) {
      // What one iteration leaves running is there when the next begins.
      run(s.as<For>()->body);
      busy_.add(before);
      entry = settled_since(before);
    }
    const Busy start = busy_;
    Busy end = s.as<For>() != nullptr || s.as<If>() != nullptr ? start : Busy();
    const auto* memory = s.as<Allocate>();
    const std::optional<Buffer> ending =
        memory != nullptr ? std::optional(memory->buffer) : std::nullopt;
    const bool has_arms = s.as<If>() != nullptr;
    s = map_children(std::move(s), [&](Stmt child) {
      if (has_arms) busy_ = start;
      child = run(std::move(child));
      if (has_arms) end.add(busy_);
      const bool outlives =
          ending && (busy_.written.contains(*ending) || busy_.read.contains(*ending));
      return outlives ? seq({std::move(child), wait()}) : child;
    });
    busy_.add(end);
    return entry.defined() ? seq({std::move(entry), std::move(s)}) : s;
  }

 private:
  /// The arrays of registers that running products use.
  struct Busy {
    std::set<Buffer> written;
    std::set<Buffer> read;

    void add(const Busy& other) {
      written.insert(other.written.begin(), other.written.end());
      read.insert(other.read.begin(), other.read.end());
    }
  };

  /// No write to the registers that have become busy may sink below the fence of their products.
  Stmt settled_since(const Busy& before) const {
    std::vector<Stmt> steps;
    for (const auto arrays : {&Busy::written, &Busy::read}) {
      for (const Buffer& registers : busy_.*arrays) {
        if (!(before.*arrays).contains(registers)) steps.emplace_back(Settle{{registers, 0}});
      }
    }
    return seq(std::move(steps));
  }

  Stmt group(Stmt products) {
    Busy before = busy_;
    visit<MatrixMultiply>(products, [&](const MatrixMultiply& product) {
      busy_.written.insert(product.c.buffer);
      if (product.overwrites) before.written.insert(product.c.buffer);
      if (product.a_layout.row == 0) busy_.read.insert(product.a.buffer);
    });
    return seq({settled_since(before), Fence{FenceKind::begin_products}, std::move(products),
                Fence{FenceKind::commit_products}});
  }

  bool disturbs(const Stmt& s) const {
    bool found = false;
    each_access(s, [&](const Buffer& buffer, bool is_store) {
      found |= busy_.written.contains(buffer) || (is_store && busy_.read.contains(buffer));
    });
    return found;
  }

  Stmt wait() {
    if (busy_.written.empty()) return {};
    std::vector<Stmt> steps = {Fence{FenceKind::await_products}};
    for (const Buffer& registers : std::exchange(busy_, {}).written)
      steps.emplace_back(Settle{{registers, 0}});
    return seq(std::move(steps));
  }

  Busy busy_;
};

}  // namespace

Func fence_products(Func func) {
  if (has_warpgroup_products(func.body))
    func.body = Fencer().run(rewrite<Seq>(std::move(func.body), without_zeros));
  return func;
}

}  // namespace tw::gpu
