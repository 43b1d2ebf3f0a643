#include "schedule/catalog.h"

#include <algorithm>

#include "schedule/define.h"
#include "support/lists.h"

namespace tw {

std::span<const Primitive> primitives() {
  static const std::vector<Primitive> all = [] {
    std::vector<Primitive> list;
    for (const auto family :
         {query_primitives, sampling_primitives, loop_primitives, marking_primitives,
          placement_primitives, caching_primitives, storage_primitives, reduction_primitives,
          rewrite_primitives, tensorization_primitives}) {
      append(list, family());
    }
    return list;
  }();
  return all;
}

const Primitive* find_primitive(std::string_view name) {
  const auto all = primitives();
  const auto found = std::ranges::find(all, name, &Primitive::name);
  return found == all.end() ? nullptr : &*found;
}

}  // namespace tw
