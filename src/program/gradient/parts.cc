#include "program/gradient/parts.h"

#include <utility>
#include <vector>

#include "analysis/find.h"
#include "ir/build.h"
#include "program/dataflow.h"
#include "program/rewrites/drafts.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// A derivative repeats the operands of its formula, and so grows with the square of its size.
constexpr int kMostUnnamedOperations = 16;
/// An axis this short, as of a pixel's neighbours, makes no table too large.
constexpr int64_t kShortAxis = 4;

int operations_in(const Expr& e) {
  int count = e.as<Unary>() != nullptr || e.as<Binary>() != nullptr ? 1 : 0;
  if (e.as<Load>() == nullptr && !is_pure(e))
    each_child(e, [&](const Expr& child) { count += operations_in(child); });
  return count;
}

bool is_short(const IndexRange& range) {
  return as_int(range.end).value_or(kMaxExtent) <= kShortAxis;
}

class PartCutter {
 public:
  PartCutter(PartNamer& namer, const Op& op, std::set<Buffer>& active)
      : namer_(namer), name_(op.tensor->name + "_part"), scans_(is_scan(op)), active_(active) {}

  Expr cut(const Expr& e, const Path& path, bool is_whole = false) {
    Expr result = with_cut_operands(e, path);
    const bool is_large = is_float(e.dtype()) && !is_narrow_float(e.dtype()) &&
                          operations_in(result) > kMostUnnamedOperations;
    const bool is_named = e.as<Reduce>() != nullptr ? e.dtype() != DType::index : is_large;
    return is_named && !is_whole ? named(result, path) : result;
  }

 private:
  Expr named(const Expr& part, const Path& path) {
    // The tests around a scan's reads of itself are what orders its steps.
    const bool keeps_tests = scans_ && any_of(reads_of(part), [&](const Load* read) {
                               return namer_.is_computed(read->buffer);
                             });
    Expr read = namer_.named(name_, path, part, keeps_tests);
    if (const auto* own = read.as<Load>(); own != nullptr && is_active(part, active_))
      active_.insert(own->buffer);
    return read;
  }

  Expr with_cut_operands(const Expr& e, const Path& path) {
    if (const auto* choice = e.as<Select>()) {
      const Expr test = cut(choice->condition, path);
      const Expr if_true = cut(choice->if_true, with_test(path, test));
      return select(test, if_true, cut(choice->if_false, with_test(path, test, false)));
    }
    if (const auto* node = e.as<Reduce>()) {
      // Only one term of an extreme has a gradient, so a table of a part would be mostly unread.
      Reduce own = *node;
      if (!is_extreme(e)) own.term = cut(own.term, with_ranges(path, own.ranges, {own.term}));
      return reduce(std::move(own));
    }
    Expr result = map_children(e, [&](const Expr& child) { return cut(child, path); });
    if (result.as<Binary>() == nullptr || !is_active(result, active_)) return result;
    const IndexRanges long_ranges = filtered(ranges_on(path), [&](const IndexRange& range) {
      return !is_short(range) && uses(result, range.var);
    });
    for (const IndexRange& range : long_ranges) {
      const auto stays = [&](const Expr& part) { return !uses(part, range.var); };
      const auto shared = [&](const Expr& part) {
        return stays(part) && is_worth_sharing(part, long_ranges) ? named(part, path) : part;
      };
      const std::vector<Expr> factors = factors_of_product(result);
      if (const auto steady = filtered(factors, stays); steady.size() > 1) {
        const Expr together = shared(product_of_factors(steady));
        if (together.as<Load>() != nullptr)
          result = product_of_factors(filtered(factors, std::not_fn(stays))) * together;
      }
      result = map_children(result, shared);
    }
    return result;
  }

  /// Whether passing a gradient through it takes work, and its table is like one that it reads.
  bool is_worth_sharing(const Expr& part, const IndexRanges& long_ranges) const {
    const std::vector<const Load*> reads = reads_of(part);
    const auto has_all_axes = [&](const Load* read) {
      return all_of(long_ranges, [&](const IndexRange& range) {
        return !uses(part, range.var) || contains_equal(read->indices, range.var);
      });
    };
    const auto is_wanted = [&](const Load* read) { return active_.contains(read->buffer); };
    const auto is_function = [](const Unary& node) { return is_math_function(node.op); };
    return is_active(part, active_) && any_of(reads, has_all_axes) &&
           (filtered(reads, is_wanted).size() > 1 || any_node<Unary>(part, is_function));
  }

  PartNamer& namer_;
  std::string name_;
  bool scans_;
  std::set<Buffer>& active_;
};

}  // namespace

bool is_active(const Expr& e, const std::set<Buffer>& active) {
  return is_float(e.dtype()) &&
         any_node<Load>(e, [&](const Load& read) { return active.contains(read.buffer); });
}

bool is_extreme(const Expr& e) {
  const auto* node = e.as<Reduce>();
  return node != nullptr && node->reducer != Reducer::sum && node->reducer != Reducer::prod;
}

Op with_named_parts(PartNamer& namer, Op op, std::set<Buffer>& active) {
  const Path path = with_ranges({}, ranges_of(op), formulas_of(op));
  PartCutter cutter(namer, op, active);
  if (auto* update = op.as<Update>()) {
    update->target = cutter.cut(update->target, path);
    update->value = cutter.cut(update->value, path);
  } else {
    const bool is_whole = !is_scan(op);
    op.as<Define>()->value = cutter.cut(op.as<Define>()->value, path, is_whole);
  }
  return op;
}

}  // namespace tw::program
