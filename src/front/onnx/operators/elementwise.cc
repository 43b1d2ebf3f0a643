// Arithmetic, comparisons, logic, activations and casts.
#include <numbers>

#include "front/onnx/call.h"
#include "front/onnx/small_types.h"
#include "front/operators/functions.h"

namespace tw::onnx {
namespace {

/// The operator's detail is a pattern over its inputs and then its attributes.
Buffer apply_detail(Builder& b, const Call& call, DType type) {
  const Buffers inputs = call.inputs();
  Pieces pieces(inputs.begin(), inputs.end());
  for (const Parameter& attribute : parse_parameters(call.op().attributes)) {
    if (attribute.last_opset == kNewestOpset) pieces.emplace_back(call.real(attribute.name));
  }
  return b.map_all(type, call.op().detail, pieces);
}

Buffers formula(Builder& b, const Call& call) { return {apply_detail(b, call, call.dtype())}; }
Buffers predicate(Builder& b, const Call& call) { return {apply_detail(b, call, DType::boolean)}; }

/// Before opset 7, the second input may say where its axes lie among the first's.
template <Converter::ToTensors* Convert>
Buffers aligned(Builder& b, const Call& call) {
  if (call.opset() >= 7) return Convert(b, call);
  const std::string_view second = parse_parameters(call.op().inputs)[1].name;
  const Buffers inputs = call.inputs();
  const bool is_per_channel = call.op().name == "PRelu" && rank_of(inputs[0]) > 1;
  if (!is_per_channel && !(call.flag("broadcast") && call.has("axis"))) return Convert(b, call);
  const size_t end =
      (is_per_channel ? 1 : call.axis("axis", rank_of(inputs[0]))) + rank_of(inputs[1]);
  const Dims after(std::max(rank_of(inputs[0]), end) - end, 1);
  return Convert(b, call.with(second, b.reshape(inputs[1], b.shape(inputs[1]) + after)));
}

template <Buffer (*Function)(Builder&, const Buffer&)>
Buffers function(Builder& b, const Call& call) {
  return {b.cast(call.dtype(), Function(b, call["x"]))};
}

Buffer combine_all(Builder& b, const Call& call, DType type) {
  const Buffers inputs = call.inputs();
  Buffer result = inputs[0];
  for (size_t i = 1; i < inputs.size(); ++i) {
    result = b.map(i + 1 < inputs.size() ? arithmetic_type(type) : type, call.op().detail, result,
                   inputs[i]);
  }
  return result;
}

Buffers variadic(Builder& b, const Call& call) { return {combine_all(b, call, call.dtype())}; }

Buffers mean_of_inputs(Builder& b, const Call& call) {
  const Buffer total = combine_all(b, call, arithmetic_type(call.dtype()));
  return {b.map(call.dtype(), "{} / {}", total, call.inputs().size())};
}

Buffers divide(Builder& b, const Call& call) {
  return {truncated_quotient(b, call["a"], call["b"])};
}

Buffers modulo(Builder& b, const Call& call) {
  if (call.flag("fmod")) return {truncated_remainder(b, call["a"], call["b"])};
  return {b.map(call.dtype(), "{0} % {1}", call["a"], call["b"])};
}

Buffers power(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const Buffer base = call["x"];
  const Buffer exponent = call["y"];
  const std::optional<Element> known = b.known_scalar(exponent);
  if (known && known->is_number() && rank_of(exponent) <= rank_of(base)) {
    const double number = interp::to_double(known->dtype, known->number);
    const bool is_count = number >= 0 && number <= 64 && number == static_cast<int>(number);
    if (is_count) return {b.map(type, "{} ** {}", base, static_cast<int>(number))};
    if (is_float(type) && known->dtype != DType::f64)
      return {b.map(type, "{} ** {}", base, number)};
  }
  if (is_float(type)) {
    return {b.map(type, "{} ** {}", base, b.computed_in(arithmetic_type(type), exponent))};
  }
  if (!is_float(exponent->dtype)) return {integer_power(b, base, exponent)};
  return {b.map(type, "{}(f64({}) ** f64({}))", type, base, exponent)};
}

Buffers shift(Builder& b, const Call& call) {
  if (!call.has("direction")) fail("'direction' is missing");
  return {b.map(call.dtype(), call.word("direction") == "LEFT" ? "{} << {}" : "{} >> {}", call["a"],
                call["b"])};
}

Buffers sign(Builder& b, const Call& call) {
  const std::string_view pattern =
      is_unsigned(call.dtype()) ? "min({0}, 1)" : "1 if {0} > 0 else -1 if {0} < 0 else {0}";
  return {b.map(call.dtype(), pattern, call["x"])};
}

Buffers is_infinite(Builder& b, const Call& call) {
  const bool positive = call.flag("detect_positive");
  const bool negative = call.flag("detect_negative");
  const std::string_view pattern = positive && negative ? "abs({}) == inf"
                                   : positive           ? "{} == inf"
                                   : negative           ? "{} == -inf"
                                                        : "bool(0)";
  return {b.map(DType::boolean, pattern, call["x"])};
}

Buffers clip(Builder& b, const Call& call) {
  if (call.opset() < 11) {
    if (!is_float(call.dtype())) fail("before opset 11 it takes only floats");
    return {
        b.map(call.dtype(), "clamp({}, {}, {})", call["x"], call.real("min"), call.real("max"))};
  }
  const std::optional<Buffer> least = call.optional("min");
  const std::optional<Buffer> most = call.optional("max");
  if (least && most) {
    return {b.map(call.dtype(), "clamp({}, {}, {})", call["x"], b.scalar(*least), b.scalar(*most))};
  }
  if (!least && !most) return {call["x"]};
  return {b.map(call.dtype(), least ? "max({}, {})" : "min({}, {})", call["x"],
                b.scalar(least ? *least : *most))};
}

Buffers prelu(Builder& b, const Call& call) {
  b.require_stretches({call["slope"]}, b.shape(call["x"]));
  return formula(b, call);
}

Buffers elu(Builder& b, const Call& call) {
  const Buffer x = call["x"];
  const std::string_view name = call.op().name;
  const double alpha = call.real("alpha");
  const Buffer argument =
      name == "Celu" ? b.map(arithmetic_type(call.dtype()), "{} / {}", x, alpha) : x;
  const Buffer curve = b.map(arithmetic_type(argument->dtype), "expm1({})", argument);
  return {b.map(call.dtype(), call.op().detail, x, curve, alpha,
                name == "Selu" ? call.real("gamma") : 1.0)};
}

Buffers mish(Builder& b, const Call& call) {
  return {b.map(call.dtype(), "{} * tanh({})", call["x"], softplus(b, call["x"]))};
}

Buffer gelu_of(Builder& b, const Call& call, DType type, const Buffer& x) {
  if (call.word("approximate") == "none") return b.map(type, "gelu({})", x);
  return gelu_by_tanh(b, type, x);
}

Buffers gelu(Builder& b, const Call& call) { return {gelu_of(b, call, call.dtype(), call["x"])}; }

Buffers gated(Builder& b, const Call& call) {
  const DType wide = arithmetic_type(call.dtype());
  const Buffer linear = call.of_shape("b", b.shape(call["a"]));
  const Buffer gate = call.op().name == "GeGLU"
                          ? gelu_of(b, call, wide, call["a"])
                          : b.map(wide, "{0} * sigmoid({1} * {0})", call["a"], call.real("alpha"));
  return {b.map(call.dtype(), "{} * {}", gate, linear)};
}

Buffers shrink(Builder& b, const Call& call) {
  const DType type = call.dtype();
  const Buffer x = is_float(type) ? call["x"] : b.cast(DType::f64, call["x"]);
  return {b.cast(type, b.map(x->dtype, "{0} + {1} if {0} < -{2} else {0} - {1} if {0} > {2} else 0",
                             x, call.real("bias"), call.real("lambd")))};
}

Buffers where(Builder& b, const Call& call) {
  return {b.map(call["x"]->dtype, "{} if {} else {}", call["x"], call["condition"], call["y"])};
}

/// The operator's detail is what gives the type.
Values cast(Builder& b, const Call& call) {
  const std::string_view target = call.op().detail;
  if (const SmallType* small = call.small(target))
    return {{cast_to_small(b, *small, call["x"], call.flag("saturate")), small}};
  return {rounded_to(b, target == "to" ? call.type("to", {}) : call[target]->dtype, call["x"])};
}

Values bit_cast(Builder& b, const Call& call) {
  const SmallType* from = call.small("x");
  const SmallType* to = call.small("to");
  const DType type = to != nullptr ? DType::u8 : call.type("to", {});
  const auto bits = [](const SmallType* small, DType own) {
    return small != nullptr ? small->bits : 8 * size_of(own);
  };
  if (bits(from, call.dtype()) != bits(to, type)) fail("the two types must have one width");
  Buffer x = from != nullptr ? encoded(b, *from, call["x"]) : call["x"];
  if (x->dtype == DType::boolean || type == DType::boolean) {
    x = b.cast(type, x);
  } else {
    x = b.map(type, is_narrow_float(x->dtype) ? "bitcast({2}({0}), {1})" : "bitcast({0}, {1})", x,
              type, x->dtype);
  }
  return {{to != nullptr ? decoded(b, *to, x) : x, to}};
}

constexpr std::string_view kOldBroadcast = "axis@..6 broadcast=0@..6";

constexpr Operator kElementwiseOperators[] = {
    {"Abs", 6, "x:N", "", formula, "abs({})"},
    {"Acos", 7, "x:F", "", function<arc_cosine>},
    {"Acosh", 9, "x:F", "", function<area_cosine>},
    {"Add", 6, "a:N b:N", kOldBroadcast, aligned<formula>, "{} + {}"},
    {"And", 1, "a:B b:B", kOldBroadcast, aligned<formula>, "{} & {}"},
    {"Asin", 7, "x:F", "", function<arc_sine>},
    {"Asinh", 9, "x:F", "", function<area_sine>},
    {"Atan", 7, "x:F", "", formula, "atan2({}, 1)"},
    {"Atanh", 9, "x:F", "", function<area_tangent>},
    {"BitCast", 26, "x:T", "to:type", bit_cast},
    {"BitShift", 11, "a:I b:I", "direction=LEFT|RIGHT", shift},
    {"BitwiseAnd", 18, "a:I b:I", "", formula, "{} & {}"},
    {"BitwiseNot", 18, "x:I", "", formula, "~{}"},
    {"BitwiseOr", 18, "a:I b:I", "", formula, "{} | {}"},
    {"BitwiseXor", 18, "a:I b:I", "", formula, "{} ^ {}"},
    {"Cast", 6, "x:T", "to:type saturate=1@19.. round_mode=up|down|nearest@24..", cast, "to"},
    {"CastLike", 15, "x:T ~like:U", "saturate=1@19.. round_mode=up|down|nearest@24..", cast,
     "like"},
    {"Ceil", 6, "x:F", "", formula, "ceil({})"},
    {"Celu", 12, "x:F", "alpha=1", elu, "relu({0}) + min({2} * {1}, 0)"},
    {"Clip", 6, "x:N min:N?@11.. max:N?@11..", "min=-3.4028235e38@..10 max=3.4028235e38@..10",
     clip},
    {"Cos", 7, "x:F", "", formula, "cos({})"},
    {"Cosh", 9, "x:F", "", function<hyperbolic_cosine>},
    {"Div", 6, "a:N b:N", kOldBroadcast, aligned<divide>},
    {"Elu", 6, "x:F", "alpha=1", elu, "{2} * {1} if {0} < 0 else {0}"},
    {"Equal", 1, "a:T b:T", kOldBroadcast, aligned<predicate>, "{} == {}"},
    {"Erf", 9, "x:F", "", formula, "erf({})"},
    {"Exp", 6, "x:F", "", formula, "exp({})"},
    {"Expm1", 29, "x:F", "", formula, "expm1({})"},
    {"Floor", 6, "x:F", "", formula, "floor({})"},
    {"GeGLU", 29, "a:F b:F", "approximate=none|tanh", gated},
    {"Gelu", 20, "x:F", "approximate=none|tanh", gelu},
    {"Greater", 1, "a:N b:N", kOldBroadcast, aligned<predicate>, "{} > {}"},
    {"GreaterOrEqual", 12, "a:N b:N", "", predicate, "{} >= {}"},
    {"HardSigmoid", 6, "x:F", "alpha=0.2 beta=0.5", formula, "clamp({1} * {0} + {2}, 0, 1)"},
    {"HardSwish", 14, "x:F", "", formula, "{0} * clamp({0} * (1.0 / 6) + 0.5, 0, 1)"},
    {"IsInf", 10, "x:F", "detect_negative=1 detect_positive=1", is_infinite},
    {"IsNaN", 9, "x:F", "", predicate, "{0} != {0}"},
    {"LeakyRelu", 6, "x:F", "alpha=0.01", formula, "{1} * {0} if {0} < 0 else {0}"},
    {"Less", 1, "a:N b:N", kOldBroadcast, aligned<predicate>, "{} < {}"},
    {"LessOrEqual", 12, "a:N b:N", "", predicate, "{} <= {}"},
    {"Log", 6, "x:F", "", formula, "log({})"},
    {"Log1p", 29, "x:F", "", formula, "log1p({})"},
    {"Max", 6, "x:N*", "", variadic, "max({}, {})"},
    {"Mean", 6, "x:F*", "", mean_of_inputs, "{} + {}"},
    {"Min", 6, "x:N*", "", variadic, "min({}, {})"},
    {"Mish", 18, "x:F", "", mish},
    {"Mod", 10, "a:N b:N", "fmod=0", modulo},
    {"Mul", 6, "a:N b:N", kOldBroadcast, aligned<formula>, "{} * {}"},
    {"Neg", 6, "x:N", "", formula, "-{}"},
    {"Not", 1, "x:B", "", formula, "not {}"},
    {"Or", 1, "a:B b:B", kOldBroadcast, aligned<formula>, "{} | {}"},
    {"PRelu", 6, "x:N slope:N", "", aligned<prelu>, "{1} * {0} if {0} < 0 else {0}"},
    {"Pow", 1, "x:N y:M", kOldBroadcast, aligned<power>},
    {"Reciprocal", 6, "x:F", "", formula, "1 / {}"},
    {"Relu", 6, "x:N", "", formula, "relu({})"},
    {"Round", 11, "x:F", "", formula, "round({})"},
    {"Selu", 6, "x:F", "alpha=1.6732632 gamma=1.050701", elu,
     "{3} * ({0} if {0} > 0 else {2} * {1})"},
    {"Shrink", 9, "x:N", "bias=0 lambd=0.5", shrink},
    {"Sigmoid", 6, "x:F", "", formula, "sigmoid({})"},
    {"Sign", 9, "x:N", "", sign},
    {"Sin", 7, "x:F", "", formula, "sin({})"},
    {"Sinh", 9, "x:F", "", function<hyperbolic_sine>},
    {"Softplus", 1, "x:F", "", function<softplus>},
    {"Softsign", 1, "x:F", "", formula, "{0} / (1 + abs({0}))"},
    {"Sqrt", 6, "x:F", "", formula, "sqrt({})"},
    {"Sub", 6, "a:N b:N", kOldBroadcast, aligned<formula>, "{} - {}"},
    {"Sum", 6, "x:F*", "", variadic, "{} + {}"},
    {"SwiGLU", 28, "a:F b:F", "alpha=1", gated},
    {"Swish", 24, "x:F", "alpha=1", formula, "{0} * sigmoid({1} * {0})"},
    {"Tan", 7, "x:F", "", formula, "sin({0}) / cos({0})"},
    {"Tanh", 6, "x:F", "", formula, "tanh({})"},
    {"ThresholdedRelu", 10, "x:F", "alpha=1", formula, "{0} if {0} > {1} else 0"},
    {"Where", 9, "condition:B x:T y:T", "", where},
    {"Xor", 1, "a:B b:B", kOldBroadcast, aligned<formula>, "{} ^ {}"},
};

}  // namespace

Operators elementwise_operators() { return kElementwiseOperators; }

}  // namespace tw::onnx
