#include "codegen/expressions.h"

#include <algorithm>

#include "codegen/operators.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw::cpu {
namespace {

/// With a stride up to this, every lane's offset fits in 32 bits.
constexpr int64_t kMaxNarrowStride = 1 << 14;

Expr unbroadcast(const Expr& e) {
  const auto* node = e.as<Broadcast>();
  return node != nullptr ? node->value : e;
}

std::optional<double> float_constant(const Expr& e) {
  const auto* constant = unbroadcast(e).as<FloatImm>();
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

}  // namespace

SsaValue ExprEmitter::emit(const Expr& e) {
  if (const auto found = emitted_.find(e.address()); found != emitted_.end()) return found->second;
  const SsaValue value = emit_node(e);
  TW_CHECK(value.type == e.type());
  emitted_.emplace(e.address(), value);
  emitted_order_.push_back(e.address());
  return value;
}

Access ExprEmitter::access(const std::vector<Expr>& indices, int lanes, const Expr& mask) {
  TW_CHECK(indices.size() == 1);
  Access result{lanes};
  if (const auto* ramp = indices[0].as<Ramp>()) {
    result.index = emit(ramp->base);
    result.stride = emit(ramp->stride);
  } else {
    result.index = emit(unbroadcast(indices[0]));
    if (result.index.lanes() == 1) result.stride = result.index.like(0);
    for (int lane = 0; !result.stride.defined() && !mask.defined() && lane < lanes; ++lane)
      result.each_lane.push_back(emit_lane(indices[0], lane));
  }
  if (mask.defined()) result.mask = splat(emit(mask), lanes);
  return result;
}

/// To take a lane out of a vector costs more than to load it again, or to add to it. So gathers
/// that differ by a constant, as the components of a point do, share the rest.
SsaValue ExprEmitter::emit_lane(const Expr& e, int lane) {
  if (const auto* node = e.as<Broadcast>()) return emit(node->value);
  if (const auto* node = e.as<Binary>()) {
    const bool is_affine =
        (node->op == BinaryOp::add || node->op == BinaryOp::sub || node->op == BinaryOp::mul) &&
        (node->a.as<Broadcast>() != nullptr || node->b.as<Broadcast>() != nullptr);
    if (is_affine) {
      const SsaValue a = emit_lane(node->a, lane);
      return emit_binary(node->op, a, emit_lane(node->b, lane));
    }
  }
  if (const auto* node = e.as<CheckedIndex>(); node != nullptr && !node->mask.defined())
    return convert(DType::index, emit_lane(node->value, lane));
  if (const auto* node = e.as<Cast>(); node != nullptr && is_integer(node->value.dtype()))
    return emit_cast(e.dtype(), emit_lane(node->value, lane));
  const auto* read = e.as<Load>();
  const auto* steps =
      read != nullptr && !read->mask.defined() ? read->indices[0].as<Ramp>() : nullptr;
  if (steps == nullptr) return lane_of(emit(e), lane);
  const SsaValue base = emit(steps->base);
  return emit_cast(e.dtype(),
                   emit_load(scope_.find(read->buffer), {1, base + emit(steps->stride) * lane}));
}

SsaValue ExprEmitter::emit_node(const Expr& e) {
  const int lanes = e.lanes();
  if (const auto* node = e.as<IntImm>()) return builder_.integer(e.type(), node->value);
  if (const auto* node = e.as<FloatImm>()) return builder_.number(e.type(), node->value);
  if (const auto* node = e.as<Variable>()) return scope_.find(*node);
  if (const auto* node = e.as<Unary>()) return emit_unary(node->op, emit(node->a));
  if (const auto* node = e.as<Binary>()) return binary(*node, lanes);
  if (const auto* node = e.as<Cast>()) return emit_cast(e.dtype(), emit(node->value));
  if (const auto* node = e.as<Select>()) return choice(*node);
  if (const auto* node = e.as<CheckedIndex>()) return check(*node, lanes);
  if (const auto* node = e.as<Broadcast>()) return splat(emit(node->value), lanes);
  if (const auto* node = e.as<Context>()) return request(node->kind);
  if (const auto* node = e.as<ReduceLanes>()) {
    const auto* flags = node->value.as<Cast>();
    if (node->reducer == Reducer::max && flags != nullptr && flags->value.dtype() == DType::boolean)
      return emit_cast(e.dtype(), any_lane(emit(flags->value)));
    return emit_reduce_lanes(node->reducer, emit(node->value));
  }
  if (const auto* node = e.as<Load>()) {
    Access elements = access(node->indices, lanes, node->mask);
    if (!elements.each_lane.empty()) elements.in_row = row_place_of(*node);
    const int64_t count = as_int(node->buffer->shape[0]).value_or(0);
    if (std::in_range<int32_t>(count)) elements.fixed_elements = count;
    return emit_cast(e.dtype(), emit_load(scope_.find(node->buffer), elements));
  }
  if (const auto* node = e.as<MulAdd>()) {
    const SsaValue c = emit(node->c);
    const SsaValue a = emit(node->a);
    return mul_add(a, emit(node->b), c);
  }
  if (const auto* node = e.as<Ramp>()) {
    const SsaValue base = emit(node->base);
    return emit_ramp(base, emit(node->stride), lanes);
  }
  if (const auto* node = e.as<Shuffle>()) {
    const SsaValue a = emit(node->a);
    return permute(a, emit(node->b), lanes, [&](int lane) { return node->picks[lane]; });
  }
  if (const auto* node = e.as<Instruction>()) {
    const auto arguments = mapped(node->arguments, [&](const Expr& each) { return emit(each); });
    return builder_.instruction(*node->intrinsic, arguments);
  }
  internal_error("an expression for a GPU is in code for the CPU");
}

SsaValue ExprEmitter::binary(const Binary& node, int lanes) {
  if (const auto mask = compare_ramp(node, lanes)) return *mask;
  const SsaValue a = emit(node.a);
  if (const auto exponent = float_constant(node.b); exponent && node.op == BinaryOp::pow) {
    if (const auto power = emit_constant_power(a, *exponent)) return *power;
  }
  return emit_binary(node.op, a, emit(node.b));
}

/// Compares the lanes' offsets with the distance between the two scalars, clamped to just beyond
/// their range. That takes 32-bit lanes, which is the width that most masks are used at.
std::optional<SsaValue> ExprEmitter::compare_ramp(const Binary& node, int lanes) {
  if (!is_comparison(node.op)) return {};
  const bool ramp_first = node.a.as<Ramp>() != nullptr;
  const auto* ramp = (ramp_first ? node.a : node.b).as<Ramp>();
  const auto* bound = (ramp_first ? node.b : node.a).as<Broadcast>();
  if (ramp == nullptr || bound == nullptr) return {};
  const auto stride = as_int(ramp->stride);
  if (!stride || std::abs(*stride) > kMaxNarrowStride) return {};

  const SsaValue base = emit(ramp->base);
  const SsaValue reach = base.like_bits(std::abs(*stride) * lanes + 1);
  const SsaValue distance = emit_binary(
      BinaryOp::max, emit_binary(BinaryOp::min, emit(bound->value) - base, reach), -reach);
  const SsaValue limit = splat(convert(DType::i32, distance), lanes);
  const SsaValue offsets =
      from_lanes(lanes, [&](int lane) { return builder_.integer(DType::i32, *stride * lane); });
  return ramp_first ? emit_binary(node.op, offsets, limit) : emit_binary(node.op, limit, offsets);
}

SsaValue ExprEmitter::choice(const Select& node) {
  const SsaValue condition = emit(node.condition);
  if (condition.lanes() == 1 && (can_fault(node.if_true) || can_fault(node.if_false))) {
    return builder_.choose(
        condition, [&] { return emit_in_branch(node.if_true); },
        [&] { return emit_in_branch(node.if_false); });
  }
  const SsaValue if_true = emit(node.if_true);
  const SsaValue if_false = emit(node.if_false);
  return condition.lanes() == 1 && has_node<Load>(node.condition)
             ? blend_unpredictably(condition, if_true, if_false)
             : blend(condition, if_true, if_false);
}

/// What a branch computes does not exist outside it.
SsaValue ExprEmitter::emit_in_branch(const Expr& e) {
  const size_t before = emitted_order_.size();
  const SsaValue value = emit(e);
  for (; emitted_order_.size() > before; emitted_order_.pop_back()) {
    emitted_.erase(emitted_order_.back());
  }
  return value;
}

bool ExprEmitter::can_fault(const Expr& e) {
  if (e.as<Load>() != nullptr || e.as<CheckedIndex>() != nullptr) return true;
  if (const auto found = can_fault_.find(e.address()); found != can_fault_.end()) {
    return found->second;
  }
  bool result = false;
  each_child(e, [&](const Expr& child) { result = result || can_fault(child); });
  return can_fault_[e.address()] = result;
}

SsaValue ExprEmitter::check(const CheckedIndex& node, int lanes) {
  const SsaValue index = convert(DType::index, emit(node.value));
  const SsaValue extent = splat(emit(node.extent), lanes);
  const SsaValue on = node.mask.defined() ? splat(emit(node.mask), lanes)
                                          : builder_.integer(Type(DType::boolean, lanes), 1);
  // As an unsigned number, a negative index is beyond any extent.
  const SsaValue outside = reinterpret(DType::u64, index) >= reinterpret(DType::u64, extent);
  add_once(checks_, node.place);
  const int64_t status =
      std::find(checks_.begin(), checks_.end(), node.place) - checks_.begin() + 1;
  builder_.return_if(any_lane(outside & on), builder_.integer(DType::i32, status));
  // A lane that is off could hold anything, and overflow the arithmetic that follows.
  return blend(on, index, index.like(0));
}

SsaValue ExprEmitter::request(ContextKind kind) {
  switch (kind) {
    case ContextKind::call_arena:
      return builder_.call("tw_call_arena", DType::pointer, {{scope_.context()}});
    case ContextKind::stream:
      return builder_.call("tw_gpu_stream", DType::pointer, {{scope_.context()}});
    case ContextKind::worker_arena:
      return builder_.call("tw_worker_arena", DType::pointer, {{scope_.worker()}});
  }
  internal_error("unknown kind of context");
}

}  // namespace tw::cpu
