// What a model's passes and its partition leave for a search to decide.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace tw::program {

/// By label, the values of the decisions that a search has settled.
using GraphPins = std::map<std::string, int64_t>;

/// In the order in which a search takes them.
enum class GraphChoice : uint8_t { blocks, join, layout };

struct GraphDecision {
  GraphChoice kind;
  /// Equal places in a model have the same, and so are decided as one.
  std::string label;
  std::vector<int64_t> options;  ///< The default is first.
  int64_t value;
  std::set<std::string> ops;  ///< The labels of those whose kernels it changes.
};

class GraphDecisions {
 public:
  /// `model` is any text that tells the model from others.
  GraphDecisions(GraphPins pins, std::string_view model);

  /// `place` is any text that tells this place from those that are not equal to it.
  int64_t decide(GraphChoice kind, std::string_view place, std::vector<int64_t> options,
                 std::set<std::string> ops);

  const std::vector<GraphDecision>& made() const { return made_; }

 private:
  GraphPins pins_;
  uint64_t model_;
  std::vector<GraphDecision> made_;
  std::map<std::string, size_t> positions_;
};

}  // namespace tw::program
