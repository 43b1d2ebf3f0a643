#include "front/lang/joint_scans.h"

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "support/lists.h"

namespace tw::lang {
namespace {

/// It knows each definition by its place in the text.
class ScanGatherer {
 public:
  ScanGatherer(KernelSyntax& kernel, const SourceText& text)
      : definitions_(kernel.definitions),
        text_(text),
        operands_(definitions_.size()),
        readers_(definitions_.size()),
        is_placed_(definitions_.size()) {
    for (const TensorDeclaration& input : kernel.inputs) inputs_.insert(input.name.text);
    std::map<std::string, size_t> places;
    for (size_t i = 0; i < definitions_.size(); ++i) places.emplace(definitions_[i].tensor.text, i);
    for (size_t reader = 0; reader < definitions_.size(); ++reader) {
      for (const std::string& name : names_in(definitions_[reader])) {
        const auto writer = places.find(name);
        // Before its definition, an `inout` stands for its old value.
        if (writer == places.end() || (inputs_.contains(name) && writer->second > reader)) continue;
        operands_[reader].push_back(writer->second);
        readers_[writer->second].push_back(reader);
      }
    }
  }

  std::vector<Definition> gathered() && {
    for (size_t i = 0; i < definitions_.size(); ++i) place(i);
    return mapped(order_, [&](size_t i) { return std::move(definitions_[i]); });
  }

 private:
  using Places = std::set<size_t>;

  Places reached(size_t start, const std::vector<std::vector<size_t>>& links) const {
    Places found = {start};
    for (std::vector<size_t> next = {start}; !next.empty();) {
      const size_t from = next.back();
      next.pop_back();
      for (const size_t to : links[from]) {
        if (!is_placed_[to] && found.insert(to).second) next.push_back(to);
      }
    }
    return found;
  }

  void place(size_t first) {
    if (is_placed_[first]) return;
    const Places needed = reached(first, operands_);
    Places members = needed.size() > 1 ? reached(first, readers_) : needed;
    std::erase_if(members, [&](size_t i) { return !needed.contains(i); });
    if (members.size() > 1) require_steps(members);
    for (const size_t member : members) is_placed_[member] = true;
    // What stands among them goes first if they need it, and else keeps its turn.
    for (const size_t i : needed) {
      if (i < *members.rbegin()) place(i);
    }
    for (const size_t member : members) {
      definitions_[member].scan_size = members.size();
      order_.push_back(member);
    }
  }

  void require_steps(const Places& members) const {
    const std::string& first = definitions_[*members.begin()].tensor.text;
    const std::string& last = definitions_[*members.rbegin()].tensor.text;
    for (size_t i = *members.begin(); i <= *members.rbegin(); ++i) {
      const Definition& own = definitions_[i];
      const bool is_member = members.contains(i);
      std::string_view fault;
      if (is_member && own.indices.empty()) fault = "has no axis along which to take steps";
      if (is_member && own.scatter) fault = "is a scatter, which cannot be a part of it";
      if (inputs_.contains(own.tensor.text)) fault = "is an input, which cannot change among them";
      if (fault.empty()) continue;
      text_.fail(own.tensor.at,
                 "the definitions from '{}' to '{}' read one another, and so make a scan; but '{}' "
                 "{}",
                 first, last, own.tensor.text, fault);
    }
  }

  std::vector<Definition>& definitions_;
  const SourceText& text_;
  std::set<std::string> inputs_;
  std::vector<std::vector<size_t>> operands_;
  std::vector<std::vector<size_t>> readers_;
  std::vector<bool> is_placed_;
  std::vector<size_t> order_;
};

}  // namespace

void gather_joint_scans(KernelSyntax& kernel, const SourceText& text) {
  kernel.definitions = ScanGatherer(kernel, text).gathered();
}

}  // namespace tw::lang
