#include "rules/closed_cascade.h"

#include <set>

#include "analysis/blocks.h"
#include "rules/profile.h"

namespace tw {

bool is_closed(const Outline& outline, const Cascade& cascade, const Target& target) {
  const auto points = [&](const Site* stage) {
    return profile_of(outline.func(), *stage->block, target).points();
  };
  std::set<const Site*> stages;
  for (const SeparatedSum& sum : cascade.sums) {
    stages.insert(sum.stage);
    for (const SeparatedSum::Map& map : sum.maps)
      stages.insert(outline.writers(map.read.as<Load>()->buffer)[0]);
  }
  const auto is_read_inside = [&](const Site* writer) {
    return all_of(outline.readers(target_of(*writer->block)), [&](const Site* reader) {
      return stages.contains(reader) ||
             (writer == cascade.extreme && 2 * points(reader) <= points(writer));
    });
  };
  return is_read_inside(cascade.extreme) && all_of(stages, [&](const Site* stage) {
           const bool is_output = find_param(outline.func(), target_of(*stage->block)) != nullptr;
           return reduces(*stage->block) || (!is_output && is_read_inside(stage));
         });
}

}  // namespace tw
