#include "rules/cpu/block_product.h"

#include <algorithm>

#include "analysis/blocks.h"
#include "rules/cpu/coded_weights.h"
#include "rules/cpu/rules.h"
#include "rules/rewrite_tensorize.h"
#include "schedule/intrinsics.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

/// A task takes this many columns: few enough to share a small layer evenly, and enough for the
/// vectors of an epilogue.
constexpr int64_t kTaskColumns = 32;
/// No more steps of a block are unrolled.
constexpr int64_t kMostUnrolledSteps = 16;
/// What one core gets from memory in a cycle, and how much of that it can have on its way.
constexpr double kMemoryBytesPerCycle = 4;
constexpr int64_t kWeightBytesAhead = 3072;
constexpr double kLongStreamBytes = 32768;

bool is_weights(const StageGraph& graph, const Profile& p, const Operand& read) {
  // Its strides do not show terms that share a word.
  const auto has_terms = [&](const Operand::Dimension& d) {
    return any_of(std::span(d.steps).subspan(p.rank), [](double step) { return step != 0; });
  };
  return graph.knowledge.is_constant(read.buffer) && any_of(read.dimensions, has_terms);
}

/// The axes of the sum, by their parts in the product.
struct Roles {
  size_t columns = 0;
  std::optional<size_t> rows;
  /// For each spatial axis of the dot products, the sum's axis.
  std::vector<size_t> of_dot;

  size_t in_dot(size_t axis) const { return std::ranges::find(of_dot, axis) - of_dot.begin(); }
};

std::optional<Roles> roles_of(const StageGraph& graph, const Profile& dot, const Profile& sum) {
  const auto reads =
      filtered(sum.reads, [&](const Operand& read) { return read.buffer == dot.write.buffer; });
  if (reads.size() != 1) return std::nullopt;
  Roles roles;
  std::optional<size_t> columns;
  for (const Operand::Dimension& dimension : reads[0].dimensions) {
    const size_t own = roles.of_dot.size();
    const auto axis = static_cast<size_t>(dimension.bare_axis);
    if (dimension.bare_axis < 0 && dimension.extent > 1) return std::nullopt;
    roles.of_dot.push_back(axis);
    if (axis >= sum.rank || dot.extents[own] == 1) continue;
    const auto moves = [&](bool constant) {
      return any_of(dot.reads, [&](const Operand& read) {
        return read.uses(own) && graph.knowledge.is_constant(read.buffer) == constant;
      });
    };
    std::optional<size_t>& role = moves(true) ? columns : roles.rows;
    if (moves(true) != moves(false) && (!role || sum.extents[axis] >= sum.extents[*role]))
      role = axis;
  }
  if (!columns) return std::nullopt;
  roles.columns = *columns;
  const auto can_be_packed = [&](const Operand& read) {
    return !read.uses(roles.in_dot(*columns)) || read.dimension_of(roles.in_dot(*columns)) >= 0;
  };
  return all_of(dot.reads, can_be_packed) ? std::optional(roles) : std::nullopt;
}

class BlockProductRule {
 public:
  BlockProductRule(Script& script, const StageGraph& graph, size_t dot)
      : s_(script),
        graph_(graph),
        dot_(dot),
        sum_(graph.nodes[dot].readers[0]),
        sums_(script, *graph.nodes[sum_].block),
        dots_(script.block(graph.nodes[dot].block->name)),
        intrinsic_(*find_intrinsic(*tensorize_mark(*graph.nodes[dot].block))),
        roles_(*roles_of(graph, graph.nodes[dot].profile, sums_.profile)),
        lanes_(intrinsic_.extent(0)),
        run_(intrinsic_.extent(intrinsic_.stage->axes.size() - 1)),
        height_(roles_.rows ? sums_.profile.extents[*roles_.rows] : 1),
        taken_{dot_, sum_} {}

  std::vector<size_t> apply() && {
    const auto weights = pack(dot_, dots_, roles_.in_dot(roles_.columns), run_);
    const auto scales = pack(sum_, sums_.block, roles_.columns, 1);
    tile_sums();
    tile_dots();
    attach_epilogue();
    for (const auto* packed : {&weights, &scales}) {
      for (const Packed& each : *packed) prefetch(each);
    }
    if (decide_parallel(s_, sums_, cycles())) s_.parallel(tasks_);
    return taken_;
  }

 private:
  struct Packed {
    std::string name;
    double block_bytes;  ///< For one vector of columns.
  };

  const Profile& dot_profile() const { return graph_.nodes[dot_].profile; }
  int64_t depth() const { return run_ * intrinsic_.steps; }

  double bytes_read(bool constant) const {
    double bytes = 0;
    for (const Operand& read : dot_profile().reads) {
      if (graph_.knowledge.is_constant(read.buffer) == constant)
        bytes += read.elements() * read.bytes;
    }
    return bytes;
  }

  double cycles() const {
    const double instructions = dot_profile().points() / real(lanes_ * depth());
    return std::max(instructions * intrinsic_.cost / s_.target().fma_units,
                    bytes_read(true) / kMemoryBytesPerCycle);
  }

  std::vector<Packed> pack(size_t reader, BlockRef block, size_t columns, int64_t run) {
    const Profile& p = graph_.nodes[reader].profile;
    std::vector<Packed> packed;
    for (const Operand& read : p.reads) {
      if (!is_weights(graph_, p, read) || read.dimension_of(columns) < 0 ||
          loads_of(*s_.get(block), read.buffer).size() != 1) {
        continue;
      }
      const BlockRef copy = copy_of(reader, block, read.buffer);
      lay_out_panels(s_, copy, read, columns, lanes_, run);
      const Profile& whole = sums_.profile;
      const double blocks = whole.points() / whole.elements() * real(whole.extents[roles_.columns]);
      packed.push_back(
          {target_of(*s_.get(copy))->name, read.elements() * read.bytes / blocks * real(lanes_)});
    }
    return packed;
  }

  /// A producer that has no other reader becomes the packing itself.
  BlockRef copy_of(size_t reader, BlockRef block, const Buffer& source) {
    for (const size_t producer : graph_.nodes[reader].producers) {
      const Block& own = *graph_.nodes[producer].block;
      if (target_of(own) != source || !graph_.is_private_map(producer)) continue;
      taken_.push_back(producer);
      return s_.block(own.name);
    }
    return s_.apply<prim::CacheRead>(block, source->name, "global");
  }

  /// Each result takes two registers: one for its block, and one for its sum. A single row is bound
  /// by memory, which serves long streams best, and two better than one.
  void decide_tile() {
    const int64_t most = s_.target().vector_registers / 4;
    const auto heights = filtered(std::vector<int64_t>{1, 2, 3, 4, 5, 6, 8},
                                  [&](int64_t rows) { return rows <= height_; });
    rows_ = s_.decide(sums_.label("rows"), std::min(height_, most), heights);
    const int64_t width = ceil_div(sums_.profile.extents[roles_.columns], lanes_);
    const bool has_streams = height_ == 1 && bytes_read(true) >= kLongStreamBytes * real(width);
    vectors_ = s_.decide(sums_.label("vectors"), has_streams && width > 1 ? 2 : 1, {1, 2, 3, 4});
  }

  void tile_sums() {
    decide_tile();
    const int64_t tile = vectors_.value * lanes_;
    const Decided tiles =
        s_.decide(sums_.label("vector_tiles"), ceil_div(kTaskColumns, tile), {1, 2, 4, 8, 16});
    const Loops columns = s_.split(sums_.loops[roles_.columns], {tiles, vectors_, lanes_});
    for (size_t axis = 0; axis < sums_.profile.rank; ++axis) {
      if (axis != roles_.columns && axis != roles_.rows) tasks_.push_back(sums_.loops[axis]);
    }
    Loops registers = {columns[2]};
    tiles_ = {columns[1]};
    if (roles_.rows) {
      // The rows of a task pass by each panel, and should stay in the second cache.
      const double tile_bytes = bytes_read(false) / real(height_) * real(rows_.value);
      const std::vector<int64_t> counts = even_sizes(ceil_div(height_, rows_.value));
      const auto fitting = std::ranges::find_if(counts, [&](int64_t count) {
        return count == 1 || 2 * real(count) * tile_bytes <= real(s_.target().l2_bytes);
      });
      const Decided count = s_.decide(sums_.label("row_tiles"), *fitting, counts);
      const Loops rows = s_.split(sums_.loops[*roles_.rows], {count, rows_});
      tasks_.push_back(rows[0]);
      tiles_.push_back(rows[1]);
      registers.insert(registers.begin(), rows[2]);
      reuses_panels_ = count.value > 1;
    }
    tasks_.push_back(columns[0]);
    s_.reorder(concatenated({tasks_, tiles_, sums_.term_loops(), registers, {columns[3]}}));
    s_.compute_at(dots_, sums_.loops.back());
    for (const LoopRef loop : registers) s_.unroll(loop);
    s_.vectorize(columns[3]);
  }

  void tile_dots() {
    Loops own = s_.own_loops(dots_);
    const size_t across = roles_.in_dot(roles_.columns);
    const Loops columns = s_.split(own[across], {lanes_});
    Loops outer;
    Loops registers;
    for (size_t axis = 0; axis + 1 < own.size(); ++axis) {
      if (axis == across) continue;
      // A tile that holds all the rows has a loop of their open number.
      if (!s_.is_fixed(own[axis])) outer.push_back(s_.take_outer(own[axis], rows_));
      registers.push_back(own[axis]);
    }
    registers.push_back(columns[0]);
    const int64_t steps = std::min(ceil_div(dot_profile().extents.back(), depth()),
                                   std::max<int64_t>(kMostUnrolledSteps / intrinsic_.steps, 1));
    std::vector<Decided> sizes = {steps, intrinsic_.steps, run_};
    if (intrinsic_.steps == 1) sizes.erase(sizes.begin() + 1);
    const Loops terms = s_.split(own.back(), sizes);
    s_.reorder(concatenated(
        {outer, {terms[0], terms[1]}, registers, {terms.begin() + 2, terms.end()}, {columns[1]}}));
    for (const LoopRef loop : concatenated({{terms[1]}, registers})) s_.unroll(loop);
  }

  void attach_epilogue() {
    const std::vector<size_t>& readers = graph_.nodes[sum_].readers;
    if (readers.size() != 1 || graph_.nodes[readers[0]].profile.reduces() ||
        graph_.reduction_behind(readers[0]) != sum_) {
      return;
    }
    const BlockRef epilogue = s_.block(graph_.nodes[readers[0]].block->name);
    s_.reverse_compute_at(epilogue, tasks_.back());
    schedule_map(s_, Stage(s_, epilogue), {tasks_.back()});
    taken_.push_back(readers[0]);
  }

  /// In a model, weights come from memory.
  void prefetch(const Packed& packed) {
    if (reuses_panels_) {
      s_.apply<prim::PrefetchFollowing>(tiles_.back(), packed.name);
      return;
    }
    const auto ahead =
        static_cast<int64_t>(kWeightBytesAhead / packed.block_bytes) / vectors_.value;
    const Decided distance = s_.decide(sums_.label(packed.name + ".prefetch"),
                                       std::max<int64_t>(ahead, 1), {0, 2, 4, 8, 16, 32, 64});
    if (distance.value > 0)
      s_.apply<prim::PrefetchAhead>(sums_.loops.back(), packed.name, distance.operand());
  }

  Script& s_;
  const StageGraph& graph_;
  size_t dot_;
  size_t sum_;
  Stage sums_;
  BlockRef dots_;
  const Intrinsic& intrinsic_;
  Roles roles_;
  int64_t lanes_;
  int64_t run_;  ///< The terms that lie together in one lane.
  int64_t height_;
  std::vector<size_t> taken_;

  Decided rows_ = 1;
  Decided vectors_ = 1;
  bool reuses_panels_ = false;
  Loops tasks_;
  Loops tiles_;
};

}  // namespace

std::optional<size_t> sum_of_blocks(const StageGraph& graph, size_t dot) {
  const StageGraph::Node& own = graph.nodes[dot];
  const Profile& p = own.profile;
  if (p.extents.size() != p.rank + 1 || !as_int(own.block->axes.back().extent) ||
      p.write.buffer->dtype != DType::i32 || own.is_constant ||
      !any_of(p.reads, [&](const Operand& read) { return is_weights(graph, p, read); })) {
    return std::nullopt;
  }
  for (size_t at = dot; !graph.nodes[at].is_pinned && graph.nodes[at].readers.size() == 1;) {
    at = graph.nodes[at].readers[0];
    const StageGraph::Node& reader = graph.nodes[at];
    if (reader.form != StageForm::regular || reader.profile.points() != p.elements()) break;
    if (reader.profile.reduces()) return at;
  }
  return std::nullopt;
}

bool is_block_product(const StageGraph& graph, size_t dot) {
  const StageGraph::Node& node = graph.nodes[dot];
  const std::optional<std::string> mark = tensorize_mark(*node.block);
  const std::optional<size_t> sum = mark ? sum_of_blocks(graph, dot) : std::nullopt;
  return sum && sum == node.readers[0] && find_intrinsic(*mark)->rank() == 1 &&
         roles_of(graph, node.profile, graph.nodes[*sum].profile);
}

std::vector<size_t> schedule_block_product(Script& script, const StageGraph& graph, size_t dot) {
  return BlockProductRule(script, graph, dot).apply();
}

}  // namespace tw
