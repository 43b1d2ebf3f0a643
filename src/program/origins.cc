#include "program/origins.h"

#include "ir/rewrite.h"

namespace tw::program {
namespace {

/// Empty if nothing names it.
std::string name_of_holder(const Expr& holder) {
  if (const auto* read = holder.as<Load>()) return read->buffer->name + "[]";
  if (const auto* node = holder.as<Reduce>()) return "for " + node->ranges[0].var->name;
  const auto* index = holder.as<Variable>();
  return index != nullptr ? index->name : "";
}

}  // namespace

void Origins::note(const Expr& holder, int part, Origin origin) {
  if (const std::string name = name_of_holder(holder); !name.empty()) {
    const auto* read = holder.as<Load>();
    const bool holds_data = read != nullptr && part >= 0 && has_node<Load>(read->indices[part]);
    auto& known = of_names_.try_emplace({name, part}, holds_data, origin).first->second;
    if (holds_data && !known.first) known = {true, origin};
  }
  of_exprs_[{holder.address(), part}] = {holder, std::move(origin)};
}

void Origins::pass_on(const Expr& from, size_t was, const Expr& to, size_t now) {
  Origin origin = find(from, static_cast<int>(was));
  if (!origin.subscript_of) origin.subscript_of = {from.as<Load>()->buffer->name, was};
  note(to, static_cast<int>(now), std::move(origin));
}

Origin Origins::find(const Expr& holder, int part, const Origin& otherwise) const {
  if (const auto own = of_exprs_.find({holder.address(), part}); own != of_exprs_.end())
    return own->second.second;
  const auto named = of_names_.find({name_of_holder(holder), part});
  return named != of_names_.end() ? named->second.second : otherwise;
}

}  // namespace tw::program
