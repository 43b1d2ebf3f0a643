// A scan along two axes, by diagonals.
#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "arith/linear.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "ir/rewrite.h"
#include "program/rewrites/drafts.h"
#include "program/rewrites/normal_forms.h"
#include "program/rewrites/scope.h"
#include "support/lists.h"

namespace tw::program {
namespace {

// With more rows than this, lanes do better to take one each.
constexpr double kMostWavefrontRows = 24;
// A shorter diagonal is mostly ends.
constexpr double kShortestDiagonal = 48;
// The rows and columns that a formula is likely to treat apart.
constexpr int64_t kEdgeWidth = 2;

/// One scan, whose last two axes are `u`, the shorter, and `v`, in either order.
class Skewer {
 public:
  Skewer(const Program& program, std::span<const Op> scan)
      : program_(program), scan_(scan), shape_(scan[0].tensor->shape) {
    for (const Op& op : scan) skewed_[op.tensor] = {};
  }

  std::optional<Program> skewed() {
    if (!has_suitable_shape()) return std::nullopt;
    for (auto& [tensor, skewed] : skewed_) {
      Dims shape(shape_.begin(), shape_.end() - 2);
      append(shape, Dims{diagonals(), width()});
      skewed = Buffer(tensor->name + ".wave", tensor->dtype, shape);
    }
    Program made = program_.without_ops();
    made.outputs = program_.outputs;
    for (Op op : program_.ops()) {
      const auto is_scanned = [&](const Buffer& tensor) { return skewed_.contains(tensor); };
      if (is_scanned(op.tensor) || any_of(operands_of(op), is_scanned)) {
        auto* define = op.as<Define>();
        if (define == nullptr || !reads_in_range(op)) return std::nullopt;
        if (!(is_scanned(op.tensor) ? skew_steps(op) : skew_reader(*define))) return std::nullopt;
        define->value = rewrite_reads(std::move(define->value), [&](const Load& read) {
          return is_scanned(read.buffer) ? std::optional(skewed_read(read)) : std::nullopt;
        });
      }
      made.add(std::move(op));
    }
    return moves_u_ && moves_v_ ? std::optional(made) : std::nullopt;
  }

 private:
  bool has_suitable_shape() {
    const auto is_unlike = [&](const Op& op) {
      return !equal(op.tensor->shape, shape_) ||
             contains(mapped(program_.outputs, [](const Output& o) { return o.tensor; }),
                      op.tensor);
    };
    if (shape_.size() < 2 || any_of(scan_, is_unlike)) return false;
    u_ = shape_.size() - 2;
    v_ = shape_.size() - 1;
    if (typical(v_) < typical(u_)) std::swap(u_, v_);
    const double rows =
        typical_points(program_, scan_[0].as<Define>()->axes) / (typical(u_) * typical(v_));
    return rows <= kMostWavefrontRows && typical(u_) >= std::max(kShortestDiagonal, 16 * rows);
  }

  double typical(size_t axis) const {
    return static_cast<double>(typical_extent(program_, shape_[axis]));
  }
  Expr diagonals() const { return max(shape_[u_] + shape_[v_] - 1, 0); }

  // Where a call may make `u` the longer axis, a diagonal is stored from its first element.
  bool is_shifted() const { return !Scope(program_, {}).proves(le(shape_[u_], shape_[v_])); }
  Expr width() const { return is_shifted() ? min(shape_[u_], shape_[v_]) : shape_[u_]; }
  /// The value of `u` that the diagonal `s` stores first.
  Expr start_of(const Expr& s) const { return is_shifted() ? max(s - shape_[v_] + 1, 0) : 0; }

  Expr skewed_read(const Load& read) const {
    Dims at(read.indices.begin(), read.indices.end() - 2);
    const Expr s = simplify(read.indices[u_] + read.indices[v_]);
    append(at, Dims{s, read.indices[u_] - start_of(s)});
    return element(skewed_.at(read.buffer), at);
  }

  /// A subscript that is out of range might name another diagonal's element, and fail no check.
  bool reads_in_range(const Op& op) const {
    Facts facts = program_.facts();
    for (const IndexRange& range : all_ranges_of(op)) {
      if (is_fixed(program_, range)) facts.bind(range.var, range.end);
    }
    bool is_inside = true;
    each_read(op.as<Define>()->value, [&](const Load& read, const std::vector<Expr>& path) {
      if (!skewed_.contains(read.buffer)) return;
      const Facts::Scope scope(facts);
      for (const Expr& condition : path) facts.assume(condition);
      for (const size_t axis : {u_, v_}) {
        is_inside = is_inside && read.indices[axis].dtype() == DType::index &&
                    facts.proves_in_range(read.indices[axis], shape_[axis]);
      }
    });
    return is_inside;
  }

  /// Whether `e` reads a tensor other than the scan's along both indices.
  bool reads_table(const Expr& e, const Var& u, const Var& v) const {
    return any_node<Load>(e, [&](const Load& read) {
      return !skewed_.contains(read.buffer) && any_uses(read.indices, u) &&
             any_uses(read.indices, v);
    });
  }

  /// `e` with the formula of each table that is a map in the place of its reads.
  Expr without_tables(Expr e, const Var& u, const Var& v) const {
    return rewrite_reads(std::move(e), [&](const Load& read) -> std::optional<Expr> {
      const Op& op = program_[read.buffer];
      const Expr whole = load(read.buffer, read.indices);
      if (!is_map(op) || !reads_table(whole, u, v) || looks_up(whole)) return std::nullopt;
      return without_tables(as_stored(op.tensor->dtype, value_at(*op.as<Define>(), read.indices)),
                            u, v);
    });
  }

  /// Whether the read is of its own element, or of a diagonal on the same side as all others are.
  bool leaves_diagonal(const Load& read, const IndexRanges& axes) {
    for (size_t axis = 0; axis + 2 < axes.size(); ++axis) {
      if (!read.indices[axis].same_as(axes[axis].var)) return false;
    }
    const Linear along_u(read.indices[u_] - axes[u_].var);
    const Linear along_v(read.indices[v_] - axes[v_].var);
    if (!along_u.is_constant() || !along_v.is_constant()) return false;
    if (along_u.constant == 0 && along_v.constant == 0) return true;
    // A scan that one axis alone can carry has rows already.
    moves_u_ = moves_u_ || along_v.constant == 0;
    moves_v_ = moves_v_ || along_u.constant == 0;
    const int64_t distance = along_u.constant + along_v.constant;
    if (direction_ == 0) direction_ = distance;
    return distance != 0 && (distance < 0) == (direction_ < 0);
  }

  /// `value` over the diagonals `s`, which take the place of the range of `v`, and the places `u`
  /// in each.
  Expr by_diagonals(const Expr& value, const Var& s, const Var& u, const Var& v,
                    const Expr& otherwise) const {
    const Expr along = u + start_of(s);
    const Expr across = s - along;
    const Expr ends = is_shifted() ? lt(along, shape_[u_]) : lt(across, shape_[v_]);
    return select(logical(le(0, across), true, ends), substitute(value, {{u, along}, {v, across}}),
                  otherwise);
  }

  bool skew_steps(Op& op) {
    Define& define = *op.as<Define>();
    const Var u = define.axes[u_].var;
    const Var v = define.axes[v_].var;
    const Expr value = without_tables(define.value, u, v);
    const auto suits = [&](const Load* read) {
      return !skewed_.contains(read->buffer) || leaves_diagonal(*read, define.axes);
    };
    if (has_node<Reduce>(value) || looks_up(value) || reads_table(value, u, v) ||
        !all_of(reads_of(value), suits))
      return false;
    const Var s = new_var("diagonal");
    // Away from the table's edges, the conditions that concern them are decided.
    std::vector<Expr> inside;
    for (const size_t axis : {u_, v_}) {
      const Var& index = define.axes[axis].var;
      append(inside, Dims{le(kEdgeWidth, index), lt(index + kEdgeWidth, shape_[axis])});
    }
    define.value =
        by_diagonals(select(conjunction(inside), value, value), s, u, v, number(value.type(), 0));
    define.axes.resize(shape_.size() - 2);
    append(define.axes, IndexRanges{{s, {}, diagonals()}, {u, {}, width()}});
    op.tensor = skewed_.at(op.tensor);
    return true;
  }

  /// A reduction of a whole table goes by diagonals too. Any other reader must take a line at most.
  bool skew_reader(Define& define) const {
    std::vector<Var> lines;
    define.value = rewrite<Reduce>(std::move(define.value), [&](Ref<Reduce> node) -> Expr {
      const auto reads = filtered(reads_of(node->term),
                                  [&](const Load* read) { return skewed_.contains(read->buffer); });
      if (reads.empty() || gives_position(*node)) return node;
      const std::optional<size_t> u = whole_range(*node, *reads[0], u_);
      const std::optional<size_t> v = whole_range(*node, *reads[0], v_);
      if (!u || !v || u == v) return node;
      Reduce own = *node;
      const Var s = new_var("diagonal");
      const IndexRange along = own.ranges[*u];
      const Var across = own.ranges[*v].var;
      if (reads_table(own.term, along.var, across)) return node;
      own.term =
          by_diagonals(own.term, s, along.var, across, identity_of(own.reducer, own.term.dtype()));
      std::erase_if(own.ranges,
                    [&](const IndexRange& r) { return r.var == along.var || r.var == across; });
      append(own.ranges, IndexRanges{{s, {}, diagonals()}, {along.var, {}, width()}});
      lines.push_back(s);
      return reduce(std::move(own));
    });
    return all_of(reads_of(define.value), [&](const Load* read) {
      if (!skewed_.contains(read->buffer)) return true;
      const Facts facts = program_.facts();
      return uses_any(read->indices[v_], lines) || facts.depends_only_on_sizes(read->indices[u_]) ||
             facts.depends_only_on_sizes(read->indices[v_]);
    });
  }

  /// The range whose index is that subscript, if it takes all its values and no bound is ragged.
  std::optional<size_t> whole_range(const Reduce& node, const Load& read, size_t axis) const {
    const std::optional<size_t> own = axis_of(node.ranges, read.indices[axis]);
    return own && are_fixed(program_, node.ranges) && equal(node.ranges[*own].end, shape_[axis])
               ? own
               : std::nullopt;
  }

  const Program& program_;
  std::span<const Op> scan_;
  Dims shape_;
  std::map<Buffer, Buffer> skewed_;
  size_t u_ = 0;
  size_t v_ = 0;
  bool moves_u_ = false;  // Whether some read moves along that axis alone.
  bool moves_v_ = false;
  int64_t direction_ = 0;
};

}  // namespace

std::optional<Program> take_wavefronts(const Program& program, int64_t size) {
  for (const std::span<const Op> ops : components_of(program)) {
    const auto made = is_scan(ops[0]) ? Skewer(program, ops).skewed() : std::nullopt;
    if (made) return take_wavefronts(*made, size).value_or(*made);
  }
  return std::nullopt;
}

}  // namespace tw::program
