// Recurrent layers. Each is one scan, after a product that takes in all the inputs at once.
#include <cctype>

#include "front/onnx/call.h"
#include "front/operators/products.h"
#include "support/lists.h"

namespace tw::onnx {
namespace {

struct Activation {
  std::string_view name;
  std::string_view formula;  ///< A pattern over the argument, alpha and beta.
  /// Their defaults, if it takes them.
  std::optional<double> alpha;
  std::optional<double> beta;
};

constexpr Activation kActivations[] = {
    {"Affine", "{1} * {0} + {2}", 1, 0},
    {"Elu", "relu({0}) + {1} * (exp(min({0}, 0)) - 1)", 1},
    {"HardSigmoid", "clamp({1} * {0} + {2}, 0, 1)", 0.2, 0.5},
    {"LeakyRelu", "relu({0}) + {1} * min({0}, 0)", 0.01},
    {"Relu", "relu({0})"},
    {"ScaledTanh", "{1} * tanh({2} * {0})", 1, 1},
    {"Sigmoid", "sigmoid({0})"},
    {"Softplus", "relu({0}) + log(1 + exp(-abs({0})))"},
    {"Softsign", "{0} / (1 + abs({0}))"},
    {"Tanh", "tanh({0})"},
    {"ThresholdedRelu", "0 if {0} <= {1} else {0}", 1},
};

/// Exporters write the names in either case.
Activation activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Activation& each : kActivations) {
    if (std::ranges::equal(each.name, name, {}, lower, lower)) return each;
  }
  fail("'{}' is not one of ONNX's activations", name);
}

/// Those of one direction. The alphas and the betas go in turn to the activations that take one.
std::vector<Activation> activations_of(const Call& call, size_t direction) {
  std::vector<std::string> names = {"Sigmoid", "Tanh", "Tanh"};
  if (call.op().name == "GRU") names.pop_back();
  if (call.op().name == "RNN") names = {"Tanh"};
  const std::vector<std::string> stated = call.words("activations");
  if (stated.empty()) return mapped(names, activation_named);
  if (stated.size() < (direction + 1) * names.size()) fail("'activations' is too short");
  std::vector<Activation> all = mapped(stated, activation_named);
  for (const auto& [list, parameter] : {std::pair("activation_alpha", &Activation::alpha),
                                        std::pair("activation_beta", &Activation::beta)}) {
    const std::vector<double> values = call.reals(list);
    auto next = values.begin();
    for (Activation& each : all) {
      if (each.*parameter && next != values.end()) each.*parameter = *next++;
    }
  }
  return {all.data() + direction * names.size(), all.data() + all.size()};
}

/// One direction of an RNN, a GRU or an LSTM.
///
/// A scan is one tensor, [rows, batch, columns]. Its first row is the initial state. Each step of
/// time then adds a row of gates, which reads the state, and a row of state, which reads both.
class Direction {
 public:
  Direction(Builder& b, const Call& call, Buffer x, size_t number, bool is_reversed)
      : b_(b),
        call_(call),
        wide_(arithmetic_type(call.dtype())),
        number_(number),
        activations_(activations_of(call, number)),
        is_reversed_(is_reversed),
        steps_(b.extent(x, 0)),
        batch_(b.extent(x, 1)),
        hidden_(b.extent(call["r"], 2)),
        columns_(b.extent(call["r"], 1)),
        recurrent_(own_part("r")) {
    x = in_own_order(x);
    projected_ = matrix_product(b, wide_, {x}, {own_part("w")}, false, true);
    if (call.has("bias")) {
      const Buffer bias = own_part("bias");
      late_bias_ = slice(b, bias, 0, columns_, columns_);
      projected_ = b.map(wide_, "{} + {}", projected_, slice(b, bias, 0, 0, columns_));
    }
    const std::string_view name = call.op().name;
    rows_ = name == "RNN" ? plain() : name == "GRU" ? gated() : long_short_term();
  }

  /// [time, batch, hidden]
  Buffer outputs() const {
    const std::string state = read(rows_, {index(0) * 2 + 2, index(1), index(2)});
    return in_own_order(
        b_.define(wide_, {steps_, batch_, hidden_}, guarded(state, within(index(0)), 0)));
  }
  /// [batch, hidden]. An LSTM's cell is its second state.
  Buffer last_state(int which) const {
    return view(b_, rows_, {batch_, hidden_}, {steps_ * 2, index(0), index(1) + hidden_ * which});
  }

 private:
  Buffer own_part(std::string_view name) const {
    const Dims shape = part(b_.shape(call_[name]), 1, rank_of(call_[name]));
    return view(b_, call_[name], shape, Pieces{number_} + indices(shape.size()));
  }

  Buffer in_own_order(const Buffer& x) const {
    if (!is_reversed_) return x;
    return call_.has("lengths") ? reversed_within(b_, x, 0, call_["lengths"], 1)
                                : reversed(b_, x, 0);
  }

  std::vector<std::string> within(const Expr& time) const {
    if (!call_.has("lengths")) return {};
    return {text("{} < i64({}[i1])", time, call_["lengths"])};
  }

  std::string activate(size_t which, std::string argument) const {
    // An LSTM's last activation takes the cell, which is not clipped.
    if (call_.has("clip") && which < 2) {
      argument = text("clamp({0}, -{1}, {1})", argument, call_.real("clip"));
    }
    const Activation& activation = activations_[which];
    return text("({})", text(activation.formula, text("({})", argument),
                             activation.alpha.value_or(0), activation.beta.value_or(0)));
  }

  static Expr time() { return floor_div(index(0) - 1, 2); }
  static std::string earlier(int rows, const Expr& column) {
    return read("self", {index(0) - rows, index(1), column});
  }
  std::string input(const Expr& column) const {
    return read(projected_, {time(), index(1), column});
  }

  /// The recurrent weights of a column times `state`, a formula over the index `k`.
  std::string recur(const std::string& state, const Expr& column, std::string_view k) const {
    const std::string sum =
        text("sum({0} * {1} for {2} < {3})", state, read(recurrent_, {column, k}), k, hidden_);
    return late_bias_ ? text("({} + {})", sum, read(*late_bias_, {column})) : sum;
  }
  std::string recur() const { return recur(earlier(1, new_var("k0")), index(2), "k0"); }

  Buffer scan(const std::string& gates, const std::string& state, int states) const {
    const auto initial = [&](std::string_view name) {
      if (!call_.has(name)) return b_.define(wide_, {batch_, hidden_}, "0.0");
      const Buffer given =
          call_.flag("layout") ? transpose(b_, call_[name], {1, 0, 2}) : call_[name];
      return b_.cast(wide_, view(b_, given, {batch_, hidden_}, Pieces{number_} + indices(2)));
    };
    Buffer first = initial("initial_h");
    if (states == 2) first = concatenate(b_, {first, initial("initial_c")}, 1);
    return b_.define(wide_, {steps_ * 2 + 1, batch_, columns_},
                     "({0}) if i0 % 2 == 1 else 0 if i2 >= {1} else {2}[i1, i2] if i0 < 2 else {3}",
                     gates, hidden_ * states, first,
                     guarded(text("({})", state), within(time()), earlier(2, index(2))));
  }

  Buffer plain() const {
    return scan(text("{} + {}", input(index(2)), recur()), activate(0, earlier(1, index(2))), 1);
  }

  /// The gates are the update, the reset and the candidate's share of the old state.
  Buffer gated() const {
    const Expr candidate = index(2) + hidden_ * 2;
    const std::string gate = activate(0, text("{} + {}", input(index(2)), recur()));
    std::string third = "0";
    std::string share;
    if (call_.flag("linear_before_reset")) {
      third = recur(earlier(1, new_var("k1")), index(2), "k1");
      share = text("{} * {}", earlier(1, index(2) + hidden_), earlier(1, candidate));
    } else {
      const Expr k = new_var("k1");
      share = recur(text("{} * {}", earlier(1, k + hidden_), earlier(2, k)), candidate, "k1");
    }
    return scan(text("{} if i2 < {} else {}", gate, hidden_ * 2, third),
                text("(1 - {0}) * {1} + {0} * {2}", earlier(1, index(2)),
                     activate(1, text("{} + {}", input(candidate), share)), earlier(2, index(2))),
                1);
  }

  /// The gates are the input, the output, the forgetting and the cell's.
  Buffer long_short_term() const {
    const Expr unit = floor_mod(index(2), hidden_);
    const std::string old_cell = earlier(2, unit + hidden_);
    const auto gate = [&](int which, const std::string& cell) {
      std::string sum = earlier(1, unit + hidden_ * which);
      if (call_.has("peepholes")) {
        sum +=
            text(" + {} * {}", read(call_["peepholes"], {number_, unit + hidden_ * which}), cell);
      }
      return activate(0, sum);
    };
    const std::string admitted = gate(0, old_cell);
    const std::string kept =
        call_.flag("input_forget") ? text("(1 - {})", admitted) : gate(2, old_cell);
    const std::string cell = text("({} * {} + {} * {})", kept, old_cell, admitted,
                                  activate(1, earlier(1, unit + hidden_ * 3)));
    return scan(text("{} + {}", input(index(2)), recur()),
                text("{} * {} if i2 < {} else {}", gate(1, cell), activate(2, cell), hidden_, cell),
                2);
  }

  Builder& b_;
  const Call& call_;
  DType wide_;
  size_t number_;
  std::vector<Activation> activations_;
  bool is_reversed_;
  Expr steps_;
  Expr batch_;
  Expr hidden_;
  Expr columns_;
  Buffer recurrent_;
  std::optional<Buffer> late_bias_;
  Buffer projected_{};
  Buffer rows_{};
};

void check_layer(const Builder& b, const Call& call, const Buffer& x, size_t directions) {
  const Buffer recurrent = call.of_rank("r", 3);
  const Expr hidden = call.has("hidden_size") ? call.extent("hidden_size") : b.extent(recurrent, 2);
  const Expr columns = hidden * std::ssize(call.op().detail);
  const Expr batch = b.extent(x, 1);
  const Dims state =
      call.flag("layout") ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  const auto check = [&](std::string_view name, const Dims& shape) {
    if (call.has(name)) call.of_shape(name, shape);
  };
  check("w", {directions, columns, b.extent(x, 2)});
  check("r", {directions, columns, hidden});
  check("bias", {directions, columns * 2});
  check("lengths", {batch});
  check("initial_h", state);
  check("initial_c", state);
  check("peepholes", {directions, hidden * 3});
}

/// The operator's detail has a letter for each gate.
Buffers recurrent_layer(Builder& b, const Call& call) {
  Buffer x = call.of_rank("x", 3);
  const bool is_batch_first = call.flag("layout");
  if (is_batch_first) x = transpose(b, x, {1, 0, 2});
  const size_t count = call.word("direction") == "bidirectional" ? 2 : 1;
  check_layer(b, call, x, count);
  const auto directions = mapped(axes_between(0, count), [&](size_t number) {
    return Direction(b, call, x, number, number == 1 || call.word("direction") == "reverse");
  });
  const auto stacked = [&](size_t axis, FunctionRef<Buffer(const Direction&)> result) {
    const Buffers parts = mapped(directions, [&](const Direction& direction) {
      const Buffer own = result(direction);
      const Dims shape = b.shape(own);
      return b.reshape(own, part(shape, 0, axis) + Dims{1} + part(shape, axis, shape.size()));
    });
    return b.cast(call.dtype(), concatenate(b, parts, axis));
  };
  const Buffer y = stacked(1, [](const Direction& direction) { return direction.outputs(); });
  Buffers results = {is_batch_first ? transpose(b, y, {2, 0, 1, 3}) : y};
  for (int which = 0; which < (call.op().name == "LSTM" ? 2 : 1); ++which) {
    results.push_back(stacked(is_batch_first ? 1 : 0, [&](const Direction& direction) {
      return direction.last_state(which);
    }));
  }
  return results;
}

/// [batch, time, stated * size] as [batch, time, heads, size], with each head repeated to get
/// there.
Buffer repeated_heads(Builder& b, Buffer x, const Expr& stated, const Expr& heads) {
  x = split_axis(b, b.cast(DType::f32, x), 2, stated);
  const Expr repeats = b.divided(heads, stated, "the number of heads");
  return view_along(b, x, 2, heads, floor_div(index(2), repeats));
}

/// The state before each token and after the last: [batch, time + 1, heads, key size, value size].
Buffer linear_states(Builder& b, const Call& call, const Buffer& k, const Buffer& v) {
  const Dims own = b.shape(k);
  const Dims state = {own[0], own[2], own[3], b.extent(v, 3)};
  const std::string_view rule = call.word("update_rule");
  if (call.has("decay") != rule.starts_with("gated") ||
      call.has("beta") != rule.ends_with("delta")) {
    fail("'decay' and 'beta' do not suit the rule '{}'", rule);
  }
  const Pieces token = {index(0), index(1) - 1, index(2)};
  std::optional<Buffer> decay;
  if (call.has("decay")) {
    decay = b.map(DType::f32, "exp({})", repeated_heads(b, call["decay"], own[2], own[2]));
    b.require_stretches({*decay}, own);
  }
  const auto decayed = [&](const Expr& row) {
    const std::string before = read("self", token + Pieces{row, index(4)});
    return decay ? text("{} * {}", before, b.stretched({*decay}, own, token + Pieces{row}))
                 : before;
  };
  std::string written = read(v, token + Pieces{index(4)});
  if (call.has("beta")) {
    const Aligned beta = {b.cast(DType::f32, call["beta"])};
    b.require_stretches(beta, part(own, 0, 3));
    Ranges rows;
    const Expr row = rows.add(own[3]);
    written = text("({} * ({} - {}))", b.stretched(beta, part(own, 0, 3), token), written,
                   rows.reduce("sum", text("{} * {}", decayed(row), read(k, token + Pieces{row}))));
  }
  std::string first = "0";
  if (call.has("past_state")) {
    first = read(b.cast(DType::f32, call.of_shape("past_state", state)),
                 Pieces{index(0)} + indices(2, 5));
  }
  return b.define(DType::f32, Dims{own[0], own[1] + 1} + part(state, 1, 4),
                  "{} + {} * {} if i1 > 0 else {}", decayed(index(3)),
                  read(k, token + Pieces{index(3)}), written, first);
}

Buffers linear_attention(Builder& b, const Call& call) {
  for (const Buffer& input : call.inputs())
    b.require_rank(input, 3, input == call.optional("past_state") ? 4 : 3, "an input");
  const Expr stated = call.has("v_num_heads") ? call.extent("v_num_heads") : 0;
  const Expr state_heads = is_const(stated, 0) ? call.extent("kv_num_heads") : stated;
  const Expr heads = is_const(stated, 0) ? call.extent("q_num_heads") : stated;
  const Buffer q = repeated_heads(b, call["q"], call.extent("q_num_heads"), heads);
  const Buffer k = repeated_heads(b, call["k"], call.extent("kv_num_heads"), state_heads);
  const Buffer v = repeated_heads(b, call["v"], state_heads, state_heads);
  const Dims own = b.shape(q);
  const Expr size = b.extent(v, 3);
  b.require_shape(k, {own[0], own[1], state_heads, own[3]}, "'k'");
  b.require_shape(v, {own[0], own[1], state_heads, size}, "'v'");

  const Buffer states = linear_states(b, call, k, v);
  const Buffer sums =
      b.define(DType::f32, {own[0], own[1], heads, size},
               "sum({}[i0, i1, i2, k0] * {}[i0, i1 + 1, {}, k0, i3] for k0 < {})", q, states,
               floor_div(index(2), b.divided(heads, state_heads, "the number of heads")), own[3]);
  const Piece scale =
      call.real("scale") != 0 ? Piece(call.real("scale")) : text("rsqrt({})", own[3]);
  const Buffer y = b.cast(call.dtype(), b.map(DType::f32, "{} * {}", sums, scale));
  const DType kept = call.optional("past_state").value_or(y)->dtype;
  const Buffer last = view(b, states, {own[0], state_heads, own[3], size},
                           Pieces{index(0), own[1]} + indices(1, 4));
  return {b.reshape(y, {own[0], own[1], heads * size}), b.cast(kept, last),
          b.cast(kept, slice(b, states, 1, 1, own[1]))};
}

constexpr std::string_view kLayerInputs = "x:F w:F r:F bias:F? lengths:I? initial_h:F?";

constexpr Operator kRecurrenceOperators[] = {
    {"GRU", 7, kLayerInputs,
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size layout=0@14.. linear_before_reset=0",
     recurrent_layer, "zrh", "y y_h"},
    {"LSTM", 7, "x:F w:F r:F bias:F? lengths:I? initial_h:F? initial_c:F? peepholes:F?",
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size input_forget=0 layout=0@14..",
     recurrent_layer, "iofc", "y y_h y_c"},
    {"LinearAttention", 27, "q:F k:F v:F past_state:G? decay:F? beta:F?",
     "chunk_size=64 kv_num_heads q_num_heads scale=0 update_rule=gated_delta|linear|gated|delta "
     "v_num_heads=0@29..",
     linear_attention, "", "y present_state states@29..", "It keeps the state of every token."},
    {"RNN", 7, kLayerInputs,
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size layout=0@14..",
     recurrent_layer, "i", "y y_h"},
};

}  // namespace

Operators recurrence_operators() { return kRecurrenceOperators; }

}  // namespace tw::onnx
