// Who reads whom, with each stage's profile.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "search/rules/stage.h"

namespace tw {

/// A snapshot of the stages while they are all in their plain loops, in program order.
struct StageGraph {
  struct Node {
    Ref<Block> block;
    Profile profile;
    bool is_output = false;
    bool is_constant = false;
    std::vector<size_t> readers;
    std::vector<size_t> producers;
  };

  explicit StageGraph(const Script& script);

  /// The last producer of a stage, if it is a reduction that this stage alone reads, one element to
  /// one.
  std::optional<size_t> reduction_behind(size_t index) const;

  std::vector<Node> nodes;
  Knowledge knowledge;
};

}  // namespace tw
