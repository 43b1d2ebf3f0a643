// The threads of a block move in step, one statement at a time. That would hide any race, so each
// element remembers who touched it since the last barrier.
#include "differential/simulator.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "interp/scalar.h"
#include "ir/build.h"
#include "ir/evaluate.h"
#include "ir/intrinsic.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

using interp::Scalar;
using interp::whole;
using Threads = std::vector<int>;

constexpr int kLanes = 32;
constexpr int kSeveral = -1;

struct Datum {
  Scalar value = whole(0);
  bool known = false;  ///< Whether it follows from written elements alone.
};

struct Visit {
  int64_t block = -1;  ///< Counted over all launches.
  int64_t barriers = 0;
  int thread = 0;
};

struct Cell {
  Datum datum;
  bool in_flight = false;
  bool is_multiplied = false;  ///< A running product writes it.
  int64_t fences = 0;          ///< How many its thread had passed when it wrote it.
  Visit write;
  Visit read;
  int64_t first_reading_block = -1;
};

struct Memory {
  Scope scope;
  int64_t size;
  std::vector<Cell> cells;  ///< For `local`, those of each thread in turn.
};

struct Arrival {
  Address to;
  int64_t index;
  Datum datum;
};

/// What a running product of one thread touches.
struct Touched {
  Buffer buffer;
  int64_t index;
  Visit write;  ///< The last one before it began.
};

class Device {
 public:
  Device(const LoweredKernel& module, const Gpu& gpu, std::span<const int64_t> sizes)
      : module_(module), gpu_(gpu), sizes_(sizes) {}

  int64_t extent(const Expr& e) const { return evaluate_extent(e, module_.run.sizes, sizes_); }

  std::vector<Cell>& add(const Buffer& buffer, Scope scope) {
    const int64_t size = std::max<int64_t>(extent(buffer->shape[0]), 0);
    const auto count = static_cast<size_t>(size * (scope == Scope::local ? threads_ : 1));
    return (memory_[buffer] = {scope, size, std::vector<Cell>(count)}).cells;
  }

  const std::vector<Cell>& cells(const Buffer& buffer) const { return memory_.at(buffer).cells; }

  void run(const Func& host) {
    std::map<Buffer, std::pair<int64_t, int64_t>> places;
    visit<Allocate>(host.body, [&](const Allocate& scratch) {
      const int64_t begin = extent(scratch.offset);
      const int64_t end =
          begin + std::ssize(add(scratch.buffer, Scope::global)) * size_of(scratch.buffer->dtype);
      TW_CHECK(end <= extent(host.call_arena_bytes));
      places[scratch.buffer] = {begin, end};
    });
    visit<Launch>(host.body, [&](const Launch& node) {
      // A scratch buffer loses its contents to any other that is used in its place.
      for (const auto& [used, place] : places) {
        for (const auto& [other, there] : places) {
          if (!contains(node.arguments, used) || other == used ||
              std::max(place.first, there.first) >= std::min(place.second, there.second)) {
            continue;
          }
          TW_CHECK(!contains(node.arguments, other));
          add(other, Scope::global);
        }
      }
      launch(module_.kernels.at(node.kernel));
    });
    if (!failure_.empty()) throw Error(failure_);
  }

  int64_t conflicts = 0;

 private:
  void launch(const DeviceFunc& kernel) {
    kernel_ = &kernel;
    const auto grid = mapped(kernel.grid, [&](const Expr& e) { return extent(e); });
    if (any_of(grid, [](int64_t count) { return count <= 0; })) return;
    // An open extent along x is the call's to refuse.
    TW_CHECK(grid[0] <= gpu_.max_grid[0] || !as_int(kernel.grid[0]));
    TW_CHECK(grid[1] <= gpu_.max_grid[1] && grid[2] <= gpu_.max_grid[2]);
    threads_ = static_cast<int>(kernel.block[0] * kernel.block[1] * kernel.block[2]);
    Threads all(threads_);
    std::iota(all.begin(), all.end(), 0);
    for (size_t i = 0; i < kernel.sizes.size(); ++i) {
      variables_[kernel.sizes[i].var->id].assign(threads_, sizes_[i]);
    }
    first_block_ = block_ + 1;
    for (int64_t number = 0; number < grid[0] * grid[1] * grid[2]; ++number) {
      ++block_;
      position_ = {number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]};
      for (const SharedBuffer& shared : kernel.shared) add(shared.buffer, Scope::shared);
      groups_.assign(threads_, {{}});
      products_.assign(threads_, {{}});
      execute(kernel.body, all);
    }
  }

  void execute(const Stmt& s, const Threads& active) {
    if (!s.defined() || active.empty()) return;
    if (const auto* loop = s.as<For>()) {
      std::vector<int64_t> counts(threads_);
      for (const int t : active) counts[t] = decided(loop->extent, t);
      for (int64_t i = 0; i < std::ranges::max(counts); ++i) {
        variables_[loop->var->id].assign(threads_, i);
        execute(loop->body, filtered(active, [&](int t) { return i < counts[t]; }));
      }
    } else if (const auto* branch = s.as<If>()) {
      std::array<Threads, 2> sides;
      for (const int t : active) sides.at(decided(branch->condition, t)).push_back(t);
      execute(branch->then_body, sides[1]);
      execute(branch->else_body, sides[0]);
    } else if (s.as<Seq>() != nullptr || s.as<Let>() != nullptr || s.as<Allocate>() != nullptr) {
      if (const auto* array = s.as<Allocate>()) add(array->buffer, Scope::local);
      if (const auto* let = s.as<Let>()) {
        variables_[let->var->id].resize(threads_);
        for (const int t : active) variables_[let->var->id][t] = decided(let->value, t);
      }
      each_child(s, [&](const Stmt& child) { execute(child, active); });
    } else {
      act(s, active);
    }
  }

  void act(const Stmt& s, const Threads& active) {
    if (const auto* store = s.as<Store>()) {
      TW_CHECK(store->reducer == Reducer::none);
      if (has_node<WarpShuffle>(s)) TW_CHECK(gpu_.has_shuffles() && !warps_of(active).empty());
      const auto values = mapped(active, [&](int t) { return evaluate(store->value, t); });
      for (size_t i = 0; i < active.size(); ++i) {
        write(store->buffer, decided(store->indices[0], active[i]), active[i], values[i]);
      }
    } else if (const auto* barrier = s.as<Barrier>()) {
      if (std::ssize(active) != threads_) internal_error("only some threads reach a barrier");
      ++barriers_;
      if (barrier->orders_global) ++global_barriers_;
    } else if (const auto* node = s.as<Copy>()) {
      for (const int t : active) copy(*node, t);
    } else if (const auto* node = s.as<Fence>()) {
      if (node->kind == FenceKind::begin_products) ++register_fences_;
      if (node->kind == FenceKind::publish_shared) ++shared_fences_;
      for (const int t : active) fence(*node, t);
    } else if (const auto* node = s.as<MatrixLoad>()) {
      for (const int first : warps_of(active)) load_matrices(*node, first);
    } else if (const auto* node = s.as<MatrixMultiply>()) {
      const bool is_wide = node->intrinsic->is_for_warpgroups();
      for (const int first : warps_of(active, is_wide ? 4 * kLanes : kLanes))
        is_wide ? multiply_as_warpgroup(*node, first) : multiply(*node, first);
    } else {
      TW_CHECK(s.as<Settle>() != nullptr);
    }
  }

  /// The first thread of each warp.
  static Threads warps_of(const Threads& active, int lanes = kLanes) {
    Threads firsts = filtered(active, [&](int t) { return t % lanes == 0; });
    const auto is_there = [&](int t) { return contains(firsts, t - t % lanes); };
    if (firsts.size() * lanes != active.size() || !all_of(active, is_there)) {
      internal_error("only some lanes reach an operation of their warp");
    }
    return firsts;
  }

  int64_t aligned(const Address& place, int t, int64_t count) {
    const int64_t index = decided(place.index, t);
    if (index % count != 0)
      internal_error("a wide access to '{}' is misaligned", place.buffer->name);
    return index;
  }

  void copy(const Copy& node, int t) {
    const int bytes = node.count * size_of(node.to.buffer->dtype);
    TW_CHECK(contains(std::array{2, 4, 8, 16}, bytes));
    TW_CHECK(!node.asynchronous || (bytes >= 4 && gpu_.has_tensor_cores()));
    const bool holds = !node.condition.defined() || decided(node.condition, t) != 0;
    const int64_t to = aligned(node.to, t, node.count);
    const int64_t from = holds ? aligned(node.from, t, node.count) : 0;
    for (int i = 0; i < node.count; ++i) {
      const Datum datum = holds ? read(node.from.buffer, from + i, t) : Datum{.known = true};
      write(node.to.buffer, to + i, t, datum).in_flight = node.asynchronous;
      if (node.asynchronous) groups_[t].back().push_back({node.to, to + i, datum});
    }
  }

  void fence(const Fence& node, int t) {
    auto& products = products_[t];
    if (node.kind == FenceKind::commit_products) products.emplace_back();
    for (; node.kind == FenceKind::await_products && std::ssize(products) > node.pending + 1;
         products.erase(products.begin())) {
      for (const auto& [buffer, index, write] : products[0]) {
        Memory& memory = memory_.at(buffer);
        if (memory.scope == Scope::local) {
          memory.cells[t * memory.size + index].is_multiplied = products.size() > 2;
          continue;
        }
        // It may have read shared memory at any time until now.
        read(buffer, index, t);
        if (memory.cells[index].write.barriers != write.barriers) race(buffer, index);
      }
    }
    auto& groups = groups_[t];
    if (node.kind == FenceKind::commit_copies) groups.emplace_back();
    for (; node.kind == FenceKind::await_copies && std::ssize(groups) > node.pending + 1;
         groups.erase(groups.begin())) {
      for (const auto& [to, index, datum] : groups[0]) {
        memory_.at(to.buffer).cells[index].in_flight = false;
        write(to.buffer, index, t, datum);
      }
    }
  }

  void load_matrices(const MatrixLoad& node, int first) {
    const int run = 4 / size_of(node.to.buffer->dtype);
    for (int matrix = 0; matrix < node.count; ++matrix) {
      std::set<int64_t> banks;
      for (int row = 0; row < 8; ++row) {
        banks.insert(decided(node.from.index, first + matrix * 8 + row) / (int64_t{4} * run) % 8);
      }
      conflicts += 8 - std::ssize(banks);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < node.count * run; ++i) {
        const int along = lane % 4 * run + i % run;
        const int row = node.transposed ? along : lane / 4;
        const int64_t start = aligned(node.from, first + i / run * 8 + row, int64_t{4} * run);
        write(node.to.buffer, aligned(node.to, first + lane, run) + i, first + lane,
              read(node.from.buffer, start + (node.transposed ? lane / 4 : along), first + lane));
      }
    }
  }

  /// From PTX's tables, the other way round than the intrinsics have them.
  void multiply(const MatrixMultiply& node, int first) {
    const int run = 4 / size_of(node.a.buffer->dtype);
    const DType type = node.c.buffer->dtype;
    const auto operand = [&](const Address& from, int line, int k, int place) {
      const int t = first + line % 8 * 4 + k / run % 4;
      Datum datum = read(from.buffer, aligned(from, t, run) + (place * run + k % run), t);
      datum.value = interp::convert(type, from.buffer->dtype, datum.value);
      return datum;
    };
    for (int i = 0; i < 16; ++i) {
      for (int j = 0; j < 8; ++j) {
        const int t = first + i % 8 * 4 + j / 2;
        const int64_t at = decided(node.c.index, t) + (i / 8 * 2 + j % 2);
        Datum sum = read(node.c.buffer, at, t);
        for (int k = 0; k < 8 * run; ++k) {
          const int half = k / (4 * run);
          const Datum term = apply(BinaryOp::mul, type, operand(node.a, i, k, half * 2 + i / 8),
                                   operand(node.b, j, k, half));
          sum = apply(BinaryOp::add, type, sum, term);
        }
        write(node.c.buffer, at, t, sum);
      }
    }
  }

  /// Each thread takes the terms of its own results.
  void multiply_as_warpgroup(const MatrixMultiply& node, int first) {
    const auto operand = [&](const Address& from, const SharedMatrix& layout, int line, int k,
                             int t) {
      const bool is_shared = layout.row != 0;
      const int owner = is_shared ? t : first + line / 16 * kLanes + line % 8 * 4 + k % 8 / 2;
      int64_t at = decided(from.index, owner);
      if (is_shared) {
        const int column = layout.is_transposed ? line : k;
        at += (layout.is_transposed ? k : line) * layout.row + column / layout.row * layout.panel +
              column % layout.row;
        at ^= at / 64 % (layout.row / 8) * 8;
      } else {
        at += k / 8 * 4 + line % 16 / 8 * 2 + k % 2;
      }
      const Cell& held = cell(from.buffer, at, owner);
      if (held.datum.known && held.fences == (is_shared ? shared_fences_ : register_fences_))
        internal_error("a product reads '{}' with no fence after the write", from.buffer->name);
      if (is_shared) products_[t].back().push_back({from.buffer, at, held.write});
      Datum datum = read(from.buffer, at, owner);
      datum.value = interp::convert(DType::f32, from.buffer->dtype, datum.value);
      return datum;
    };
    Memory& sums = memory_.at(node.c.buffer);
    for (int t = first; t < first + 4 * kLanes; ++t) {
      const int lane = t - first;
      for (int r = 0; r < 4 * node.count; ++r) {
        const int64_t at = decided(node.c.index, t) + r;
        TW_CHECK(at >= 0 && at < sums.size);
        Cell& own = sums.cells[t * sums.size + at];
        if (node.overwrites) own.datum = {interp::real(0), true};
        for (int k = 0; k < 16; ++k) {
          const Datum a = operand(node.a, node.a_layout,
                                  lane / kLanes * 16 + lane % kLanes / 4 + r / 2 % 2 * 8, k, t);
          const Datum b = operand(node.b, node.b_layout, r / 4 * 8 + lane % 4 * 2 + r % 2, k, t);
          own.datum =
              apply(BinaryOp::add, DType::f32, own.datum, apply(BinaryOp::mul, DType::f32, a, b));
        }
        own.is_multiplied = true;
        products_[t].back().push_back({node.c.buffer, at});
      }
    }
  }

  static Datum apply(BinaryOp op, DType type, const Datum& a, const Datum& b) {
    return a.known && b.known ? Datum{interp::apply(op, type, a.value, b.value), true} : Datum();
  }

  /// Finds a cell, unless another thread may be writing it.
  Cell& cell(const Buffer& buffer, int64_t index, int t) {
    Memory& memory = memory_.at(buffer);
    if (index < 0 || index >= memory.size) {
      internal_error("{} accesses {}[{}], which has {} elements", kernel_->name, buffer->name,
                     index, memory.size);
    }
    Cell& found = memory.cells[memory.scope == Scope::local ? t * memory.size + index : index];
    if (found.in_flight || found.is_multiplied || races(found.write, now(buffer, t)))
      race(buffer, index);
    return found;
  }

  Visit now(const Buffer& buffer, int t) const {
    return {block_, memory_.at(buffer).scope == Scope::global ? global_barriers_ : barriers_, t};
  }

  bool races(const Visit& earlier, const Visit& later) const {
    return earlier.block >= first_block_ &&
           (earlier.block != later.block ||
            (earlier.barriers == later.barriers && earlier.thread != later.thread));
  }

  [[noreturn]] void race(const Buffer& buffer, int64_t index) const {
    internal_error("threads of {} race on {}[{}]", kernel_->name, buffer->name, index);
  }

  Datum read(const Buffer& buffer, int64_t index, int t) {
    Cell& found = cell(buffer, index, t);
    const Visit visit = now(buffer, t);
    const bool has_company = found.read.block == block_ && races(found.read, visit);
    found.read = {visit.block, visit.barriers, has_company ? kSeveral : t};
    if (found.first_reading_block < first_block_) found.first_reading_block = block_;
    return found.datum;
  }

  Cell& write(const Buffer& buffer, int64_t index, int t, const Datum& datum) {
    Cell& found = cell(buffer, index, t);
    found.write = now(buffer, t);
    if (races(found.read, found.write) ||
        (found.first_reading_block >= first_block_ && found.first_reading_block != block_)) {
      race(buffer, index);
    }
    if (memory_.at(buffer).scope == Scope::global) {
      TW_CHECK(std::ranges::find(kernel_->params, buffer, &Param::buffer)->role ==
               ParamRole::output);
      // After a failed check, what is written is unspecified.
      if (!datum.known && failure_.empty())
        internal_error("{}[{}] gets a value that was never written", buffer->name, index);
    }
    found.datum = datum;
    found.fences = memory_.at(buffer).scope == Scope::local ? register_fences_ : shared_fences_;
    return found;
  }

  /// An index or a condition.
  int64_t decided(const Expr& e, int t) {
    const Datum datum = evaluate(e, t);
    if (!datum.known) internal_error("a value that was never written decides {}", to_string(e));
    return datum.value.whole;
  }

  Datum evaluate(const Expr& e, int t) {
    if (const auto* node = e.as<Binary>()) {
      return apply(node->op, node->a.dtype(), evaluate(node->a, t), evaluate(node->b, t));
    }
    if (const auto* node = e.as<MulAdd>()) {
      const auto [a, b, c] =
          std::array{evaluate(node->a, t), evaluate(node->b, t), evaluate(node->c, t)};
      const double sum =
          e.dtype() == DType::f64
              ? std::fma(a.value.real, b.value.real, c.value.real)
              : std::fma(static_cast<float>(a.value.real), static_cast<float>(b.value.real),
                         static_cast<float>(c.value.real));
      return {interp::real(sum), a.known && b.known && c.known};
    }
    if (const auto* node = e.as<Variable>()) return {whole(variables_.at(node->id)[t]), true};
    if (const auto* node = e.as<IntImm>()) return {whole(node->value), true};
    if (const auto* node = e.as<FloatImm>()) return {interp::real(node->value), true};
    if (const auto* node = e.as<Load>()) return read(node->buffer, decided(node->indices[0], t), t);
    if (const auto* node = e.as<WarpShuffle>()) return evaluate(node->value, t ^ node->lane_mask);
    if (const auto* node = e.as<ThreadIndex>()) return {whole(index_along(node->axis, t)), true};
    if (const auto* node = e.as<CheckedIndex>()) {
      const int64_t value = decided(node->value, t);
      const bool holds = value >= 0 && value < decided(node->extent, t);
      if (!holds) failure_ = node->place;
      return {whole(holds ? value : 0), true};
    }
    if (const auto* node = e.as<Select>()) {
      const Datum condition = evaluate(node->condition, t);
      if (!condition.known) return {};
      return evaluate(condition.value.whole != 0 ? node->if_true : node->if_false, t);
    }
    const auto* unary = e.as<Unary>();
    const Expr& operand = unary != nullptr ? unary->a : e.as<Cast>()->value;
    const Datum datum = evaluate(operand, t);
    return {unary != nullptr ? interp::apply(unary->op, operand.dtype(), datum.value)
                             : interp::convert(e.dtype(), operand.dtype(), datum.value),
            datum.known};
  }

  int64_t index_along(ThreadAxis axis, int64_t t) const {
    if (is_grid_axis(axis)) return position_.at(dimension_of(axis));
    for (size_t d = 0; d < dimension_of(axis); ++d) t /= kernel_->block.at(d);
    return t % kernel_->block.at(dimension_of(axis));
  }

  const LoweredKernel& module_;
  const Gpu& gpu_;
  std::span<const int64_t> sizes_;
  std::map<Buffer, Memory> memory_;
  std::string failure_;

  const DeviceFunc* kernel_ = nullptr;
  int threads_ = 1;
  int64_t block_ = -1;
  int64_t first_block_ = 0;  // Of this launch.
  std::array<int64_t, 3> position_{};
  int64_t barriers_ = 0;
  int64_t global_barriers_ = 0;
  std::map<uint64_t, std::vector<int64_t>> variables_;
  // For each thread, its groups of copies in flight. The last is not yet committed.
  std::vector<std::vector<std::vector<Arrival>>> groups_;
  std::vector<std::vector<std::vector<Touched>>> products_;  // The same of its products.
  int64_t register_fences_ = 0;
  int64_t shared_fences_ = 0;
};

}  // namespace

int64_t simulate(const LoweredKernel& module, const Gpu& gpu, std::span<const TensorView> tensors,
                 std::span<const int64_t> sizes) {
  Device device(module, gpu, sizes);
  const std::vector<Param>& params = module.run.params;
  for (size_t i = 0; i < params.size(); ++i) {
    std::vector<Cell>& cells = device.add(params[i].buffer, Scope::global);
    if (!is_given(params[i].role)) continue;
    for (int64_t at = 0; at < std::ssize(cells); ++at) {
      cells[at].datum = {interp::read_element(tensors[i].data, tensors[i].dtype, at), true};
    }
  }
  device.run(module.prepare);
  device.run(module.run);
  for (size_t i = 0; i < params.size(); ++i) {
    if (!is_written(params[i].role)) continue;
    int64_t at = 0;
    for (const Cell& cell : device.cells(params[i].buffer)) {
      if (!cell.datum.known) internal_error("{}[{}] is never written", params[i].buffer->name, at);
      interp::write_element(tensors[i].data, tensors[i].dtype, at++, cell.datum.value);
    }
  }
  return device.conflicts;
}

}  // namespace tw::differential
