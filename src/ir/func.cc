#include "ir/func.h"

#include <algorithm>
#include <cstdlib>

#include "ir/build.h"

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

std::vector<Expr> own_strides(const Func& func, const Buffer& buffer) {
  const Param* param = func.strided.empty() ? nullptr : find_param(func, buffer);
  if (param == nullptr) return {};
  const auto own = std::ranges::find(func.strided, param->buffer->name, &StridedParam::name);
  if (own == func.strided.end()) return {};
  TW_CHECK(own->strides.size() == buffer->shape.size());
  std::vector<Expr> strides(own->strides.size());
  Expr adjacent = 1;
  for (size_t d = strides.size(); d-- > 0;) {
    const int64_t stride = own->strides[d];
    const bool is_adjacent = stride == StridedParam::kAdjacent;
    strides[d] = is_adjacent ? adjacent : Expr(stride);
    if (stride != 0)
      adjacent = (is_adjacent ? adjacent : Expr(std::abs(stride))) * buffer->shape[d];
  }
  return strides;
}

}  // namespace tw
