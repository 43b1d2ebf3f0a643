#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "ir/build.h"
#include "ir/equal.h"
#include "ir/intrinsic.h"
#include "ir/rewrite.h"
#include "rules/cpu/executed_work.h"
#include "rules/profile.h"

namespace tw {
namespace {

/// The most points of a nest at which its bounds and branches are evaluated.
constexpr int64_t kSampledPoints = 256;
constexpr int64_t kSampledIterations = 6;
/// To enter a loop, and to mispredict its end.
constexpr double kLoopCycles = 4;
constexpr double kIntegerDivision = 8;

/// Straight-line code, by the units that it keeps busy.
struct Mix {
  double loads = 0;
  double stores = 0;
  double arithmetic = 0;  ///< Multiplications, and whatever else only their units do.
  double simple = 0;
  double latency = 0;  ///< Of the longest chain from one iteration to the next.

  Issued issued(const Target& target) const {
    const double all = loads + stores + arithmetic + simple;
    return {all, std::max({loads / target.load_units, stores, arithmetic / target.fma_units,
                           all / (kIssueWidth - 1), latency})};
  }
};

/// A statement with its straight-line code counted.
struct Counted {
  Stmt head;            ///< A loop, a branch or a `Let`, if it is not the whole nest.
  Mix each_time;        ///< In its body, outside its children.
  Mix once;             ///< What a loop's body computes alike in all iterations.
  bool steers = false;  ///< Whether a bound or a branch inside depends on a loop's variable.
  bool is_else = false;
  std::vector<Counted> children;
};

class InstructionCounter {
 public:
  explicit InstructionCounter(const Target& target) : target_(target) {}

  void add(const Stmt& s, Counted& into) {
    if (!s.defined()) return;
    if (const auto* store = s.as<Store>()) {
      add(*store, into);
    } else if (const auto* loop = s.as<For>()) {
      add_loop(s, *loop, into);
    } else if (const auto* branch = s.as<If>()) {
      steer(branch->condition);
      count(branch->condition, into);
      ++into.each_time.simple;
      for (const bool is_else : {false, true}) {
        const std::map<Expr, bool, ExprOrder> before = seen_;
        add(is_else ? branch->else_body : branch->then_body,
            into.children.emplace_back(Counted{.head = s, .is_else = is_else}));
        seen_ = before;
      }
    } else if (const auto* let = s.as<Let>()) {
      if (count(let->value, into)) moving_.insert(let->var->id);
      into.children.push_back({s});
      add(let->body, into);
      if (steering_.contains(let->var->id)) steer(let->value);
    } else if (const auto* step = s.as<TileStep>()) {
      if (step->kind == TileStep::multiply) into.each_time.arithmetic += step->intrinsic->cost;
      if (step->kind == TileStep::load) into.each_time.loads += real(step->intrinsic->tiles->rows);
      if (step->kind == TileStep::store)
        into.each_time.stores += real(step->intrinsic->tiles->rows);
    } else {
      const auto* memory = s.as<Allocate>();
      if (memory != nullptr && !memory->arena.defined()) local_.insert(memory->buffer);
      if (s.as<Prefetch>() != nullptr) ++into.each_time.loads;
      each_child(s, [&](const Stmt& child) { add(child, into); });
    }
  }

 private:
  void steer(const Expr& e) {
    visit<Variable>(e, [&](const Variable& var) { steering_.insert(var.id); });
  }

  void add_loop(const Stmt& s, const For& loop, Counted& into) {
    steer(loop.extent);
    auto seen = std::exchange(seen_, {});
    auto chains = std::exchange(chains_, {});
    auto moving = std::exchange(moving_, {loop.var->id});
    auto written = std::exchange(written_, {});
    visit<Store>(loop.body, [&](const Store& store) { written_.insert(store.buffer); });
    Counted own = {s, {.simple = 2}};
    add(loop.body, own);
    own.steers = steering_.contains(loop.var->id);
    into.children.push_back(std::move(own));
    seen_ = std::move(seen);
    chains_ = std::move(chains);
    moving_ = std::move(moving);
    written_ = std::move(written);
  }

  void add(const Store& store, Counted& into) {
    count(store.value, into);
    const Expr& index = store.indices[0];
    const bool moves = count_address(index, into);
    if (store.mask.defined()) count(store.mask, into);
    if (!is_register(store.buffer, index)) {
      const bool is_slow = store.mask.defined() && !target_.has_lane_masks;
      into.each_time.stores += accesses(index, store.value.type()) * (is_slow ? 12 : 1);
    }
    bool is_carried = false;
    visit<Load>(store.value, [&](const Load& read) {
      if (read.buffer == store.buffer) is_carried |= !moves || !equal(read.indices[0], index);
    });
    if (is_carried) {
      double& chain = chains_[store.buffer][index];
      chain += (is_float(store.buffer->dtype) ? target_.fma_latency : 1) * (moves ? 2 : 1);
      into.each_time.latency = std::max(into.each_time.latency, chain);
    }
    // A later read of the buffer is a new value, and so is all that uses it.
    if (is_carried || !is_register(store.buffer, index)) forget_reads_of(store);
  }

  void forget_reads_of(const Store& store) {
    std::erase_if(seen_, [&](const auto& entry) { return is_same_read(entry.first, store); });
  }

  static bool is_same_read(const Expr& e, const Store& store) {
    const auto* read = e.as<Load>();
    return read != nullptr && read->buffer == store.buffer;
  }

  bool is_register(const Buffer& buffer, const Expr& index) const {
    return local_.contains(buffer) && !has_node<Variable>(index);
  }

  double registers_of(Type type) const {
    const int bytes = type.scalar == DType::boolean ? 4 : size_of(type.scalar);
    return std::max(real(type.lanes) * bytes / target_.vector_bytes, 1.0);
  }

  /// With the shuffles that put the lanes in order.
  double accesses(const Expr& index, Type type) const {
    const auto* lanes = index.as<Ramp>();
    if (type.lanes == 1 || index.as<Broadcast>() != nullptr) return 1;
    const int64_t stride = lanes != nullptr ? std::abs(as_int(lanes->stride).value_or(0)) : 0;
    if (stride == 1) return registers_of(type);
    return stride > 0 && stride <= kShuffledStride ? 2 * real(stride) * registers_of(type)
                                                   : 2 * real(type.lanes);
  }

  bool count_address(const Expr& index, Counted& into) {
    const auto* lanes = index.as<Ramp>();
    return count(lanes != nullptr ? lanes->base : index, into);
  }

  /// Returns whether it differs between the iterations of the innermost loop. Each distinct value
  /// counts once.
  bool count(const Expr& e, Counted& into) {
    if (const auto* var = e.as<Variable>()) return moving_.contains(var->id);
    if (e.as<IntImm>() != nullptr || e.as<FloatImm>() != nullptr) return false;
    if (const auto known = seen_.find(e); known != seen_.end()) return known->second;
    bool moves = false;
    const auto* read = e.as<Load>();
    if (read != nullptr) {
      moves = count_address(read->indices[0], into) || written_.contains(read->buffer);
      if (read->mask.defined()) moves |= count(read->mask, into);
    } else {
      each_child(e, [&](const Expr& child) { moves |= count(child, into); });
    }
    Mix& mix = moves ? into.each_time : into.once;
    if (read == nullptr) {
      add_operation(e, mix);
    } else if (!is_register(read->buffer, read->indices[0])) {
      mix.loads += accesses(read->indices[0], e.type());
    }
    return seen_[e] = moves;
  }

  void add_operation(const Expr& e, Mix& mix) const {
    const auto* node = e.as<Binary>();
    const double registers = registers_of(node != nullptr ? node->a.type() : e.type());
    if (node != nullptr && !is_float(e.dtype()) &&
        (node->op == BinaryOp::floor_div || node->op == BinaryOp::floor_mod)) {
      const std::optional<int64_t> divisor = as_int(node->b);
      const bool shifts = std::has_single_bit(static_cast<uint64_t>(divisor.value_or(0)));
      mix.simple += shifts ? 1 : kIntegerDivision * (divisor ? 0.5 : 2) * e.lanes();
    } else if (e.type() == DType::index) {
      // Sums of indices go into addresses, and into counters that move with the loop.
      if (node == nullptr || node->op > BinaryOp::mul) ++mix.simple;
    } else if (const auto* all = e.as<Broadcast>()) {
      if (all->value.as<Load>() == nullptr) ++mix.simple;
    } else if (const auto* total = e.as<ReduceLanes>()) {
      mix.simple += 2 * std::bit_width(static_cast<unsigned>(total->value.lanes()));
    } else {
      const double cost = cost_of_root(e) * registers;
      const bool multiplies = cost > 2 * registers || e.as<MulAdd>() != nullptr ||
                              e.as<Instruction>() != nullptr ||
                              as_binary(e, BinaryOp::mul) != nullptr;
      (multiplies ? mix.arithmetic : mix.simple) += cost;
    }
  }

  const Target& target_;
  std::set<Buffer> local_;
  std::set<uint64_t> steering_;
  // These are of the innermost loop.
  std::set<uint64_t> moving_;
  std::set<Buffer> written_;
  std::map<Expr, bool, ExprOrder> seen_;
  std::map<Buffer, std::map<Expr, double, ExprOrder>> chains_;
};

void add_scaled(Issued& total, const Issued& part, double times) {
  total.instructions += times * part.instructions;
  total.cycles += times * part.cycles;
}

Issued executed(const Counted& node, IndexValues& values, const Target& target, int64_t points);

Issued executed_body(const Counted& node, IndexValues& values, const Target& target,
                     int64_t points) {
  Issued total = node.each_time.issued(target);
  for (const Counted& child : node.children)
    add_scaled(total, executed(child, values, target, points), 1);
  return total;
}

Issued executed(const Counted& node, IndexValues& values, const Target& target, int64_t points) {
  Issued total;
  if (const auto* let = node.head.as<Let>()) {
    values.set(let->var, values.of(let->value));
  } else if (const auto* branch = node.head.as<If>()) {
    const double chance = values.chance_of(branch->condition);
    const double share = node.is_else ? 1 - chance : chance;
    if (share > 0) add_scaled(total, executed_body(node, values, target, points), share);
  } else if (const auto* loop = node.head.as<For>()) {
    const int64_t trips = values.trips(loop->extent);
    const int64_t samples = std::min({trips, node.steers ? kSampledIterations : 1, points});
    add_scaled(total, node.once.issued(target), trips > 0 ? 1 : 0);
    total.cycles += kLoopCycles;
    for (int64_t sample = 0; sample < samples; ++sample) {
      // Each has a share of the loop, and alternates so as to meet both phases of a period.
      const int64_t share = trips / samples;
      values.set(loop->var, sample * share + trips % samples / 2 + (share - sample % 2) / 2);
      add_scaled(total, executed_body(node, values, target, points / samples),
                 real(trips) / real(samples));
    }
  }
  return total;
}

}  // namespace

Issued count_instructions(const Stmt& nest, IndexValues& values, const Target& target) {
  Counted whole;
  InstructionCounter(target).add(nest, whole);
  Issued total = executed_body(whole, values, target, kSampledPoints);
  add_scaled(total, whole.once.issued(target), 1);
  return total;
}

}  // namespace tw
