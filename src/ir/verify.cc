#include "ir/verify.h"

#include <cstdlib>
#include <unordered_set>

#include "ir/intrinsic.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

class Verifier {
 public:
  explicit Verifier(const Func& func) : func_(func) {}

  void run() {
    for (const Size& size : func_.sizes) enter(size.var->id, size.var->name);
    for (const Param& param : func_.params) declare(param.buffer);
    for (const OldValue& old : func_.old_values) declare(old.buffer);
    for (const Temp& temp : func_.temps) declare(temp.buffer);
    stmt(func_.body);
  }

 private:
  void require(bool holds, std::string_view rule, const std::string& subject = "") const {
    if (!holds) internal_error("bad IR: {} {}\n{}", rule, subject, to_string(func_));
  }

  void enter(uint64_t id, const std::string& name) {
    require(in_scope_.insert(id).second, "bound twice:", name);
  }

  void declare(const Buffer& buffer) {
    for (const Expr& extent : buffer->shape) scalar_index(extent);
    enter(buffer->id, buffer->name);
  }

  void scalar_index(const Expr& e) {
    require(e.defined() && e.type() == DType::index, "a scalar index is missing");
    expr(e);
  }

  void access(const Buffer& buffer, const std::vector<Expr>& indices, Type type, const Expr& mask) {
    require(in_scope_.contains(buffer->id), "out of scope:", buffer->name);
    require(indices.size() == buffer->shape.size(), "wrong rank for", buffer->name);
    require(type.scalar == buffer->dtype, "wrong element type for", buffer->name);
    for (const Expr& index : indices) {
      require(index.type() == Type(DType::index, type.lanes), "wrong index type for", buffer->name);
    }
    require(!mask.defined() || (type.lanes > 1 && mask.type() == Type(DType::boolean, type.lanes)),
            "wrong mask for", buffer->name);
  }

  void expr(const Expr& root) {
    visit_exprs(root, [&](const Expr& e) {
      if (const auto* var = e.as<Variable>()) {
        require(in_scope_.contains(var->id), "out of scope:", var->name);
      } else if (const auto* read = e.as<Load>()) {
        access(read->buffer, read->indices, e.type(), read->mask);
      } else if (const auto* node = e.as<Binary>()) {
        const Type operands = node->a.type();
        const Type result =
            is_comparison(node->op) ? Type(DType::boolean, operands.lanes) : operands;
        require(operands == node->b.type() && e.type() == result, "an operator mixes types");
        require(!is_narrow_float(operands.scalar), "arithmetic on a narrow float");
      } else if (const auto* choice = e.as<Select>()) {
        require(choice->condition.dtype() == DType::boolean && choice->if_true.type() == e.type() &&
                    choice->if_false.type() == e.type(),
                "a choice mixes types");
      }
    });
  }

  void block(const Block& b) {
    require(blocks_.insert(b.id).second, "two blocks share the identity of", b.name);
    if (b.role == BlockRole::tile) {
      require(b.axes.empty() && b.guard.empty(), "axes or a guard on the tile", b.name);
      stmt(b.body);
      return;
    }
    for (const Expr& condition : b.guard) expr(condition);
    for (const Axis& axis : b.axes) scalar_index(axis.binding);
    const auto* store = b.body.as<Store>();
    require(store != nullptr, "no store in", b.name);
    const size_t rank = store->indices.size();
    require(rank <= b.axes.size(), "too few axes in", b.name);
    require(rank == b.axes.size() || store->reducer != Reducer::none || b.role == BlockRole::update,
            "no reducer in", b.name);
    for (size_t i = 0; i < b.axes.size(); ++i) {
      require((b.axes[i].kind == AxisKind::spatial) == (i < rank) &&
                  (i >= rank || store->indices[i].same_as(b.axes[i].var)),
              "the store is not at the spatial axes of", b.name);
    }
    // The body sees the axes in place of the loops.
    for (const uint64_t loop : loops_) in_scope_.erase(loop);
    for (const Axis& axis : b.axes) scalar_index(axis.extent);
    for (const Axis& axis : b.axes) enter(axis.var->id, axis.var->name);
    stmt(b.body);
    for (const Axis& axis : b.axes) in_scope_.erase(axis.var->id);
    in_scope_.insert(loops_.begin(), loops_.end());
  }

  void under(const Var& var, const Stmt& body) {
    enter(var->id, var->name);
    stmt(body);
    in_scope_.erase(var->id);
  }

  void stmt(const Stmt& s) {
    if (const auto* b = s.as<Block>()) {
      block(*b);
    } else if (const auto* loop = s.as<For>()) {
      scalar_index(loop->extent);
      loops_.push_back(loop->var->id);
      under(loop->var, loop->body);
      loops_.pop_back();
    } else if (const auto* let = s.as<Let>()) {
      require(let->var.type() == let->value.type(), "wrong type for", let->var->name);
      expr(let->value);
      under(let->var, let->body);
    } else {
      without_binder(s);
    }
  }

  void without_binder(const Stmt& s) {
    if (const auto* store = s.as<Store>()) {
      access(store->buffer, store->indices,
             is_sort(store->reducer) ? DType::i64 : store->value.type(), store->mask);
    } else if (const auto* branch = s.as<If>()) {
      require(branch->condition.type() == DType::boolean, "a branch needs a scalar condition");
    } else if (const auto* launch = s.as<Launch>()) {
      for (const Buffer& buffer : launch->arguments) {
        require(in_scope_.contains(buffer->id), "out of scope:", buffer->name);
      }
    }
    each_address(s, [&](const Address& place, bool) {
      access(place.buffer, {place.index}, place.buffer->dtype, {});
    });
    const auto* memory = s.as<Allocate>();
    if (memory != nullptr) declare(memory->buffer);
    each_child(s, [&](const Stmt& child) { stmt(child); }, [&](const Expr& e) { expr(e); });
    if (memory != nullptr) in_scope_.erase(memory->buffer->id);
  }

  const Func& func_;
  std::unordered_set<uint64_t> in_scope_;
  std::unordered_set<BlockId> blocks_;
  std::vector<uint64_t> loops_;
};

/// Whether the last store to an array is the last step of a reduction over all lanes of a warp.
bool is_reduced_over_warp(const DeviceFunc& kernel, const Buffer& array) {
  bool is_reduced = false;
  visit<Store>(kernel.body, [&](const Store& store) {
    if (store.buffer != array) return;
    is_reduced = false;
    visit<WarpShuffle>(store.value, [&](const WarpShuffle& step) {
      is_reduced = step.lane_mask == kWarpLanes / 2;
    });
  });
  return is_reduced;
}

/// Nothing that `is_collective` is under a condition or in a loop that depends on memory that a
/// thread may write, or on a thread axis up to `last`. `varying` holds the variables that do.
void require_convergence(const DeviceFunc& kernel, const Stmt& s, ThreadAxis last,
                         bool (*is_collective)(const Stmt&), std::vector<Var> varying = {},
                         bool diverged = false) {
  const auto varies = [&](const Expr& e) {
    bool found = any_of(varying, [&](const Var& v) { return uses(e, v); });
    visit<Load>(e, [&](const Load& read) {
      const auto param = std::ranges::find(kernel.params, read.buffer, &Param::buffer);
      found |= param == kernel.params.end()
                   ? last != ThreadAxis::thread_x || !is_reduced_over_warp(kernel, read.buffer)
                   : param->role != ParamRole::input;
    });
    visit<ThreadIndex>(e, [&](const ThreadIndex& index) {
      found |= !is_grid_axis(index.axis) && index.axis <= last;
    });
    return found;
  };
  if (const auto* let = s.as<Let>(); let != nullptr && varies(let->value)) {
    varying.push_back(let->var);
  }
  if (const auto* branch = s.as<If>()) diverged = diverged || varies(branch->condition);
  if (const auto* loop = s.as<For>()) diverged = diverged || varies(loop->extent);
  if (diverged && is_collective(s)) {
    internal_error("bad IR: only some threads may reach {}", to_string(s));
  }
  each_child(s, [&](const Stmt& child) {
    require_convergence(kernel, child, last, is_collective, varying, diverged);
  });
}

}  // namespace

void verify(const Func& func) { Verifier(func).run(); }

void verify(const DeviceFunc& kernel) {
  const auto temps = mapped(
      kernel.shared, [](const SharedBuffer& memory) { return Temp{memory.buffer, Scope::shared}; });
  verify(Func{kernel.name, kernel.sizes, kernel.params, temps, kernel.body});
  require_convergence(kernel, kernel.body, ThreadAxis::thread_z,
                      [](const Stmt& s) { return s.as<Barrier>() != nullptr; });
  require_convergence(
      kernel, kernel.body,
      kernel.block[0] % kWarpLanes == 0 ? ThreadAxis::thread_x : ThreadAxis::thread_z,
      [](const Stmt& s) { return s.as<Store>() != nullptr && has_node<WarpShuffle>(s); });
  // Where there are these, a warp or a warpgroup is one row of threads along x.
  require_convergence(kernel, kernel.body, ThreadAxis::thread_x, [](const Stmt& s) {
    return s.as<MatrixLoad>() != nullptr || s.as<MatrixMultiply>() != nullptr;
  });
}

bool verification_enabled() {
  static const bool enabled = [] {
    const char* setting = std::getenv("TILEWRIGHT_VERIFY");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return enabled;
}

}  // namespace tw
