#include <map>
#include <optional>

#include "ir/build.h"
#include "ir/equal.h"
#include "program/index_facts.h"
#include "program/limits.h"
#include "program/passes/passes.h"
#include "program/passes/regions.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether the op takes each channel of the operand to the same channel of its own.
bool keeps_channels(const Op& op, const Load& read) {
  const IndexRanges& axes = op.as<Define>()->axes;
  // One with fewer axes is a scale or a gate, of which each block reads a short run anyway.
  return !axes.empty() && read.indices.size() >= axes.size() &&
         read.indices.back().same_as(axes.back().var) &&
         equal(read.buffer->shape.back(), axes.back().end);
}

/// The position of the reduction's index that runs through all the channels of the operand.
std::optional<size_t> range_over_channels(const Program& program, const Op& op, const Load& read) {
  const Reduce* reduction = reduction_of(op);
  if (reduction == nullptr || reduction->finds_position) return std::nullopt;
  const std::optional<size_t> position = axis_of(reduction->ranges, read.indices.back());
  const auto is_plain = [&](const IndexRange& range) {
    return fixed_extent(program, range).has_value();
  };
  return position && all_of(reduction->ranges, is_plain) &&
                 equal(reduction->ranges[*position].end, read.buffer->shape.back())
             ? position
             : std::nullopt;
}

/// The reads that slide with the op's own axes as it reduces.
std::vector<const Load*> windows_of(const Op& op) {
  const Reduce* reduction = reduction_of(op);
  if (reduction == nullptr) return {};
  const auto slides = [&](const Expr& subscript) {
    return is_reduced(subscript, *reduction) && !axes_in(op.as<Define>()->axes, subscript).empty();
  };
  return filtered(reads_of(reduction->term),
                  [&](const Load* read) { return any_of(read->indices, slides); });
}

class BlockChooser {
 public:
  BlockChooser(const Program& program, const Target& target)
      : program_(program), uses_(uses_of(program)), lanes_(target.lanes(DType::f32)) {}

  /// The channels of a block, for each tensor that gets some.
  std::map<Buffer, int64_t> choose(GraphDecisions& decisions) const {
    Constancy is_constant(program_);
    const auto belongs = [&](const Op& op) {
      return !is_ordered(op) && !is_constant(op.tensor) && !op.tensor->shape.empty() &&
             op.tensor->shape.size() < kMaxRank && as_int(op.tensor->shape.back());
    };
    const auto follows = [](const Op& op, const Load& read) { return keeps_channels(op, read); };
    std::map<Buffer, int64_t> blocks;
    for (const Region& region : regions_of(program_, belongs, follows)) {
      const std::set<Buffer> members(region.begin(), region.end());
      if (!any_of(region, [&](const Buffer& tensor) { return has_window(tensor, members); }) ||
          !all_of(region, [&](const Buffer& tensor) { return divides(tensor, members); })) {
        continue;
      }
      const int64_t block =
          decisions.decide(GraphChoice::blocks, describe(program_, region),
                           options_for(region, members), labels_around(program_, uses_, region));
      if (block == 0) continue;
      for (const Buffer& tensor : region) blocks[tensor] = block;
    }
    return blocks;
  }

 private:
  /// As a depthwise convolution or a pool has. Only those gain: their neighbours come to lie close.
  bool has_window(const Buffer& tensor, const std::set<Buffer>& region) const {
    const Op& op = program_[tensor];
    return any_of(windows_of(op), [&](const Load* read) {
      return region.contains(read->buffer) && keeps_channels(op, *read);
    });
  }

  /// A dense convolution loses by blocks, and has no Winograd form in them.
  bool is_likely_to_pay(const Region& region, const std::set<Buffer>& members) const {
    const auto is_depthwise = [&](const Buffer& tensor) {
      return is_contraction(program_[tensor]) && has_window(tensor, members);
    };
    const auto is_dense = [&](const Buffer& tensor) {
      return !windows_of(program_[tensor]).empty() && !has_window(tensor, members);
    };
    return any_of(region, is_depthwise) && !any_of(region, [&](const Buffer& tensor) {
             return is_dense(tensor) || any_of(uses_.at(tensor).readers, is_dense);
           });
  }

  /// Whether every reader could take it a block at a time.
  bool divides(const Buffer& tensor, const std::set<Buffer>& region) const {
    const Uses& uses = uses_.at(tensor);
    return !uses.is_pinned && all_of(uses.readers, [&](const Buffer& reader) {
      const Op& op = program_[reader];
      return !is_ordered(op) && all_of(reads_of(op.as<Define>()->value), [&](const Load* read) {
        return read->buffer != tensor || range_over_channels(program_, op, *read) ||
               (region.contains(reader) &&
                read->indices.back().same_as(op.as<Define>()->axes.back().var));
      });
    });
  }

  /// A block is as wide as a register tile. 0 stands for none.
  std::vector<int64_t> options_for(const Region& region, const std::set<Buffer>& members) const {
    const int64_t channels = *as_int(region[0]->shape.back());
    std::vector<int64_t> blocks = filtered(std::vector{3 * lanes_, 2 * lanes_}, [&](int64_t block) {
      return channels > block && channels % block == 0;
    });
    blocks.insert(is_likely_to_pay(region, members) ? blocks.end() : blocks.begin(), 0);
    return blocks;
  }

  const Program& program_;
  const std::map<Buffer, Uses> uses_;
  int64_t lanes_;
};

class Blocker {
 public:
  /// `block` is 0 if the op's own tensor stays as it is.
  Buffer make(Program& made, Op op, int64_t block) {
    if (op.as<Define>() == nullptr || is_ordered(op)) return made.add(std::move(op));
    split_terms(made, op);
    Define& define = *op.as<Define>();
    if (block == 0) {
      read_blocks(made, define);
      return made.add(std::move(op));
    }
    Dims shape = op.tensor->shape;
    shape.insert(shape.begin(), *as_int(shape.back()) / block);
    shape.back() = block;
    Op blocked = defining(made.new_tensor(op.tensor->dtype, shape), op.label, [&](const Dims& own) {
      Dims whole(own.begin() + 1, own.end());
      whole.back() = own[0] * block + own.back();
      return value_at(define, whole);
    });
    read_blocks(made, *blocked.as<Define>());
    // The old tensor stands for the new until its readers have been turned, and is then dropped.
    const Buffer& stored = stored_[op.tensor] = made.add(std::move(blocked));
    define.value = element(stored, in_blocks(indices_of(define.axes), block));
    return made.add(std::move(op));
  }

 private:
  static Dims in_blocks(Dims subscripts, int64_t block) {
    const Expr channel = subscripts.back();
    subscripts.back() = floor_mod(channel, block);
    subscripts.insert(subscripts.begin(), floor_div(channel, block));
    return subscripts;
  }

  int64_t block_of(const Load& read) const {
    const auto found = stored_.find(read.buffer);
    return found != stored_.end() ? *as_int(found->second->shape.back()) : 0;
  }

  /// A reduction over blocked channels gets an index for the block, and one for the place in it.
  void split_terms(const Program& made, Op& op) const {
    if (reduction_of(op) == nullptr) return;
    std::map<size_t, int64_t, std::greater<>> blocks;
    for (const Load* read : reads_of(reduction_of(op)->term)) {
      if (block_of(*read) == 0) continue;
      if (const auto position = range_over_channels(made, op, *read))
        blocks.emplace(*position, block_of(*read));
    }
    Reduce reduction = *reduction_of(op);
    for (const auto& [position, block] : blocks) {
      const IndexRange whole = reduction.ranges[position];
      const IndexRange outer = {new_var("k"), whole.start, *as_int(whole.end) / block};
      const IndexRange inner = {new_var("k"), whole.start, block};
      reduction.term = at_indices(reduction.term, {whole}, {outer.var * block + inner.var});
      reduction.ranges[position] = inner;
      reduction.ranges.insert(reduction.ranges.begin() + static_cast<ptrdiff_t>(position), outer);
    }
    if (!blocks.empty()) op.as<Define>()->value = reduce(std::move(reduction));
  }

  void read_blocks(const Program& made, Define& define) const {
    IndexFacts indices(made, define);
    define.value =
        rewrite_reads(std::move(define.value), [&](const Load& read) -> std::optional<Expr> {
          if (block_of(read) == 0) return std::nullopt;
          Dims subscripts = in_blocks(read.indices, block_of(read));
          for (Expr* part : {&subscripts.front(), &subscripts.back()})
            *part = indices.simplified(*part);
          return element(stored_.at(read.buffer), subscripts);
        });
  }

  std::map<Buffer, Buffer> stored_;
};

}  // namespace

Program block_channels(const Program& program, const Target& target, GraphDecisions& decisions) {
  if (target.gpu) return program;
  const std::map<Buffer, int64_t> blocks = BlockChooser(program, target).choose(decisions);
  if (blocks.empty()) return program;
  Blocker blocker;
  return compose_views(rebuild(program, [&](Program& made, Op op) {
    const auto found = blocks.find(op.tensor);
    return blocker.make(made, std::move(op), found != blocks.end() ? found->second : 0);
  }));
}

}  // namespace tw::program
