// The stages of one definition: of elements, of a scan, or of a scatter.
//
// A scatter becomes a reduction like any other, in which each element of the target takes the terms
// whose subscripts name it:
//
//   count[x[i]] += 1 for i < N    =>    for i: for b: count[b] += 1 if b == x[i] else 0
//
// So every primitive and rule of legality applies to it, and lowering solves the loop over `b`.
#include <span>
#include <utility>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/print.h"
#include "program/stages/translate.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// A scatter's points, with one spatial axis for each dimension of its target.
struct Placement {
  std::vector<Axis> elements;
  std::vector<Axis> terms;
  std::vector<Var> order;
  std::vector<Expr> conditions;
  Substitution values;  ///< For the indices that have become the axes of elements.
};

/// Where a subscript is an index of its own, shifted by a size, that index is the element's axis.
Placement place(const std::vector<Span>& spans, const std::vector<Expr>& subscripts,
                const std::vector<Expr>& shape, Facts& sizes) {
  Placement result{.terms = mapped(spans, [](const Span& span) { return span.axis; })};
  result.order = mapped(result.terms, [](const Axis& axis) { return axis.var; });
  std::vector<Expr> inside;
  std::vector<Expr> addresses;
  const Facts::Scope scope(sizes);
  for (const Expr& subscript : subscripts) {
    const size_t d = result.elements.size();
    const auto shift = [&](const Axis& axis) { return simplify(subscript - axis.var); };
    const auto own = std::ranges::find_if(result.terms, [&](const Axis& axis) {
      return !has_node<CheckedIndex>(subscript) && sizes.depends_only_on_sizes(shift(axis));
    });
    const Var at = new_var(own != result.terms.end() ? own->var->name : fmt::format("at{}", d));
    result.elements.push_back({at, shape[d]});
    sizes.bind(at, shape[d]);
    if (own == result.terms.end()) {
      addresses.push_back(eq(at, subscript));
      result.order.push_back(at);
      continue;
    }
    const Expr index = at - shift(*own);
    append(inside, std::array{le(0, index), lt(index, own->extent)});
    result.values.emplace_back(own->var, index);
    *std::ranges::find(result.order, own->var) = at;
    result.terms.erase(own);
  }
  std::erase_if(inside, [&](const Expr& condition) { return sizes.proves(condition); });
  if (!inside.empty()) result.conditions.push_back(conjunction(inside));
  append(result.conditions, conditions_of(spans));
  if (!addresses.empty()) result.conditions.push_back(conjunction(addresses));
  return result;
}

/// The stages that put the terms of a scatter into its target.
class ScatterStages {
 public:
  /// `old` is empty for an output or an intermediate.
  ScatterStages(Stages& stages, Placement placement, Buffer target, const Buffer& old,
                Reducer combiner)
      : stages_(stages), p_(std::move(placement)), target_(std::move(target)), combiner_(combiner) {
    const DType type = arithmetic_type(target_->dtype);
    start_ = old.defined() ? element_of(old)
                           : converted(target_->dtype, combiner == Reducer::none
                                                           ? number(type, 0)
                                                           : identity_of(combiner, type));
  }

  /// In `term`, `overwritten` stands for the element that it goes to.
  void add(const Expr& term, const Var& overwritten, Offset at) {
    const bool is_narrow = is_narrow_float(target_->dtype);
    const bool stands_alone = combiner_ != Reducer::none && !uses(term, overwritten);
    if (p_.terms.empty()) {
      add_stage(BlockRole::compute, target_, replaced(start_, term, overwritten), Reducer::none);
    } else if (stands_alone && !is_narrow) {
      reduce(target_, start_, term);
    } else if (stands_alone && (combiner_ == Reducer::sum || combiner_ == Reducer::prod)) {
      // Rounding after each term would soon lose them altogether.
      const Buffer total = stages_.new_temp(target_->name + ".total", DType::f32, p_.elements, at);
      reduce(total, converted(DType::f32, start_), term);
      stages_.define(target_, p_.elements, cast(target_->dtype, element_of(total)));
    } else {
      initialise(target_, start_);
      add_stage(BlockRole::update, target_, replaced(element_of(target_), term, overwritten),
                Reducer::none);
    }
  }

 private:
  Expr element_of(const Buffer& buffer) const { return load(buffer, indices_of(p_.elements)); }

  /// What an element that holds `before` holds after one point of the scatter.
  Expr replaced(const Expr& before, Expr term, const Var& overwritten) const {
    if (combiner_ != Reducer::none) {
      term = converted(target_->dtype,
                       binary(operator_of(combiner_), converted(term.dtype(), before), term));
    }
    return where(p_.conditions, substitute(term, {{overwritten, before}}), before);
  }

  void initialise(const Buffer& buffer, const Expr& start) {
    stages_.add({buffer->name + ".init", BlockRole::init, buffer, p_.elements, start});
  }

  void reduce(const Buffer& buffer, const Expr& start, const Expr& term) {
    initialise(buffer, start);
    add_stage(BlockRole::update, buffer,
              where(p_.conditions, term, identity_of(combiner_, buffer->dtype)), combiner_);
  }

  void add_stage(BlockRole role, const Buffer& buffer, const Expr& value, Reducer reducer) {
    std::vector<Axis> axes = p_.elements;
    append(axes, p_.terms);
    stages_.add({buffer->name, role, buffer, std::move(axes), substitute(value, p_.values), reducer,
                 p_.order, 0, /*takes_points=*/true});
  }

  Stages& stages_;
  Placement p_;
  Buffer target_;
  Reducer combiner_;
  Expr start_;
};

}  // namespace

void Translator::begin_definition(const Op& op) {
  defining_ = op.tensor;
  first_hoisted_ = 0;
  hoisted_.clear();
  stages_.set_definition(++definitions_);
}

void Translator::define(const Op& op, const Buffer& old) {
  const Domain::Scope scope(domain_);
  begin_definition(op);
  if (const auto* update = op.as<Update>()) {
    define_scatter(*update);
  } else {
    TW_CHECK(op.as<Define>() != nullptr);
    define_elements(*op.as<Define>(), old);
  }
}

std::vector<Axis> Translator::defined_axes(const Define& define) {
  const auto output = bindings_.tensors.find(defining_);
  const bool is_output = output != bindings_.tensors.end();
  std::vector<Axis> axes;
  for (const IndexRange& range : define.axes) {
    Expr extent = is_output ? output->second->shape[axes.size()] : Expr();
    if (!is_output || !range.end.same_as(defining_->shape[axes.size()])) {
      const Origin origin = origins_.find(range.var, Origins::kEnd);
      const Expr stated = clamped(parameter_extent(range.end, origin));
      if (is_output && !domain_.size_facts().proves(eq(stated, extent))) {
        text_.fail(origin.at, "this extent is {}, but the signature of '{}' says {}",
                   to_string(stated), defining_->name, to_string(extent));
      }
      if (!is_output) extent = stated;
    }
    axes.push_back({new_var(range.var->name), std::move(extent)});
    indices_[range.var->id] = axes.back().var;
  }
  return axes;
}

Buffer Translator::defined_buffer(const std::vector<Axis>& axes) {
  Buffer& own = bindings_.tensors[defining_];
  if (!own.defined())
    own = stages_.new_temp(defining_->name, defining_->dtype, axes, origins_.find(defining_).at);
  return own;
}

Expr Translator::stored_value(const Expr& e) { return converted(defining_->dtype, value(e).expr); }

void Translator::define_elements(const Define& define, const Buffer& old) {
  const std::vector<Axis> axes = defined_axes(define);
  for (const Axis& axis : axes) domain_.enter(axis);
  const auto* wide = define.value.dtype() == DType::i64 ? define.value.as<Fit>() : nullptr;
  const Expr& whole = wide != nullptr ? wide->value : define.value;
  const auto* node = whole.as<Reduce>();
  bool reduces_in_place = node != nullptr && !is_sort(node->reducer) && !loads_from(whole, old) &&
                          !is_narrow_float(defining_->dtype);
  if (reduces_in_place && node->finds_position) {
    // A position may still need a shift, or a check that there is one.
    const IndexRange& range = node->ranges[0];
    reduces_in_place = !range.start.defined() && !is_ragged(range) &&
                       domain_.size_facts().proves(lt(0, fixed_span(range).axis.extent));
  }
  if (reduces_in_place) {
    first_hoisted_ = 1;
    Interval range;
    const Reduction built = reduction(whole, range);
    stages_.define(defined_buffer(axes), axes, built);
  } else {
    Expr result = stored_value(define.value);
    stages_.define(defined_buffer(axes), axes, std::move(result));
  }
}

void Translator::define_scan(std::span<const Op> ops) {
  const std::vector<ScanMember> members = mapped(ops, [&](const Op& op) {
    defining_ = op.tensor;
    const std::vector<Axis> axes = defined_axes(*op.as<Define>());
    return ScanMember{defined_buffer(axes), axes};
  });
  domain_.set_unfinished(mapped(members, [](const ScanMember& member) { return member.buffer; }));
  stages_.begin_scan(domain_.unfinished());
  const int first = definitions_ + 1;
  for (size_t i = 0; i < ops.size(); ++i) {
    const Domain::Scope scope(domain_);
    begin_definition(ops[i]);
    const auto& [buffer, axes] = members[i];
    for (size_t d = 0; d < axes.size(); ++d) {
      indices_[ops[i].as<Define>()->axes[d].var->id] = axes[d].var;
      domain_.enter(axes[d]);
    }
    stages_.define(buffer, axes, stored_value(ops[i].as<Define>()->value));
  }
  domain_.set_unfinished({});

  // At some sizes the conditions rule out every read, and then there are no steps.
  stages_.end_scan(mapped(order_steps(members, std::exchange(scan_reads_, {}), text_),
                          [&](const OrderedMember& own) {
                            return ScanLoops{first + static_cast<int>(own.member), own.loops};
                          }));
}

void Translator::define_scatter(const Update& update) {
  if (!bindings_.tensors.contains(defining_)) {
    int dimension = 0;
    defined_buffer(mapped(defining_->shape, [&](const Expr& extent) {
      return Axis{{}, clamped(parameter_extent(extent, origins_.find(defining_, dimension++)))};
    }));
  }
  const Buffer target = bindings_.tensors.at(defining_);
  const Expr& written =
      is_narrow_float(target->dtype) ? update.target.as<Cast>()->value : update.target;
  const auto spans = mapped(update.over, [&](const IndexRange& range) {
    return enter_range(range, {written, update.value});
  });
  const std::vector<Expr> address = subscripts(written, target);

  overwritten_ = new_var(target->name, target->dtype);
  const Expr term =
      update.combine == Reducer::none ? stored_value(update.value) : value(update.value).expr;
  ScatterStages(stages_, place(spans, address, target->shape, domain_.size_facts()), target,
                update.old.defined() ? bindings_.tensors.at(update.old) : Buffer(), update.combine)
      .add(term, std::exchange(overwritten_, {}), origins_.find(defining_).at);
}

}  // namespace tw::program
