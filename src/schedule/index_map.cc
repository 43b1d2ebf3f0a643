#include "schedule/index_map.h"

#include "ir/build.h"
#include "ir/print.h"
#include "support/lists.h"

namespace tw {
namespace {

constexpr int64_t kMostDimensions = 32;
constexpr int kDeepestMap = 64;

Expr decode_term(const TraceValue& value, const std::vector<Var>& arguments,
                 FunctionRef<Expr(SampleRef)> sampled, int depth) {
  if (const auto* sample = value.as<SampleRef>()) return sampled(*sample);
  if (const auto* constant = value.as<int64_t>()) {
    return *constant >= -kMaxExtent && *constant <= kMaxExtent ? Expr(*constant) : Expr();
  }
  const auto* list = value.as<TraceValue::List>();
  const auto* tag = list != nullptr && !list->empty() ? list->front().as<std::string>() : nullptr;
  if (tag == nullptr || depth > kDeepestMap) return {};
  if (*tag == "index" && list->size() == 2) {
    const auto* position = list->back().as<int64_t>();
    if (position == nullptr || *position < 0 || *position >= std::ssize(arguments)) return {};
    return arguments[*position];
  }
  for (const BinaryOp op :
       {BinaryOp::add, BinaryOp::sub, BinaryOp::mul, BinaryOp::floor_div, BinaryOp::floor_mod}) {
    if (*tag != name_of(op) || list->size() != 3) continue;
    Expr a = decode_term((*list)[1], arguments, sampled, depth + 1);
    Expr b = decode_term((*list)[2], arguments, sampled, depth + 1);
    if (a.defined() && b.defined()) return binary(op, std::move(a), std::move(b));
  }
  return {};
}

}  // namespace

std::optional<IndexMap> decode_index_map(const TraceValue& value,
                                         FunctionRef<Expr(SampleRef)> sampled) {
  const auto* list = value.as<TraceValue::List>();
  const auto* rank = list != nullptr && !list->empty() ? list->front().as<int64_t>() : nullptr;
  if (rank == nullptr || *rank < 0 || *rank > kMostDimensions ||
      std::ssize(*list) > kMostDimensions + 1) {
    return std::nullopt;
  }
  IndexMap map;
  for (int64_t i = 0; i < *rank; ++i) map.from.push_back(new_var("i" + std::to_string(i)));
  for (size_t i = 1; i < list->size(); ++i) {
    map.to.push_back(decode_term((*list)[i], map.from, sampled, 0));
    if (!map.to.back().defined()) return std::nullopt;
  }
  return map;
}

std::optional<std::string> index_map_to_python(const TraceValue& value) {
  const auto map = decode_index_map(
      value, [](SampleRef s) -> Expr { return new_var("v" + std::to_string(s.slot)); });
  if (!map) return std::nullopt;
  const auto spell = [](const Expr& e) { return to_string(e); };
  return fmt::format("lambda {}: ({}{})", joined(mapped(map->from, spell)),
                     joined(mapped(map->to, spell)), map->to.size() == 1 ? "," : "");
}

}  // namespace tw
