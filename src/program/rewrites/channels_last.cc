// A scatter by data takes one element at a time. If the same point goes to many channels, it can
// take a vector of them, once they lie side by side.
#include <algorithm>
#include <map>
#include <memory>

#include "ir/build.h"
#include "ir/rewrite.h"
#include "program/formulas.h"
#include "program/origins.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "support/lists.h"

namespace tw::program {
namespace {

constexpr int64_t kLeastChannels = 8;

template <class T>
std::vector<T> with_last(std::vector<T> items, size_t position) {
  const auto moved = items.begin() + static_cast<ptrdiff_t>(position);
  std::rotate(moved, moved + 1, items.end());
  return items;
}

/// The dimension, other than the last, whose subscript is `index`, if no other subscript uses it.
std::optional<size_t> outer_dimension_of(const Load& read, const Var& index) {
  const auto has_it = [&](const Expr& subscript) { return uses(subscript, index); };
  const auto found = std::ranges::find_if(read.indices, has_it);
  if (std::ranges::count_if(read.indices, has_it) != 1 || found->as<Variable>() == nullptr ||
      found + 1 == read.indices.end())
    return std::nullopt;
  return found - read.indices.begin();
}

class ChannelMover {
 public:
  explicit ChannelMover(const Program& program)
      : origins_(std::make_shared<Origins>(*program.origins)) {}

  std::optional<Op> changed(Program& made, const Op& op) {
    made.origins = origins_;
    if (op.as<Update>() != nullptr) return scatter(made, op);
    bool has_changed = false;
    Op result = with_formulas(op, [&](const Expr& formula) {
      return rewrite<Reduce>(formula, [&](const Ref<Reduce>& node) -> Expr {
        if (node->ranges.size() != 1 || loads_from(node->term, op.tensor)) return node;
        const auto has_channels = [&](const Load* read) {
          return is_channel(made, *read, node->ranges[0]);
        };
        if (!any_of(reads_of(node->term), has_channels)) return node;
        has_changed = true;
        Reduce own = *node;
        own.term = with_turned_reads(made, own.term, own.ranges[0].var);
        return reduce(std::move(own));
      });
    });
    return has_changed ? std::optional(std::move(result)) : std::nullopt;
  }

 private:
  static bool is_channel(const Program& program, const Load& access, const IndexRange& range) {
    return outer_dimension_of(access, range.var) && !is_pure(access.indices.back()) &&
           is_fixed(program, range) && typical_extent(program, range.end) >= kLeastChannels;
  }

  std::optional<Op> scatter(Program& made, const Op& op) {
    Update update = *op.as<Update>();
    const Load* target = update.target.as<Load>();
    if (target == nullptr || update.old.defined() || loads_from(update.value, op.tensor) ||
        !are_fixed(made, update.over))
      return std::nullopt;
    const auto channel = std::ranges::find_if(
        update.over, [&](const IndexRange& range) { return is_channel(made, *target, range); });
    if (channel == update.over.end()) return std::nullopt;
    const Var index = channel->var;
    const size_t dimension = outer_dimension_of(*target, index).value_or(0);
    const Buffer turned(unused_name(made, op.tensor->name + ".turned"), op.tensor->dtype,
                        with_last(op.tensor->shape, dimension));
    update.over = with_last(update.over, channel - update.over.begin());
    update.value = with_turned_reads(made, update.value, index);
    update.target = turned_access(update.target, turned, dimension);
    made.add({turned, op.label, std::move(update)});
    const IndexRanges axes = new_axes(op.tensor->shape);
    return Op{op.tensor, op.label,
              Define{axes, load(turned, with_last(indices_of(axes), dimension))}};
  }

  Expr with_turned_reads(Program& made, const Expr& formula, const Var& index) {
    return rewrite<Load>(formula, [&](const Ref<Load>& read) -> Expr {
      const std::optional<size_t> dimension = outer_dimension_of(*read, index);
      if (!dimension || read->buffer->dtype != arithmetic_type(read->buffer->dtype)) return read;
      Buffer& copy = copies_[{read->buffer, *dimension}];
      if (!copy.defined()) {
        const IndexRanges axes = new_axes(read->buffer->shape);
        copy = add_definition(made, read->buffer->name + ".turned", with_last(axes, *dimension),
                              load(read->buffer, indices_of(axes)));
      }
      return turned_access(read, copy, *dimension);
    });
  }

  /// Its checks are reported as those of `access`.
  Expr turned_access(const Expr& access, const Buffer& turned, size_t dimension) {
    const Load& old = *access.as<Load>();
    Expr own = load(turned, with_last(old.indices, dimension));
    for (size_t was = 0; was < old.indices.size(); ++was) {
      const size_t now =
          was == dimension ? old.indices.size() - 1 : was - (was > dimension ? 1 : 0);
      origins_->pass_on(access, was, own, now);
    }
    return own;
  }

  std::shared_ptr<Origins> origins_;
  std::map<std::pair<Buffer, size_t>, Buffer> copies_;
};

}  // namespace

std::optional<Program> put_channels_last(const Program& program, int64_t) {
  const auto has_lookup = [](const Op& op) { return any_of(formulas_of(op), looks_up); };
  if (!any_of(program.ops(), has_lookup)) return std::nullopt;
  ChannelMover mover(program);
  return change_ops(program, [&](Program& made, const Op& op) { return mover.changed(made, op); });
}

}  // namespace tw::program
