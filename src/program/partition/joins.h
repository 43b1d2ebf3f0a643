// Where two groups could be one kernel, so that the rules may take both through the same tiles.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "program/dataflow.h"
#include "program/partition/groups.h"

namespace tw::program {

/// Two groups, by their positions. The later is the first to read the earlier's result.
struct Join {
  size_t earlier;
  size_t later;
};

/// In the order of the later group.
std::vector<Join> possible_joins(const Program& program, const std::map<Buffer, Uses>& uses,
                                 const std::set<Buffer>& folded, const std::vector<Group>& groups);

/// Moves the earlier group of each into the later, and leaves it empty. A join is passed over if,
/// after those before it, the kernel would be too large, or a result would come too late.
std::vector<Group> joined_groups(const Program& program, const std::map<Buffer, Uses>& uses,
                                 std::vector<Group> groups, const std::vector<Join>& joins);

}  // namespace tw::program
