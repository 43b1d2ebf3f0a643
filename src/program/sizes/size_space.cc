#include "program/sizes/size_space.h"

#include <algorithm>

#include "arith/simplify.h"
#include "ir/build.h"
#include "ir/equal.h"
#include "support/integers.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// What stands for a missing range. It leaves out 0, at which shapes behave least like themselves,
/// and every float holds it exactly.
constexpr Interval kAnySize = {1, 1 << 22};

Expr origin_of(const SizeSpace::Free& free) {
  return free.stride == 1 ? free.subject : floor_div(free.subject, free.stride);
}

}  // namespace

void SizeSpace::declare(const std::string& name, std::optional<Interval> range) {
  const Var var = new_var(name);
  places_[name] = named_.size();
  named_.push_back(range ? Size{var, range->lo, range->hi} : Size{var});
  values_.emplace_back(var);
  const Interval ends = range.value_or(kAnySize);
  free_.push_back({{var, ends.lo, ends.hi}, range.has_value(), var});
}

void SizeSpace::begin(Program& program) {
  program_ = &program;
  std::erase_if(free_, [](const Free& free) { return free.block >= 0; });
  found_.clear();
  Substitution renamed;
  for (Free& free : free_) {
    const Var var = new_size(free.size.lo, free.size.hi);
    renamed.emplace_back(std::exchange(free.size.var, var), var);
  }
  values_ = substitute(std::move(values_), renamed);
  assumptions_ = substitute(std::move(assumptions_), renamed);
  replaced_.clear();
  checked_.clear();
  checks_.clear();
  blocks_.clear();
  enter_block();
  refresh();
  is_steady_ = true;
}

void SizeSpace::unsettle() {
  is_steady_ = false;
  refresh();
}

void SizeSpace::refresh() {
  ++revision_;
  facts_ = Facts(Func{.sizes = mapped(free_, [](const Free& free) { return free.size; })});
  for (const Expr& assumption : assumptions_) facts_.assume(assumption);
}

std::set<std::string> SizeSpace::undetermined() const {
  std::set<std::string> names;
  for (const Free& free : free_) {
    if (!free.has_range) names.insert(free.subject.as<Variable>()->name);
  }
  return names;
}

Sizing SizeSpace::sizing() const {
  Sizing sizing = {named_,
                   values_,
                   found_,
                   mapped(free_, [](const Free& free) { return free.size; }),
                   mapped(free_, origin_of),
                   requirements_};
  append(sizing.requirements, checks_);
  for (size_t i = 0; i < named_.size(); ++i) {
    Size& size = sizing.named[i];
    if (size.lo > 0 || size.hi < kMaxExtent) continue;
    const Interval range = facts_.bounds(values_[i]);
    size.lo = std::clamp(range.lo, size.lo, size.hi);
    size.hi = std::clamp(range.hi, size.lo, size.hi);
  }
  return sizing;
}

const SizeSpace::Free& SizeSpace::free(const Var& var) const {
  const auto found =
      std::ranges::find_if(free_, [&](const Free& free) { return free.size.var == var; });
  TW_CHECK(found != free_.end());
  return *found;
}

std::vector<Size> SizeSpace::sizes_in(const Expr& e) const {
  return mapped(variables_of(e), [&](const Var& var) { return free(var).size; });
}

Expr SizeSpace::resolved(Expr e) const {
  return replaced_.empty() ? e : substitute(std::move(e), replaced_);
}

Expr SizeSpace::in_named(const Expr& e) const {
  return substitute(e, mapped(variables_of(e), [&](const Var& var) {
                      return std::pair(var, origin_of(free(var)));
                    }));
}

std::string SizeSpace::describe(const Expr& e) const {
  const Expr now = resolved(e);
  for (const Var& var : variables_of(now)) {
    const Free& own = free(var);
    if (Linear(now) == Linear(var * own.stride + own.offset)) return spelled(own.subject);
  }
  return spelled(in_named(now));
}

std::vector<std::string> SizeSpace::describe_sizes(const Expr& e) const {
  std::vector<std::string> sizes;
  for (const Var& var : variables_of(in_named(resolved(e)))) {
    const auto size = std::ranges::find(named_, var, &Size::var);
    if (size != named_.end())
      sizes.push_back(fmt::format("'{}' (now {}..{})", var->name, size->lo, size->hi));
  }
  return sizes;
}

Requirement SizeSpace::requirement(const Expr& comparison_of_named) const {
  return {fmt::format("{} needs {}", label_, spelled(comparison_of_named)),
          margin_of(comparison_of_named)};
}

Var SizeSpace::new_size(int64_t lo, int64_t hi) {
  std::vector<Size>& sizes = program_->sizes;
  return sizes.emplace_back(Size{new_var(fmt::format("S{}", sizes.size())), lo, hi}).var;
}

Var SizeSpace::add(Free free) {
  free.size.var = new_size(free.size.lo, free.size.hi);
  return free_.emplace_back(std::move(free)).size.var;
}

void SizeSpace::replace(const Var& var, const Expr& value) {
  const Substitution one = {{var, value}};
  std::erase_if(free_, [&](const Free& free) { return free.size.var == var; });
  for (Expr& each : values_) {
    if (uses(each, var)) each = simplify(substitute(std::move(each), one));
  }
  for (auto& entry : replaced_) entry.second = substitute(std::move(entry.second), one);
  assumptions_ = substitute(std::move(assumptions_), one);
  replaced_.push_back(one[0]);
  unsettle();
}

void SizeSpace::equate(Var var, const Expr& value) {
  const Free& own = free(var);
  requirements_.push_back(
      requirement(eq(own.subject, simplify(in_named(value) * own.stride + own.offset))));
  replace(var, value);
}

void SizeSpace::confine(Var var, int64_t first, int64_t last, int64_t step) {
  if (first == last) {
    equate(var, first);
    return;
  }
  const Free old = free(var);
  const int64_t remainder = floor_mod(first, step);
  const Free own = {{var, first / step, last / step},
                    true,
                    old.subject,
                    old.stride * step,
                    old.stride * remainder + old.offset};
  // The strongest goes first, so that a user who meets it does not run into another.
  const auto put_first = [&](const Expr& comparison) {
    requirements_.insert(requirements_.begin(), requirement(comparison));
  };
  if (first - step >= old.size.lo) put_first(le(old.stride * first + old.offset, old.subject));
  if (last + step <= old.size.hi) put_first(le(old.subject, old.stride * last + old.offset));
  if (step > 1) put_first(eq(floor_mod(old.subject, own.stride), own.offset));
  replace(var, add(own) * step + remainder);
}

void SizeSpace::rest_on(Var var, const Expr& least) {
  const Size old = free(var).size;
  requirements_.push_back(requirement(in_named(le(least, var))));
  const Var excess =
      add({{var, 0, old.hi - facts_.bounds(least).lo}, true, simplify(in_named(var - least))});
  replace(var, least + excess);
}

void SizeSpace::assume(const Expr& comparison) {
  // The prover may not follow a long sum, even when it is told.
  const auto is_same = [&](const Expr& known) { return slack_of(known) == slack_of(comparison); };
  if (any_of(assumptions_, is_same)) return;
  requirements_.push_back(requirement(in_named(comparison)));
  assumptions_.push_back(comparison);
  unsettle();
}

void SizeSpace::check(const Expr& comparison) {
  checks_.push_back(requirement(in_named(comparison)));
  checked_.push_back(comparison);
}

bool SizeSpace::is_checked(const Expr& comparison) const {
  const auto* asked = comparison.as<Binary>();
  const auto is_asked = [&](const Expr& known) {
    return equal(known, comparison) ||
           (asked != nullptr && asked->op == BinaryOp::eq && equal(known, eq(asked->b, asked->a)));
  };
  return any_of(checked_, is_asked);
}

Var SizeSpace::add_found(const Expr& subject, Interval range, bool is_solvable) {
  const Var var =
      add({{{}, range.lo, range.hi}, true, subject, 1, 0, blocks_.back().number, is_solvable});
  refresh();
  return var;
}

SizeSpace::Found SizeSpace::find(const std::string& what, Interval range, bool is_solvable) {
  TW_CHECK(range.lo < range.hi);
  const Var named = new_var(fmt::format("{} of {}", what, label_));
  found_.push_back({named, range.lo, range.hi});
  return {named, add_found(named, range, is_solvable)};
}

Expr SizeSpace::abbreviate(const Expr& value, Interval range) {
  if (range.is_point()) return range.lo;
  return add_found(in_named(resolved(value)), range, /*is_solvable=*/false);
}

bool SizeSpace::is_found(const Expr& e) const {
  return has_found() &&
         any_of(variables_of(resolved(e)), [&](const Var& var) { return free(var).block >= 0; });
}

bool SizeSpace::is_in_scope(const Expr& e) const {
  return all_of(variables_of(resolved(e)), [&](const Var& var) {
    const int block = free(var).block;
    return block < 0 || std::ranges::find(blocks_, block, &Block::number) != blocks_.end();
  });
}

void SizeSpace::enter_block() { blocks_.push_back({blocks_entered_++, checked_.size()}); }

std::vector<Requirement> SizeSpace::leave_block() {
  Block left = std::move(blocks_.back());
  blocks_.pop_back();
  checked_.resize(left.checked_before);
  return std::move(left.checks);
}

bool SizeSpace::may_solve_for(const Var& var) const {
  return free(var).is_solvable && free(var).block == blocks_.back().number;
}

void SizeSpace::check_in_block(std::string text, const Expr& comparison) {
  if (text.empty()) text = requirement(in_named(comparison)).text;
  blocks_.back().checks.push_back({std::move(text), margin_of(comparison)});
  checked_.push_back(comparison);
}

void SizeSpace::narrow_found(const Var& var, Interval range) {
  if (range.is_point()) {
    replace_found(var, range.lo);
    return;
  }
  const auto is_it = [&](const Free& free) { return free.size.var == var; };
  *std::ranges::find(program_->sizes, var, &Size::var) =
      std::ranges::find_if(free_, is_it)->size = {var, range.lo, range.hi};
  refresh();
}

// It stays among the free ones, since the flow and the checks still speak of it.
void SizeSpace::replace_found(const Var& var, const Expr& value) {
  for (auto& entry : replaced_) entry.second = substitute(std::move(entry.second), {{var, value}});
  replaced_.emplace_back(var, value);
  refresh();
}

void SizeSpace::let_vary(const std::string& key) {
  varying_.insert(key);
  unsettle();
}

}  // namespace tw::program
