#include "program/partition/joins.h"

#include <algorithm>
#include <optional>

#include "support/lists.h"

namespace tw::program {
namespace {

/// A search that tried more would make kernels that take long to compile, for each layer its own.
constexpr ptrdiff_t kMostContractions = 3;
/// Work is not put off past more groups than this, since its operands would have left the cache.
constexpr size_t kFarthest = 3;

using Positions = std::map<Buffer, size_t>;

Positions positions_in(const std::vector<Group>& groups) {
  Positions positions;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const Buffer& member : groups[group]) positions[member] = group;
  }
  return positions;
}

/// The first group after its own that reads any of its tensors.
std::optional<size_t> first_reader(const std::map<Buffer, Uses>& uses, const Positions& positions,
                                   const Group& group) {
  const size_t own = positions.at(group.back());
  std::optional<size_t> first;
  for (const Buffer& member : group) {
    for (const Buffer& reader : uses.at(member).readers) {
      const auto found = positions.find(reader);
      if (found != positions.end() && found->second > own)
        first = std::min(first.value_or(found->second), found->second);
    }
  }
  return first;
}

bool fits_one_kernel(const Program& program, const Group& group) {
  size_t operands = 0;
  for (const Buffer& member : group) operands += operands_of(program[member]).size();
  const auto multiplies = [&](const Buffer& member) { return is_contraction(program[member]); };
  return group.size() <= 2 * kMostMembers && operands <= kMostOperands &&
         std::ranges::count_if(group, multiplies) <= kMostContractions;
}

}  // namespace

std::vector<Join> possible_joins(const Program& program, const std::map<Buffer, Uses>& uses,
                                 const std::set<Buffer>& folded, const std::vector<Group>& groups) {
  const Positions positions = positions_in(groups);
  const auto keeps_order = [&](const Buffer& member) { return is_ordered(program[member]); };
  std::vector<Join> joins;
  for (size_t earlier = 0; earlier < groups.size(); ++earlier) {
    const Group& group = groups[earlier];
    // A view of its result would be taken for an input of the joined kernel.
    if (folded.contains(group.back()) || any_of(group, keeps_order) ||
        uses.at(group.back()).is_pinned) {
      continue;
    }
    const std::optional<size_t> reader = first_reader(uses, positions, group);
    size_t passed = 0;
    for (size_t later = earlier + 1; later <= reader && passed <= kFarthest; ++later) {
      // An update may overwrite what the earlier group reads.
      if (any_of(groups[later], keeps_order)) break;
      if (later == reader) joins.push_back({earlier, later});
      if (!folded.contains(groups[later].back())) ++passed;
    }
  }
  std::ranges::stable_sort(joins, {}, &Join::later);
  return joins;
}

std::vector<Group> joined_groups(const Program& program, const std::map<Buffer, Uses>& uses,
                                 std::vector<Group> groups, const std::vector<Join>& joins) {
  Positions positions = positions_in(groups);
  for (const auto& [earlier, later] : joins) {
    Group both = groups[earlier];
    append(both, groups[later]);
    if (!fits_one_kernel(program, both) ||
        first_reader(uses, positions, groups[earlier]).value_or(later) < later) {
      continue;
    }
    std::ranges::sort(both, {}, [&](const Buffer& member) { return program.position_of(member); });
    for (const Buffer& member : std::exchange(groups[earlier], {})) positions[member] = later;
    groups[later] = std::move(both);
  }
  return groups;
}

}  // namespace tw::program
