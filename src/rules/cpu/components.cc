#include "rules/cpu/components.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "rules/rewrite_tensorize.h"
#include "rules/stage.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw {
namespace {

/// The instructions for one vector of an operand whose lanes are `stride` apart.
double access_cost(int64_t stride, int64_t lanes) {
  if (stride == 0) return 0.5;
  if (stride == 1) return 1;
  return std::abs(stride) <= kShuffledStride ? real(std::abs(stride)) + 1 : 2 * real(lanes);
}

// Lowering moves this many adjacent elements of each lane at once, and transposes them.
constexpr double kRun = 4;

/// How many elements of an operand's last dimension one point takes, with all its components and
/// terms.
double adjacent_elements(const Profile& p, const Operand& operand) {
  const auto is_beside = [&](const Operand& other) { return other.buffer == operand.buffer; };
  PerAxis point = p.extents;
  std::fill_n(point.begin(), p.components.front(), 1);
  double count = 1;
  for (const Operand::Dimension& dimension : std::views::reverse(operand.dimensions)) {
    count *= dimension.width(point);
    if (dimension.width(point) < real(dimension.extent)) break;
  }
  return count * real(std::max<int64_t>(std::ranges::count_if(p.reads, is_beside), 1));
}

/// Whether the components and the axis before them lie in an operand's memory as one axis.
bool lies_joined(const Profile& p, const Operand& operand) {
  int64_t stride = 1;
  for (size_t axis = p.rank; axis-- >= p.components.front(); stride *= p.extents[axis]) {
    if (p.extents[axis] > 1 && operand.strides[axis] != stride) return false;
  }
  return true;
}

class LanePrices {
 public:
  explicit LanePrices(const Profile& p)
      : p_(p), along_(p.components.front() - 1), count_(p.points(p.components)) {}

  double across() const {
    const size_t last = p_.long_axes(axes_between(0, p_.rank)).back();
    const int64_t length = p_.extents[last];
    const int64_t lanes = std::min<int64_t>(length, p_.lanes);
    // A part of a vector is moved in pieces.
    const double pieces = std::has_single_bit(static_cast<uint64_t>(lanes)) ? 1 : 2.5;
    double cost = p_.operations + pieces * access_cost(p_.write.strides[last], lanes);
    for (const Operand& read : p_.reads) {
      const int64_t stride = read.strides[last];
      const bool in_squares =
          !p_.reduces() && read.strides[along_] == 1 && lanes >= kShuffledStride;
      // What all points read alike is brought together once.
      cost += stride == 1 || !read.uses(along_)
                  ? pieces
                  : std::min(access_cost(stride, lanes), in_squares ? 3 : 2 * real(lanes));
    }
    return cost * p_.points() / real(length) * real(ceil_div(length, lanes));
  }

  double apart() const {
    double cost = p_.operations + 1;
    for (const size_t axis : p_.components) {
      const double shared = p_.invariant[axis] / (p_.operations + 1);
      cost *= shared + (1 - shared) * real(p_.extents[axis]);
    }
    cost += fields_cost(p_.write, p_.components);
    for (const Operand& read : p_.reads) {
      const auto own = filtered(p_.components, [&](size_t axis) { return read.uses(axis); });
      cost += fields_cost(read, own);
    }
    return cost * steps();
  }

  double joined() const {
    double cost = p_.operations + 1;
    for (const Operand& read : p_.reads) {
      const auto is_near = [&](size_t axis) {
        return real(std::abs(read.strides[axis])) <= count_;
      };
      if (lies_joined(p_, read) || (!read.uses(along_) && all_of(p_.components, is_near))) {
        cost += 1;
      } else {
        cost += is_near(along_) && all_of(p_.components, is_near) ? 3 : 2 * p_.lanes;
      }
    }
    return cost * count_ * steps();
  }

 private:
  /// Of a vector of points for each of an operand's components.
  double fields_cost(const Operand& operand, const std::vector<size_t>& axes) const {
    const int64_t stride = operand.strides[along_];
    const double each = access_cost(stride, p_.lanes);
    const bool has_runs = stride != Operand::kIrregular && adjacent_elements(p_, operand) >= kRun;
    return p_.points(axes) * (has_runs ? std::min(each, 2 * p_.lanes / kRun) : each);
  }

  double steps() const {
    const int64_t length = p_.extents[along_];
    return p_.points() / count_ / real(length) * real(ceil_div(length, p_.lanes));
  }

  const Profile& p_;
  size_t along_;
  double count_;
};

}  // namespace

std::vector<Option> lane_forms(const Profile& p) {
  const LanePrices prices(p);
  std::vector<Option> forms = {{static_cast<int64_t>(LaneForm::apart), prices.apart()}};
  if (any_of(p.components, [&](size_t axis) { return contains(p.selectors, axis); })) return forms;
  forms.push_back({static_cast<int64_t>(LaneForm::across), prices.across()});
  if (p.selectors.empty() && lies_joined(p, p.write))
    forms.push_back({static_cast<int64_t>(LaneForm::joined), prices.joined()});
  return forms;
}

bool can_join(const Profile& p) {
  return !p.components.empty() && p.selectors.empty() && lies_joined(p, p.write) &&
         all_of(p.reads, [&](const Operand& read) {
           const auto moves = [&](size_t axis) { return read.uses(axis); };
           return lies_joined(p, read) ||
                  !any_of(axes_between(p.components.front() - 1, p.rank), moves);
         });
}

double cost_apart(const Profile& p) { return LanePrices(p).apart(); }

bool join_components(Script& s, Stage& stage) {
  Profile& p = stage.profile;
  const auto is_fixed = [&](size_t axis) { return s.is_fixed(stage.loops[axis]); };
  if (!can_join(p) || tensorize_mark(*s.get(stage.block)) || !all_of(p.components, is_fixed) ||
      !s.decide_whether(stage.label("join"), p.extents[p.rank - 1] % p.lanes != 0)) {
    return false;
  }
  const size_t along = p.components.front() - 1;
  const auto count = static_cast<int64_t>(p.points(p.components));
  // The stage keeps a loop for each axis, and those of the components run once.
  const Loops loops = s.split(s.fuse(stage.loops_of(axes_between(along, p.rank))),
                              std::vector<Decided>(p.components.size(), 1));
  std::ranges::copy(loops, stage.loops.begin() + static_cast<ptrdiff_t>(along));
  const auto join = [&](Operand& operand) {
    if (!operand.uses(along)) return;
    operand.strides[along] = 1;
    for (Operand::Dimension& dimension : operand.dimensions) {
      const bool is_component =
          any_of(p.components, [&](size_t axis) { return dimension.steps[axis] != 0; });
      if (is_component || dimension.steps[along] != 0) dimension.bare_axis = -1;
      dimension.steps[along] = is_component ? 1 : dimension.steps[along] / real(count);
    }
  };
  join(p.write);
  std::ranges::for_each(p.reads, join);
  p.extents[along] *= count;
  p.shortest[along] *= count;
  for (const size_t axis : std::exchange(p.components, {})) p.extents[axis] = p.shortest[axis] = 1;
  return true;
}

}  // namespace tw
