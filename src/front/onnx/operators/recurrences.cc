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
    {"Elu", "relu({0}) + {1} * expm1(min({0}, 0))", 1},
    {"HardSigmoid", "clamp({1} * {0} + {2}, 0, 1)", 0.2, 0.5},
    {"LeakyRelu", "relu({0}) + {1} * min({0}, 0)", 0.01},
    {"Relu", "relu({0})"},
    {"ScaledTanh", "{1} * tanh({2} * {0})", 1, 1},
    {"Sigmoid", "sigmoid({0})"},
    {"Softplus", "relu({0}) + log1p(exp(-abs({0})))"},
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

/// One direction of an RNN, a GRU or an LSTM: a scan of its gates and its states.
///
/// Each is [time + 1, batch, columns]. The extra row has the initial state. It is the first row, or
/// in reverse the last. A sequence that is shorter than the others keeps its state past its end.
class Direction {
 public:
  Direction(Builder& b, const Call& call, const Buffer& x, size_t number, bool is_reversed)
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
        recurrent_(own_part("r")),
        projected_(matrix_product(b, wide_, {x}, {own_part("w")}, false, true)) {
    if (call.has("bias")) {
      const Buffer bias = own_part("bias");
      late_bias_ = slice(b, bias, 0, columns_, columns_);
      projected_ = b.map(wide_, "{} + {}", projected_, slice(b, bias, 0, 0, columns_));
    }
    const std::string_view name = call.op().name;
    states_ = name == "RNN" ? plain() : name == "GRU" ? gated() : long_short_term();
  }

  /// [time, batch, hidden]
  Buffer outputs() const {
    const std::string state = read_along(states_[0], 0, index(0) + (is_reversed_ ? 0 : 1));
    return b_.define(wide_, {steps_, batch_, hidden_}, guarded(state, within(index(0)), 0));
  }
  /// [batch, hidden]. An LSTM's cell is its second state.
  Buffer last_state(int which) const {
    return view(b_, states_[which], {batch_, hidden_},
                {is_reversed_ ? 0 : steps_, index(0), index(1)});
  }

 private:
  Buffer own_part(std::string_view name) const {
    const Dims shape = part(b_.shape(call_[name]), 1, rank_of(call_[name]));
    return view(b_, call_[name], shape, Pieces{number_} + indices(shape.size()));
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

  Buffer declare(const Expr& columns) const {
    return b_.declare(wide_, {steps_ + 1, batch_, columns});
  }

  /// Of the row that is being defined.
  Expr time() const { return is_reversed_ ? index(0) : index(0) - 1; }
  std::string input(const Expr& column) const {
    return read(projected_, {time(), index(1), column});
  }
  static std::string now(const Buffer& tensor, const Expr& column = index(2)) {
    return read(tensor, {index(0), index(1), column});
  }
  std::string before(const Buffer& state, const Expr& column = index(2)) const {
    return read(state, {index(0) + (is_reversed_ ? 1 : -1), index(1), column});
  }

  /// The recurrent weights of a column times `state`, a formula over the index "k0".
  std::string recur(const std::string& state, const Expr& column) const {
    const std::string sum =
        text("sum({} * {} for k0 < {})", state, read(recurrent_, {column, "k0"}), hidden_);
    return late_bias_ ? text("({} + {})", sum, read(*late_bias_, {column})) : sum;
  }
  std::string recur(const Buffer& state) const {
    return recur(before(state, new_var("k0")), index(2));
  }

  /// The formula of a tensor that has `step` in each row but the extra one.
  std::string stepping(const std::string& step, const std::string& first = "0") const {
    return text("({}) if {} else {}", step, is_reversed_ ? text("i0 < {}", steps_) : "i0 > 0",
                first);
  }

  /// The same for a state, which starts from the input of that name.
  std::string carrying(const Buffer& state, const std::string& step, std::string_view name) const {
    std::string first = "0";
    if (call_.has(name)) {
      first = read(b_.computed_in(wide_, call_[name]), call_.flag("layout")
                                                           ? Pieces{index(1), number_, index(2)}
                                                           : Pieces{number_, index(1), index(2)});
    }
    return stepping(guarded(text("({})", step), within(time()), before(state)), first);
  }

  Buffers plain() const {
    const Buffer h = declare(hidden_);
    const std::string step = activate(0, text("{} + {}", input(index(2)), recur(h)));
    b_.define_joint({h}, {carrying(h, step, "initial_h")});
    return {h};
  }

  /// The columns are those of the update, the reset and the candidate.
  Buffers gated() const {
    const Buffer h = declare(hidden_);
    const Expr candidate = index(2) + hidden_ * 2;
    const auto state = [&](const std::string& update, const std::string& share) {
      const std::string fresh = activate(1, text("{} + {}", input(candidate), share));
      return carrying(h, text("(1 - {0}) * {1} + {0} * {2}", update, fresh, before(h)),
                      "initial_h");
    };
    const bool resets_last = call_.flag("linear_before_reset");
    const Buffer sums = declare(resets_last ? columns_ : hidden_ * 2);
    const auto gate = [&](int which) {
      const Expr column = index(2) + hidden_ * which;
      return activate(0, text("{} + {}", input(column), now(sums, column)));
    };
    if (resets_last) {
      const std::string share = text("{} * {}", gate(1), now(sums, candidate));
      b_.define_joint({sums, h}, {stepping(recur(h)), state(gate(0), share)});
      return {h};
    }
    const Buffer reset = declare(hidden_);
    b_.define_joint({sums, reset, h},
                    {stepping(recur(h)), stepping(text("{} * {}", gate(1), before(h))),
                     state(gate(0), recur(now(reset, new_var("k0")), candidate))});
    return {h};
  }

  /// The gates are the input, the output, the forgetting and the cell's.
  Buffers long_short_term() const {
    const Buffer sums = declare(columns_);
    const Buffer c = declare(hidden_);
    const Buffer h = declare(hidden_);
    const auto gate = [&](int which, const std::string& cell) {
      const Expr column = index(2) + hidden_ * which;
      std::string sum = now(sums, column);
      if (call_.has("peepholes"))
        sum += text(" + {} * {}", read(call_["peepholes"], {number_, column}), cell);
      return activate(0, sum);
    };
    const std::string admitted = gate(0, before(c));
    const std::string kept =
        call_.flag("input_forget") ? text("(1 - {})", admitted) : gate(2, before(c));
    const std::string cell = text("{} * {} + {} * {}", kept, before(c), admitted,
                                  activate(1, now(sums, index(2) + hidden_ * 3)));
    b_.define_joint(
        {sums, c, h},
        {stepping(text("{} + {}", input(index(2)), recur(h))), carrying(c, cell, "initial_c"),
         carrying(h, text("{} * {}", gate(1, now(c)), activate(2, now(c))), "initial_h")});
    return {h, c};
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
  Buffer projected_;
  std::optional<Buffer> late_bias_;
  Buffers states_;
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
  for (int which = 0; which < (call.op().name.ends_with("LSTM") ? 2 : 1); ++which) {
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
    {"GRU", 3, kLayerInputs,
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size layout=0@14.. linear_before_reset=0 output_sequence=0@..6",
     recurrent_layer, "zrh", "y y_h"},
    {"LSTM", 1, "x:F w:F r:F bias:F? lengths:I? initial_h:F? initial_c:F? peepholes:F?",
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size input_forget=0 layout=0@14.. output_sequence=0@..6",
     recurrent_layer, "iofc", "y y_h y_c"},
    {"LinearAttention", 27, "q:F k:F v:F past_state:G? decay:F? beta:F?",
     "chunk_size=64 kv_num_heads q_num_heads scale=0 update_rule=gated_delta|linear|gated|delta "
     "v_num_heads=0@29..",
     linear_attention, "", "y present_state states@29..", "It keeps the state of every token."},
    {"RNN", 1, kLayerInputs,
     "activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional "
     "hidden_size layout=0@14.. output_sequence=0@..6",
     recurrent_layer, "i", "y y_h"},
};

}  // namespace

Operators recurrence_operators() { return kRecurrenceOperators; }

}  // namespace tw::onnx
