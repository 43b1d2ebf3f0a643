#include "ir/func.h"

#include <algorithm>

namespace tw {

const Param* find_param(const Func& func, const Buffer& buffer) {
  const auto old = std::ranges::find(func.old_values, buffer, &OldValue::buffer);
  const auto found = std::ranges::find(
      func.params, old == func.old_values.end() ? buffer : old->param, &Param::buffer);
  return found == func.params.end() ? nullptr : &*found;
}

const Temp* find_temp(const Func& func, const Buffer& buffer) {
  const auto found = std::ranges::find(func.temps, buffer, &Temp::buffer);
  return found == func.temps.end() ? nullptr : &*found;
}

}  // namespace tw
