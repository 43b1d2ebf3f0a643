// In kernel text a literal or an index takes the type of what it meets. So one is written bare only
// where its place gives it the type that it has, and anywhere else under a cast.
#include "program/print.h"

#include <cmath>
#include <map>
#include <set>

#include "ir/equal.h"
#include "ir/precedence.h"
#include "ir/rewrite.h"
#include "program/dataflow.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Whether it takes its type from its place, if it is written bare.
bool adapts(const Expr& e) {
  if (const auto* choice = e.as<Select>())
    return adapts(choice->if_true) && adapts(choice->if_false);
  return e.as<Fit>() != nullptr || e.as<FloatImm>() != nullptr ||
         (as_int(e) && e.dtype() != DType::boolean);
}

std::string digits_of(const Expr& literal) {
  if (const auto whole = as_int(literal)) {
    return is_unsigned(literal.dtype()) ? std::to_string(static_cast<uint64_t>(*whole))
                                        : std::to_string(*whole);
  }
  const double value = literal.as<FloatImm>()->value;
  if (std::isnan(value)) return "nan";
  // A literal is read as an `f64` and then rounded.
  std::string text = fmt::format("{}", static_cast<float>(value));
  if (round_to(literal.dtype(), std::strtod(text.c_str(), nullptr)) != value)
    text = fmt::format("{}", value);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string bracketed(const std::vector<std::string>& items) {
  return items.empty() ? "" : fmt::format("[{}]", joined(items));
}

const Binary* as_ordering(const Expr& e) {
  const Binary* less = as_binary(e, BinaryOp::lt);
  return less != nullptr ? less : as_binary(e, BinaryOp::le);
}

class Printer {
 public:
  enum class Place : uint8_t { untyped, typed };

  std::string expr(const Expr& e, Place place = Place::untyped,
                   Precedence least = Precedence::choice) {
    const auto [text, precedence] = spell(e, place);
    return precedence < least ? "(" + text + ")" : text;
  }

  std::string kernel(const Program& program) {
    const auto sizes = mapped(program.sizes, [&](const Size& size) {
      const std::string& name = bind(size.var->id, size.var->name);
      const auto given = program.defaults.find(name);
      return given == program.defaults.end() ? name : fmt::format("{} = {}", name, given->second);
    });
    std::set<Buffer> declared;
    std::set<Buffer> overwritten;
    std::vector<std::string> outputs;
    for (const Output& output : program.outputs) {
      declared.insert(output.tensor);
      if (output.overwrites.defined()) {
        overwritten.insert(output.overwrites);
        names_[output.tensor->id] = name_of(output.overwrites);
      } else {
        outputs.push_back(declaration(output.tensor));
      }
    }
    std::vector<std::string> inputs;
    for (const Op& op : program.ops()) {
      name_of(op.tensor);
      if (op.as<Input>() != nullptr)
        inputs.push_back((overwritten.contains(op.tensor) ? "inout " : "") +
                         declaration(op.tensor));
    }
    std::string text = fmt::format("kernel {}{}({}) -> ({}) {{\n", program.name, bracketed(sizes),
                                   joined(inputs), joined(outputs));
    for (const Op& op : program.ops()) {
      if (op.as<Input>() == nullptr)
        text += fmt::format("  {};\n", definition(op, declared.contains(op.tensor)));
    }
    return text + "}\n";
  }

 private:
  struct Spelling {
    std::string text;
    Precedence precedence = Precedence::atom;
  };

  // Names.

  const std::string& bind(uint64_t id, const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", wanted, ++clashes_);
    return names_[id] = name;
  }

  std::string name_of(const Buffer& tensor) {
    return names_.contains(tensor->id) ? names_[tensor->id] : bind(tensor->id, tensor->name);
  }

  std::string declaration(const Buffer& tensor) {
    return fmt::format("{}: {}{}", name_of(tensor), tw::name_of(tensor->dtype),
                       bracketed(mapped(tensor->shape, [&](const Expr& e) { return expr(e); })));
  }

  std::vector<std::string> enter(const IndexRanges& ranges) {
    const bool outer = std::exchange(widens_, true);
    const auto bound = [&](const Expr& e) { return expr(e, Place::untyped, Precedence::bit_or); };
    auto texts = mapped(ranges, [&](const IndexRange& range) {
      const std::string start = range.start.defined() ? bound(range.start) + " <= " : "";
      const std::string end = bound(range.end);
      return fmt::format("{}{} < {}", start, bind(range.var->id, range.var->name), end);
    });
    widens_ = outer;
    return texts;
  }

  void leave(const IndexRanges& ranges) {
    for (const IndexRange& range : ranges) taken_.erase(names_.at(range.var->id));
  }

  // Definitions.

  std::string definition(const Op& op, bool is_declared) {
    if (const auto* define = op.as<Define>()) {
      const std::string left = name_of(op.tensor) + bracketed(enter(define->axes));
      const std::string right =
          is_declared ? expr(define->value, Place::typed) : intermediate(op, define->value);
      leave(define->axes);
      return fmt::format("{} = {}", left, right);
    }
    if (const auto* update = op.as<Update>()) {
      const bool is_local = !is_declared && !update->old.defined();
      return (is_local ? declaration(op.tensor) + ";\n  " : "") + scatter(op.tensor, *update);
    }
    const auto* view = op.as<View>();
    return fmt::format("{} = {}", declaration(op.tensor),
                       view != nullptr ? "view " + name_of(view->source) : "constant");
  }

  /// An intermediate has the type of its text, which is narrow only if that is a cast.
  std::string intermediate(const Op& op, const Expr& value) {
    const Buffer& tensor = op.tensor;
    const auto* wide = value.as<Cast>();
    const bool rounds = wide != nullptr && is_narrow_float(wide->value.dtype()) &&
                        value.dtype() == DType::f32 && as_element(value) == nullptr;
    if ((rounds ? wide->value : value).dtype() != tensor->dtype || is_scan(op))
      return cast_to(tensor->dtype, value).text;
    return expr(value, tensor->dtype == DType::i64 ? Place::typed : Place::untyped);
  }

  std::string scatter(const Buffer& tensor, const Update& update) {
    static constexpr std::array kAssignments = {"=", "+=", "*=", "max=", "min="};
    const bool copies = update.old.defined() && name_of(update.old) != name_of(tensor);
    const std::string ranges = joined(enter(update.over));
    std::string text = fmt::format(
        "{} {} {}{}{}", expr(update.target), kAssignments.at(static_cast<size_t>(update.combine)),
        expr(update.value, Place::typed), ranges.empty() ? "" : " for " + ranges,
        copies ? " from " + name_of(update.old) : "");
    leave(update.over);
    return text;
  }

  // Formulas.

  Spelling spell(const Expr& e, Place place) {
    if (const auto* var = e.as<Variable>())
      return {names_.contains(var->id) ? names_[var->id] : var->name};
    if (const auto* read = e.as<Load>()) {
      return {name_of(read->buffer) +
              bracketed(mapped(read->indices, [&](const Expr& i) { return subscript(i); }))};
    }
    if (const auto* node = e.as<Cast>()) {
      const bool only_widens = e.dtype() == DType::f32 && is_narrow_float(node->value.dtype());
      return only_widens ? spell(node->value, place) : cast_to(e.dtype(), node->value);
    }
    if (const auto* node = e.as<Fit>())
      return place == Place::typed ? spell(node->value, place) : cast_to(e.dtype(), node->value);
    if (const auto* node = e.as<Reduce>()) return reduction(*node);
    if (const std::optional<Logical> node = as_logical(e)) return spell(*node);
    if (const auto* node = e.as<Select>()) {
      const auto [a, b] = adapts(e) && place == Place::typed
                              ? std::pair(place, place)
                              : places_of(node->if_true, node->if_false);
      return choice(expr(node->if_true, a, Precedence::logical_or), node->condition,
                    expr(node->if_false, b));
    }
    if (e.as<Unary>() == nullptr && e.as<Binary>() == nullptr) return literal(e, place);
    const Spelling operation =
        e.as<Unary>() != nullptr ? spell(*e.as<Unary>()) : spell(*e.as<Binary>());
    const bool must_wrap = widens_ && is_integer(e.dtype()) && size_of(e.dtype()) < 8;
    return must_wrap ? call(tw::name_of(e.dtype()), operation.text) : operation;
  }

  static Spelling call(std::string_view name, const std::string& arguments) {
    return {fmt::format("{}({})", name, arguments)};
  }

  Spelling cast_to(DType type, const Expr& value) { return call(tw::name_of(type), expr(value)); }

  static Spelling literal(const Expr& e, Place place) {
    const std::string digits = digits_of(e);
    if (e.dtype() != DType::index && (place == Place::untyped || !adapts(e)))
      return call(tw::name_of(e.dtype()), digits);
    return {digits, digits[0] == '-' ? Precedence::sign : Precedence::atom};
  }

  /// Of two operands that meet, one must have a type of its own. A cast would make a `Fit` wrap.
  static std::pair<Place, Place> places_of(const Expr& a, const Expr& b) {
    if (!adapts(a) || !adapts(b)) return {Place::typed, Place::typed};
    return has_node<Fit>(a) ? std::pair(Place::typed, Place::untyped)
                            : std::pair(Place::untyped, Place::typed);
  }

  Spelling choice(const std::string& if_true, const Expr& condition, const std::string& if_false) {
    return {fmt::format("{} if {} else {}", if_true,
                        expr(condition, Place::untyped, Precedence::logical_or), if_false),
            Precedence::choice};
  }

  /// The sides of a choice are subscripts of their own.
  std::string subscript(const Expr& e, bool is_enclosed = false) {
    if (const auto* node = e.as<Fit>()) return subscript(node->value, is_enclosed);
    const bool outer = std::exchange(widens_, true);
    const auto* node = e.as<Select>();
    const std::string text = node == nullptr ? expr(e)
                                             : choice(subscript(node->if_true, true),
                                                      node->condition, subscript(node->if_false))
                                                   .text;
    widens_ = outer;
    return node != nullptr && is_enclosed ? "(" + text + ")" : text;
  }

  Spelling spell(const Unary& node) {
    const auto prefixed = [&](std::string_view word, Precedence level) {
      return Spelling{std::string(word) + expr(node.a, Place::untyped, level), level};
    };
    if (node.a.dtype() == DType::boolean) return prefixed("not ", Precedence::logical_not);
    if (node.op == UnaryOp::neg || node.op == UnaryOp::invert)
      return prefixed(tw::name_of(node.op), Precedence::sign);
    if (node.op != UnaryOp::popcount && node.op != UnaryOp::to_bits &&
        node.op != UnaryOp::from_bits)
      return call(tw::name_of(node.op), expr(node.a));
    // What works on bits takes its operand at its own width, even in a subscript.
    const bool outer = std::exchange(widens_, false);
    const std::string operand = expr(node.a);
    widens_ = outer;
    if (node.op == UnaryOp::popcount) return call("popcount", operand);
    return call("bitcast",
                fmt::format("{}, {}", operand, tw::name_of(result_of(node.op, node.a.dtype()))));
  }

  /// Of a function. `min` and `max` take any number.
  std::string arguments_of(const Binary& node) {
    const auto [a, b] = places_of(node.a, node.b);
    const Binary* inner = node.op == BinaryOp::atan2 ? nullptr : as_binary(node.a, node.op);
    return fmt::format("{}, {}", inner != nullptr ? arguments_of(*inner) : expr(node.a, a),
                       expr(node.b, b));
  }

  Spelling spell(const Binary& node) {
    const std::string_view word = tw::name_of(node.op);
    if (is_function(node.op)) return call(word, arguments_of(node));
    const Precedence own = precedence_of(node.op);
    const bool is_power = node.op == BinaryOp::pow;
    const auto [a, b] = places_of(node.a, node.b);
    const std::string left =
        expr(node.a, a, is_power || is_comparison(node.op) ? tighter_than(own) : own);
    const std::string right = expr(node.b, b, is_power ? Precedence::sign : tighter_than(own));
    const bool is_turned = (node.op == BinaryOp::lt || node.op == BinaryOp::le) &&
                           (stands_later(node.a, node.b) || node.a.as<FloatImm>() != nullptr);
    if (is_turned) return {fmt::format("{} >{} {}", right, word.substr(1), left), own};
    return {fmt::format("{} {} {}", left, word, right), own};
  }

  /// `a < b < c`, if `rest` begins by comparing what `first` ends with.
  std::optional<std::string> chain(const Expr& first, const Expr& rest) {
    const std::optional<Logical> more = as_logical(rest);
    const Binary* left = as_ordering(first);
    const Binary* right = as_ordering(more && more->runs_if ? more->a : rest);
    if (left == nullptr || right == nullptr || !equal(left->b, right->a) || adapts(left->b))
      return std::nullopt;
    const auto link = [&](const Binary& node) {
      return fmt::format("{} {} ", expr(node.a, Place::typed, Precedence::bit_or),
                         tw::name_of(node.op));
    };
    const auto tail = more ? chain(more->a, more->b)
                           : link(*right) + expr(right->b, Place::typed, Precedence::bit_or);
    return tail ? std::optional(link(*left) + *tail) : std::nullopt;
  }

  Spelling spell(const Logical& node) {
    if (const auto links = node.runs_if ? chain(node.a, node.b) : std::nullopt)
      return {*links, Precedence::comparison};
    const Precedence own = node.runs_if ? Precedence::logical_and : Precedence::logical_or;
    return {fmt::format("{} {} {}", expr(node.a, Place::untyped, own), node.runs_if ? "and" : "or",
                        expr(node.b, Place::untyped, tighter_than(own))),
            own};
  }

  Spelling reduction(const Reduce& node) {
    const std::string ranges = joined(enter(node.ranges));
    const bool outer = std::exchange(widens_, widens_ && !gives_position(node));
    const bool is_key = gives_position(node) && node.term.dtype() == DType::i64;
    const std::string term = expr(node.term, is_key ? Place::typed : Place::untyped);
    widens_ = outer;
    leave(node.ranges);
    return {fmt::format("{}({} for {}){}", word_for(node), term, ranges,
                        node.place.defined() ? bracketed({subscript(node.place)}) : "")};
  }

  std::map<uint64_t, std::string> names_;
  std::set<std::string> taken_;
  int clashes_ = 0;
  bool widens_ = false;  // In a subscript or a bound, the text computes every integer as an `i64`.
};

}  // namespace

std::string to_text(const Expr& formula) {
  return Printer().expr(formula, Printer::Place::untyped, Precedence::atom);
}

std::string to_text(const Program& program) { return Printer().kernel(program); }

}  // namespace tw::program
