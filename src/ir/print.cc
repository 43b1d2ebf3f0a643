#include "ir/print.h"

#include <fmt/core.h>

#include <array>
#include <map>

#include "ir/intrinsic.h"
#include "ir/precedence.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

class Printer {
 public:
  /// With a `place`, prints only the way to it, and underlines it.
  explicit Printer(Stmt place = {}) : place_(std::move(place)) {}

  std::string take() { return std::move(text_); }

  std::string expr(const Expr& e, Precedence around = Precedence::choice) {
    if (!e.defined()) return "none";
    const auto [text, precedence] = spell(e);
    return precedence < around ? "(" + text + ")" : text;
  }

  void stmt(const Stmt& s) {
    if (place_.defined() && !leads_to_place(s)) return;
    if (!s.defined()) {
      line("pass");
    } else if (const auto* sequence = s.as<Seq>()) {
      for (const Stmt& child : sequence->stmts) stmt(child);
    } else {
      compound(s);
    }
  }

  void func(const Func& f) {
    const auto sizes = mapped(f.sizes, [&](const Size& size) { return bind(size.var); });
    static constexpr std::array kRoles = {"", "const ", "out ", "packed ", "inout "};
    const auto params = mapped(f.params, [&](const Param& param) {
      return kRoles.at(static_cast<size_t>(param.role)) + declare(param.buffer);
    });
    line(fmt::format("func {}{}({}):", f.name, sizes.empty() ? "" : "[" + joined(sizes) + "]",
                     joined(params)));
    ++depth_;
    if (!is_const(f.call_arena_bytes, 0) || !is_const(f.worker_arena_bytes, 0)) {
      line(fmt::format("reserve call_arena({}), worker_arena({})", expr(f.call_arena_bytes),
                       expr(f.worker_arena_bytes)));
    }
    for (const Temp& each : f.temps) temp(each);
    stmt(f.body);
    --depth_;
  }

  void kernel(const DeviceFunc& k) {
    const auto params = mapped(k.params, [&](const Param& param) {
      return (param.role == ParamRole::output ? "out " : "") + declare(param.buffer);
    });
    line(fmt::format("kernel {}({}) grid({}) block({}):", k.name, joined(params),
                     list({k.grid.begin(), k.grid.end()}), list({k.block.begin(), k.block.end()})));
    ++depth_;
    for (const auto& [buffer, offset] : k.shared) {
      line(fmt::format("shared {} at {}", declare(buffer), offset));
    }
    stmt(k.body);
    --depth_;
  }

 private:
  using Spelling = std::pair<std::string, Precedence>;

  std::string list(const std::vector<Expr>& items) {
    return joined(mapped(items, [&](const Expr& e) { return expr(e); }));
  }

  Spelling call(std::string_view name, const std::vector<Expr>& arguments) {
    return {fmt::format("{}({})", name, list(arguments)), Precedence::atom};
  }

  std::string element(const Buffer& buffer, const std::vector<Expr>& indices,
                      const Expr& mask = {}) {
    if (indices.empty()) return buffer->name;
    return fmt::format("{}[{}{}]", buffer->name, list(indices),
                       mask.defined() ? "; mask " + expr(mask) : "");
  }

  static Spelling constant(const Expr& e) {
    std::string text;
    if (const auto* real = e.as<FloatImm>()) {
      text = e.dtype() == DType::f64 ? fmt::format("{}", real->value)
                                     : fmt::format("{}", static_cast<float>(real->value));
      if (text.find_first_of(".en") == std::string::npos) text += ".0";
    } else if (const int64_t value = *as_int(e); e.dtype() == DType::boolean) {
      text = value != 0 ? "true" : "false";
    } else {
      text = is_unsigned(e.dtype()) ? std::to_string(static_cast<uint64_t>(value))
                                    : std::to_string(value);
    }
    return {text, text[0] == '-' ? Precedence::sign : Precedence::atom};
  }

  Spelling spell(const Unary& node, bool logical) {
    if (logical) return {"not " + expr(node.a, Precedence::logical_not), Precedence::logical_not};
    if (node.op != UnaryOp::neg && node.op != UnaryOp::invert)
      return call(name_of(node.op), {node.a});
    return {std::string(name_of(node.op)) + expr(node.a, Precedence::sign), Precedence::sign};
  }

  Spelling spell(const Binary& node, bool logical) {
    std::string_view op = name_of(node.op);
    if (is_function(node.op)) return call(op, {node.a, node.b});
    Precedence level = precedence_of(node.op);
    if (logical && (node.op == BinaryOp::bit_and || node.op == BinaryOp::bit_or)) {
      level = node.op == BinaryOp::bit_and ? Precedence::logical_and : Precedence::logical_or;
      op = node.op == BinaryOp::bit_and ? "and" : "or";
    }
    const Precedence left =
        level == Precedence::comparison || level == Precedence::power ? tighter_than(level) : level;
    return {fmt::format("{} {} {}", expr(node.a, left), op, expr(node.b, tighter_than(level))),
            level};
  }

  Spelling spell(const Expr& e) {
    const bool logical = e.dtype() == DType::boolean;
    if (const auto* v = e.as<Variable>()) {
      return {names_.contains(v->id) ? names_[v->id] : v->name, Precedence::atom};
    }
    if (const auto* node = e.as<Unary>()) return spell(*node, logical);
    if (const auto* node = e.as<Binary>()) return spell(*node, logical);
    if (const auto* node = e.as<Cast>()) return call(name_of(e.dtype()), {node->value});
    if (const auto* node = e.as<Select>()) {
      return {fmt::format("{} if {} else {}", expr(node->if_true, Precedence::logical_or),
                          expr(node->condition, Precedence::logical_or), expr(node->if_false)),
              Precedence::choice};
    }
    if (const auto* node = e.as<Load>()) {
      return {element(node->buffer, node->indices, node->mask), Precedence::atom};
    }
    if (const auto* node = e.as<CheckedIndex>())
      return call("checked", {node->value, node->extent});
    if (const auto* node = e.as<Ramp>()) return call("ramp", {node->base, node->stride, e.lanes()});
    if (const auto* node = e.as<Broadcast>()) {
      return call(fmt::format("x{}", e.lanes()), {node->value});
    }
    if (const auto* node = e.as<Shuffle>()) {
      std::vector<Expr> arguments = {node->a, node->b};
      append(arguments, node->picks);
      return call("shuffle", arguments);
    }
    if (const auto* node = e.as<ReduceLanes>()) {
      return call(fmt::format("{}_lanes", name_of(node->reducer)), {node->value});
    }
    if (const auto* node = e.as<MulAdd>()) return call("mul_add", {node->a, node->b, node->c});
    if (const auto* node = e.as<Instruction>()) return call(node->intrinsic->name, node->arguments);
    if (const auto* node = e.as<Context>()) {
      static constexpr std::array kNames = {"call_arena", "worker_arena", "stream"};
      return call(kNames.at(static_cast<size_t>(node->kind)), node->arguments);
    }
    if (const auto* node = e.as<ThreadIndex>())
      return {std::string(name_of(node->axis)), Precedence::atom};
    if (const auto* node = e.as<WarpShuffle>()) {
      return call("shuffle_xor", {node->value, node->lane_mask});
    }
    if (const auto* node = e.as<Fit>()) return call("fit_" + to_string(e.type()), {node->value});
    if (const auto* node = e.as<Reduce>()) return call(name_of(node->reducer), {node->term});
    return constant(e);
  }

  /// Gives `var` a name that nothing else in scope has.
  std::string bind(const Var& var, std::string_view prefix = "") {
    std::string name = std::string(prefix) + var->name;
    while (contains(in_scope_, name)) name += '\'';
    in_scope_.push_back(name);
    return names_[var->id] = name;
  }

  std::string declare(const Buffer& buffer) {
    return fmt::format("{}: {}[{}]", buffer->name, name_of(buffer->dtype), list(buffer->shape));
  }

  void temp(const Temp& t) {
    std::string text = fmt::format("{} {}", t.scope == Scope::global ? "temp" : name_of(t.scope),
                                   declare(t.buffer));
    if (!t.layout.to.empty()) {
      text += fmt::format(" layout({}) -> ({})", list({t.layout.from.begin(), t.layout.from.end()}),
                          list(t.layout.to));
    }
    if (t.pad_value.defined()) text += " pad " + expr(t.pad_value);
    for (const auto& [dimension, factor, offset] : t.alignments) {
      text += fmt::format(" stride[{}] % {} == {}", dimension, factor, offset);
    }
    if (t.rolls) text += " rolling";
    line(text + attributes(t.staging));
  }

  static std::string attributes(const Staging& staging) {
    std::string text = staging.swizzle == Swizzle::none ? "" : " swizzled";
    if (staging.pipeline_depth == 1) return text;
    return fmt::format("{} pipeline({})", text, staging.pipeline_depth);
  }

  static std::string notes(const std::vector<Annotation>& annotations) {
    std::string text;
    for (const auto& [key, value] : annotations) text += fmt::format(" @{}={}", key, value);
    return text;
  }

  std::string header(const For& loop) {
    std::string text = fmt::format("for {} < {}", bind(loop.var), expr(loop.extent));
    if (loop.kind != LoopKind::serial) text = fmt::format("{} {}", name_of(loop.kind), text);
    if (loop.intrinsic != nullptr) text += fmt::format(" tensorized({})", loop.intrinsic->name);
    for (const auto& [buffer, distance] : loop.prefetches) {
      text += distance == PrefetchHint::kFollowing
                  ? fmt::format(" prefetch_following({})", buffer->name)
                  : fmt::format(" prefetch({}, {})", buffer->name, distance);
    }
    return text + notes(loop.annotations) + ":";
  }

  std::string header(const Block& block) {
    static constexpr std::array kRoles = {"block", "init", "update", "tile"};
    const auto axes = mapped(block.axes, [&](const Axis& axis) {
      return fmt::format("{}{} < {} = {}", axis.kind == AxisKind::reduction ? "reduce " : "",
                         bind(axis.var, "v"), expr(axis.extent), expr(axis.binding));
    });
    return fmt::format("{} {}({}){}{}:", kRoles.at(static_cast<size_t>(block.role)), block.name,
                       joined(axes), block.guard.empty() ? "" : " where " + list(block.guard),
                       notes(block.annotations));
  }

  std::string header(const Stmt& s) {
    if (const auto* loop = s.as<For>()) return header(*loop);
    if (const auto* block = s.as<Block>()) return header(*block);
    if (const auto* store = s.as<Store>()) {
      static constexpr std::array kAssignments = {
          "=", "+=", "*=", "max=", "min=", "argsort=", "argsort_descending="};
      return fmt::format("{}{} {} {}", store->streaming ? "stream " : "",
                         element(store->buffer, store->indices, store->mask),
                         kAssignments.at(static_cast<size_t>(store->reducer)), expr(store->value));
    }
    if (const auto* branch = s.as<If>()) return "if " + expr(branch->condition) + ":";
    if (const auto* let = s.as<Let>()) return "let " + bind(let->var) + " = " + expr(let->value);
    if (const auto* team = s.as<Team>()) return "team(" + expr(team->iterations) + "):";
    if (const auto* fetch = s.as<Prefetch>()) {
      return "prefetch " + element(fetch->buffer, fetch->indices);
    }
    if (const auto* step = s.as<TileStep>()) {
      static constexpr std::array kNames = {"zero_tile", "load_tile", "store_tile"};
      std::vector<Expr> arguments = step->tiles;
      if (step->first.defined()) append(arguments, std::array{step->first, step->stride});
      return call(step->kind == TileStep::multiply ? step->intrinsic->name : kNames.at(step->kind),
                  arguments)
          .first;
    }
    if (s.as<Allocate>() == nullptr) return gpu_statement(s);
    const Allocate& memory = *s.as<Allocate>();
    const std::string text = (memory.shared ? "allocate shared " : "allocate ") +
                             declare(memory.buffer) + attributes(memory.staging);
    return memory.arena.defined() ? text + " at " + expr(memory.arena) + " + " + expr(memory.offset)
                                  : text;
  }

  std::string gpu_statement(const Stmt& s) {
    const auto at = [&](const Address& place) { return element(place.buffer, {place.index}); };
    if (const auto* launch = s.as<Launch>()) {
      const auto names = mapped(launch->arguments, [](const Buffer& b) { return b->name; });
      return fmt::format("launch #{}({}) on {}", launch->kernel, joined(names),
                         expr(launch->stream));
    }
    if (const auto* barrier = s.as<Barrier>()) {
      return barrier->orders_global ? "barrier global" : "barrier";
    }
    if (const auto* copy = s.as<Copy>()) {
      return fmt::format("{}copy x{} {} = {}{}", copy->asynchronous ? "async " : "", copy->count,
                         at(copy->to), at(copy->from),
                         copy->condition.defined() ? " if " + expr(copy->condition) : "");
    }
    if (const auto* fence = s.as<Fence>()) {
      static constexpr std::array kNames = {"commit",          "wait({})",
                                            "commit_products", "wait_products({})",
                                            "begin_products",  "publish_shared"};
      return fmt::format(fmt::runtime(kNames.at(static_cast<size_t>(fence->kind))), fence->pending);
    }
    if (const auto* settle = s.as<Settle>()) return "settle " + settle->registers.buffer->name;
    if (const auto* fetch = s.as<MatrixLoad>()) {
      return fmt::format("load_matrix x{}{} {} = {}", fetch->count,
                         fetch->transposed ? " transposed" : "", at(fetch->to), at(fetch->from));
    }
    const MatrixMultiply& step = *s.as<MatrixMultiply>();
    return fmt::format("{} {}= {}{}({}, {})", at(step.c), step.overwrites ? "" : "+",
                       step.intrinsic->name, step.count > 1 ? fmt::format(" x{}", step.count) : "",
                       at(step.a), at(step.b));
  }

  void compound(const Stmt& s) {
    const size_t names_before = in_scope_.size();
    const std::string first = header(s);
    line(first);
    const int indent = first.back() == ':' ? 1 : 0;
    if (s.same_as(place_)) {
      line(std::string(first.size(), '^'));
    } else if (const auto* branch = s.as<If>()) {
      indented(branch->then_body, 1);
      if (branch->else_body.defined()) {
        line("else:");
        indented(branch->else_body, 1);
      }
    } else {
      each_child(s, [&](const Stmt& body) { indented(body, indent); });
    }
    in_scope_.resize(names_before);
  }

  void indented(const Stmt& body, int by) {
    depth_ += by;
    stmt(body);
    depth_ -= by;
  }

  bool leads_to_place(const Stmt& s) const {
    bool found = false;
    visit_stmts(s, [&](const Stmt& inner) { found = found || inner.same_as(place_); });
    return found;
  }

  void line(const std::string& content) { text_ += std::string(2 * depth_, ' ') + content + '\n'; }

  Stmt place_;
  std::string text_;
  size_t depth_ = 0;
  std::map<uint64_t, std::string> names_;
  std::vector<std::string> in_scope_;
};

}  // namespace

std::string to_string(Type type) {
  const std::string scalar(name_of(type.scalar));
  return type.lanes == 1 ? scalar : scalar + "x" + std::to_string(type.lanes);
}

std::string to_string(const Expr& e) { return Printer().expr(e); }

std::string to_string(const Stmt& s) {
  Printer printer;
  printer.stmt(s);
  return printer.take();
}

std::string to_string(const Func& func) {
  Printer printer;
  printer.func(func);
  return printer.take();
}

std::string to_string(const DeviceFunc& kernel) {
  Printer printer;
  printer.kernel(kernel);
  return printer.take();
}

std::string to_string(const LoweredKernel& module) {
  std::string text = module.prepare.body.defined() ? to_string(module.prepare) + "\n" : "";
  text += to_string(module.run);
  for (size_t i = 0; i < module.kernels.size(); ++i) {
    text += fmt::format("\n#{} {}", i, to_string(module.kernels[i]));
  }
  return text;
}

std::string underline(const Func& func, const Stmt& place) {
  Printer printer(place);
  printer.stmt(func.body);
  return printer.take();
}

}  // namespace tw
