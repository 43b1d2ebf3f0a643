#include "ir/node.h"

#include <array>

#include "ir/dispatch.h"

namespace tw {

void detail::release(Header* node) noexcept {
  if (node->owners.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  switch (node->kind) {
#define TW_DELETE(Name) \
  case NodeKind::Name: delete static_cast<Node<Name>*>(node); return;
    TW_EXPR_NODES(TW_DELETE)
    TW_STMT_NODES(TW_DELETE)
#undef TW_DELETE
  }
}

uint64_t fresh_id() {
  static std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

Expr Expr::index_constant(int64_t value) { return Ref<IntImm>(IntImm{value}, DType::index); }

Buffer::Buffer(std::string name, DType dtype, std::vector<Expr> shape)
    : info_(std::make_shared<Info>(Info{fresh_id(), std::move(name), dtype, std::move(shape)})) {}

DType result_of(UnaryOp op, DType operand) {
  if (op == UnaryOp::to_bits) return unsigned_like(operand);
  if (op != UnaryOp::from_bits) return operand;
  if (operand == DType::u16) return DType::f16;
  return operand == DType::u32 ? DType::f32 : DType::f64;
}

std::string_view name_of(UnaryOp op) {
  static constexpr std::array kNames = {
      "-",     "abs",  "~",       "popcount", "to_bits", "from_bits", "stored", "sqrt",
      "rsqrt", "exp",  "expm1",   "log",      "log1p",   "sin",       "cos",    "tanh",
      "erf",   "erfc", "sigmoid", "gelu",     "floor",   "ceil",      "round"};
  return kNames.at(static_cast<size_t>(op));
}

std::string_view name_of(BinaryOp op) {
  static constexpr std::array kNames = {"+", "-", "*", "/",  "//", "%", "**", "min", "max", "atan2",
                                        "&", "|", "^", "<<", ">>", "<", "<=", "==",  "!="};
  return kNames.at(static_cast<size_t>(op));
}

std::string_view name_of(Reducer reducer) {
  static constexpr std::array kNames = {
      "none", "sum", "prod", "max", "min", "argsort", "argsort_descending"};
  return kNames.at(static_cast<size_t>(reducer));
}

std::string_view name_of(ThreadAxis axis) {
  static constexpr std::array kNames = {"blockIdx.x",  "blockIdx.y",  "blockIdx.z",
                                        "threadIdx.x", "threadIdx.y", "threadIdx.z"};
  return kNames.at(static_cast<size_t>(axis));
}

std::string_view name_of(Scope scope) {
  static constexpr std::array kNames = {"global", "local", "shared", "warp"};
  return kNames.at(static_cast<size_t>(scope));
}

std::string_view name_of(LoopKind kind) {
  if (is_bound(kind)) return name_of(axis_of(kind));
  static constexpr std::array kNames = {"serial", "parallel", "vectorized", "unrolled"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace tw
