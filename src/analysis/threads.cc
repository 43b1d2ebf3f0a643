#include "analysis/threads.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/blocks.h"
#include "analysis/region.h"
#include "arith/simplify.h"
#include "ir/build.h"
#include "support/lists.h"

namespace tw {
namespace {

bool is_thread_loop(const Site* site) { return is_bound_to_threads(site->loop->kind); }

bool is_single_pass(const Site& site) {
  return site.loop == nullptr || is_const(site.loop->extent, 1);
}

/// The elements that a stage writes in `loops`, with the loops' variables tracked.
IterationSpace elements_written(const Sites& loops, const Site* stage, const Facts& facts) {
  IterationSpace space = elements_in(loops, stage);
  for (const Iterator& it : space.iterators) space.tracked.push_back(it.var);
  return normalize(std::move(space), facts);
}

/// `inner` is bound to the same thread axis as `outer`, which is around it.
std::optional<Violation> check_cooperation(const Outline& outline, const Site* outer,
                                           const Site* inner) {
  const std::string_view axis = name_of(inner->loop->kind);
  for (const Site* stage : outline.stages(inner)) {
    if (!any_uses(conditions_of(*stage->block), outer->loop->var)) continue;
    return Violation{inner, fmt::format("'{}' would depend on two loops bound to {}; fuse them, or "
                                        "make it shared and compute_at after binding '{}'",
                                        stage->name(), axis, outer->name())};
  }
  if (as_int(inner->loop->extent) <= as_int(outer->loop->extent)) return std::nullopt;
  return Violation{inner, fmt::format("it is longer than '{}', which is bound to {} around it; "
                                      "split it first",
                                      outer->name(), axis)};
}

/// Where a stage computes an element again, another thread might be at it.
std::optional<Violation> check_one_writer(const Outline& outline, const Site* stage) {
  const Buffer& buffer = target_of(*stage->block);
  const Site* home = outline.home(buffer);
  const Sites loops = spatial_loops(home, stage);
  const auto first_serial = std::ranges::find_if(
      loops, [](const Site* loop) { return !is_concurrent(loop->loop->kind); });
  if (std::none_of(first_serial, loops.end(), is_thread_loop)) return std::nullopt;
  const Facts facts = facts_inside(outline, home);
  IterationSpace space = elements_written(loops, stage, facts);
  for (size_t i = 0; i < loops.size(); ++i) {
    if (!is_thread_loop(loops[i])) space.tracked[i] = 0;
  }
  if (values_determine_tracked(space, facts)) return std::nullopt;
  return Violation{*first_serial,
                   fmt::format("two threads may write one element of '{}' in different iterations "
                               "of this loop; compute '{}' outside it",
                               buffer->name, stage->name())};
}

/// The iterators of a normalized space in terms of its values, which `at` stands for. Each value
/// must be a sum of iterators that are its digits.
std::optional<Substitution> inverse_of(const IterationSpace& space, const std::vector<Var>& at) {
  std::vector<Iterator> unused = space.iterators;
  Substitution inverse;
  for (size_t d = 0; d < at.size(); ++d) {
    Linear origin(space.values[d]);
    Linear digits = extract_moving(origin, space.iterators);
    std::ranges::sort(digits.terms, {}, &Linear::Term::factor);
    int64_t span = 1;
    for (size_t i = 0; i < digits.terms.size(); ++i) {
      const Linear::Term& digit = digits.terms[i];
      const auto it = std::ranges::find_if(
          unused, [&](const Iterator& each) { return each.var.same_as(digit.atom); });
      if (it == unused.end() || digit.factor < span || !as_int(it->extent)) return std::nullopt;
      span += digit.factor * (*as_int(it->extent) - 1);
      Expr rest = at[d] - origin.to_expr();
      for (size_t above = digits.terms.size() - 1; above > i; --above) {
        rest = floor_mod(rest, digits.terms[above].factor);
      }
      inverse.emplace_back(it->var, floor_div(rest, digit.factor));
      unused.erase(it);
    }
  }
  // What is left only repeats the work.
  for (const Iterator& it : unused) inverse.emplace_back(it.var, 0);
  return inverse;
}

/// Whether an access runs on the thread along `axis` that `owner`, of the indices `at`, names.
bool is_by_owner(const Outline& outline, const Access& access, ThreadAxis axis, const Expr& owner,
                 const std::vector<Var>& at) {
  const Site* loop = bound_loop(access.stage, axis);
  if (loop == nullptr) return false;
  Facts facts = facts_inside(outline, access.stage);
  Substitution indices;
  for (const Expr& index : substitute(access.indices, bindings_of(*access.stage->block))) {
    indices.emplace_back(at[indices.size()], simplify(index, facts));
  }
  return is_const(simplify(substitute(owner, indices) - loop->loop->var, facts), 0);
}

}  // namespace

bool follows_fragments(const Outline& outline, const Site* stage) {
  const auto is_fragment = [&](const Buffer& buffer) {
    const Temp* temp = find_temp(outline.func(), buffer);
    return temp != nullptr && temp->scope == Scope::warp;
  };
  return is_fragment(target_of(*stage->block)) || any_of(sources_of(*stage->block), is_fragment);
}

const Site* bound_loop(const Site* site, ThreadAxis axis) {
  for (site = site->parent; site != nullptr; site = site->parent) {
    if (site->loop != nullptr && site->loop->kind == bound_to(axis)) return site;
  }
  return nullptr;
}

std::array<int64_t, 3> block_shape(const Stmt& nest) {
  std::array<int64_t, 3> shape = {1, 1, 1};
  visit<For>(nest, [&](const For& loop) {
    if (loop.intrinsic != nullptr)
      shape[0] = std::max(shape[0], loop.intrinsic->fragments.at(0).lanes);
    if (!is_bound_to_threads(loop.kind)) return;
    int64_t& threads = shape.at(dimension_of(axis_of(loop.kind)));
    threads = std::max(threads, *as_int(loop.extent));
  });
  return shape;
}

std::optional<Violation> check_bound_loops_in(const Outline& outline, const Site* loop) {
  const LoopKind kind = loop->loop->kind;
  for (const Site& inner : outline.sites(loop).subspan(1)) {
    if (inner.loop == nullptr || !is_bound(inner.loop->kind)) continue;
    const bool same_axis = inner.loop->kind == kind;
    if (same_axis && is_bound_to_threads(kind)) {
      if (auto violation = check_cooperation(outline, loop, &inner)) return violation;
    } else if (same_axis || kind == LoopKind::vectorized) {
      return Violation{&inner, fmt::format("this {} loop would be inside the {} loop '{}'; {}",
                                           name_of(inner.loop->kind), name_of(kind), loop->name(),
                                           same_axis ? "fuse the two, or take another axis"
                                                     : "reorder the two first")};
    }
  }
  return std::nullopt;
}

std::optional<Violation> check_pipeline(const Outline& outline, const Buffer& buffer) {
  const Site* home = outline.home(buffer);
  const Site* writer = outline.writers(buffer)[0];
  if (home == nullptr || is_concurrent(home->loop->kind)) {
    return Violation{writer, fmt::format("'{}' is not computed at a serial loop, so there is no "
                                         "later iteration to fetch; compute_at such a loop first",
                                         buffer->name)};
  }
  if (outline.writers(buffer).size() > 1 || reduces(*writer->block) ||
      outline.stages(child_holding(home, writer)).size() > 1) {
    return Violation{writer, fmt::format("to be fetched ahead, '{}' must be written by one block "
                                         "that does not reduce and has loops of its own",
                                         buffer->name)};
  }
  for (const Site* producer : outline.producers(writer)) {
    if (!home->holds(producer)) continue;
    return Violation{producer, fmt::format("'{}' cannot be fetched ahead of '{}', which it reads; "
                                           "inline that, or compute it further out",
                                           buffer->name, producer->name())};
  }
  return std::nullopt;
}

std::optional<Violation> check_launch(const Outline& outline, const Site* nest) {
  const std::span<const Site> sites = outline.sites(nest);
  const auto has_threads = [](const Site& site) {
    return site.loop != nullptr && (is_bound(site.loop->kind) || site.loop->intrinsic != nullptr);
  };
  if (!any_of(sites, has_threads) && !all_of(sites, is_single_pass)) {
    return Violation{nest, fmt::format("no loop of '{}' is bound, so one thread of the GPU would "
                                       "do all its work; bind loops to blockIdx and threadIdx",
                                       outline.stages(nest).back()->name())};
  }
  const int64_t threads = block_shape(*nest->stmt)[0];
  for (const Site& site : sites) {
    const Intrinsic* intrinsic = site.loop != nullptr ? site.loop->intrinsic : nullptr;
    if (intrinsic != nullptr && intrinsic->fragments.at(0).lanes != threads) {
      return Violation{nest, fmt::format("beside '{}', threadIdx.x counts the {} lanes that run "
                                         "it; bind no longer loop to it",
                                         intrinsic->name, intrinsic->fragments[0].lanes)};
    }
    if (site.is_stage()) {
      if (auto violation = check_one_writer(outline, &site)) return violation;
    }
    if (site.loop == nullptr || !is_bound(site.loop->kind)) continue;
    if (auto violation = check_bound_loops_in(outline, &site)) return violation;
    if (!is_bound_to_blocks(site.loop->kind)) continue;
    for (const Site* outer = site.parent; outer != nullptr; outer = outer->parent) {
      const bool may_be_outside = outer->loop == nullptr || is_bound_to_blocks(outer->loop->kind) ||
                                  (is_single_pass(*outer) && !is_bound(outer->loop->kind));
      if (may_be_outside && outline.children(outer).size() == 1) continue;
      return Violation{&site,
                       "blocks cannot wait for one another, so loops bound to blockIdx must "
                       "be the outermost of their nest, and hold all of it; reorder them, "
                       "or compute_at a loop further in"};
    }
  }
  return std::nullopt;
}

std::optional<RegisterLayout> register_layout(const Outline& outline, const Buffer& buffer) {
  const Site* home = outline.home(buffer);
  const Sites& writers = outline.writers(buffer);
  const std::array<int64_t, 3> shape = block_shape(*child_holding(nullptr, home)->stmt);
  const auto spreads = [&](const Site* loop) {
    return is_thread_loop(loop) && shape.at(dimension_of(axis_of(loop->loop->kind))) > 1;
  };
  if (any_of(writers, [&](const Site* stage) { return follows_fragments(outline, stage); })) {
    return std::nullopt;
  }
  if (!any_of(writers, [&](const Site* s) { return any_of(spatial_loops(home, s), spreads); })) {
    return RegisterLayout();
  }
  if (outline.definers(buffer).size() > 1) return std::nullopt;

  const Site* writer = outline.definers(buffer)[0];
  const Sites loops = spatial_loops(home, writer);
  const IterationSpace written = elements_written(loops, writer, facts_inside(outline, home));
  RegisterLayout layout;
  layout.places.from = mapped(buffer->shape, [](const Expr&) { return new_var("i"); });
  const std::optional<Substitution> inverse = inverse_of(written, layout.places.from);
  if (!inverse) return std::nullopt;
  const std::vector<Expr> iterations = substitute(written.tracked, *inverse);

  std::vector<Access> accesses = reads_of(outline.readers(buffer), buffer);
  append(accesses, writes_of(writers));
  std::vector<ThreadAxis> spread_axes;
  layout.places.to = {0};
  layout.shape = {1};
  for (size_t i = 0; i < loops.size(); ++i) {
    const For& loop = *loops[i]->loop;
    if (!spreads(loops[i])) {
      layout.places.to.push_back(iterations[i]);
      layout.shape.push_back(loop.extent);
      continue;
    }
    const ThreadAxis axis = spread_axes.emplace_back(axis_of(loop.kind));
    if (!all_of(accesses, [&](const Access& access) {
          return is_by_owner(outline, access, axis, iterations[i], layout.places.from);
        })) {
      return std::nullopt;
    }
  }
  // An initialiser that is spread along one more axis would leave some threads without their copy.
  const bool agreed = all_of(writers, [&](const Site* stage) {
    return all_of(spatial_loops(home, stage), [&](const Site* loop) {
      return !spreads(loop) || contains(spread_axes, axis_of(loop->loop->kind));
    });
  });
  return agreed ? std::optional(std::move(layout)) : std::nullopt;
}

}  // namespace tw
