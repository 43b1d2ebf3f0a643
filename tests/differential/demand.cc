#include "differential/demand.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "front/lang/check.h"
#include "front/lang/parser.h"
#include "support/function_ref.h"
#include "support/lists.h"

namespace tw::differential {
namespace {

using lang::Term;
using Kind = Term::Kind;
using Names = std::map<std::string, double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestExact = 1 << 24;

struct Ended {
  Outcome::Kind kind;
};

double exact(double value) {
  if (!(std::abs(value) <= kLargestExact)) throw Ended{Outcome::Kind::inexact};
  return value;
}

double combined(const std::string& word, double a, double b) {
  if (word == "+" || word == "sum") return exact(a + b);
  if (word == "-") return exact(a - b);
  if (word == "*") return exact(a * b);
  if (word == "//") return std::floor(a / b);
  if (word == "%") return a - b * std::floor(a / b);
  if (word == "max" || word == "|") return std::max(a, b);
  if (word == "min" || word == "&") return std::min(a, b);
  TW_CHECK(word.empty());
  return b;
}

double identity_of(const std::string& word) {
  if (word == "max" || word == "min") return word == "max" ? -kInfinity : kInfinity;
  return word == "*" ? 1 : 0;
}

bool holds(const std::string& relation, double a, double b) {
  if (relation == "!=") return a != b;
  return a == b ? relation.ends_with('=') : relation[0] == (a < b ? '<' : '>');
}

class Evaluator {
 public:
  Evaluator(const Program& program, const Values& inputs) : text_(program.text(), "fuzz") {
    kernel_ = lang::parse_file(text_).kernels.at(0);
    lang::check(kernel_, text_);
    for (const auto& [name, size] : program.sizes) sizes_[name] = static_cast<double>(size);
    for (const TensorText& tensor : program.tensors) {
      Elements& own = tensors_[tensor.name];
      own.shape = mapped(tensor.shape, [&](const auto& size) { return program.sizes.at(size); });
      own.is_result = tensor.role >= TensorText::Role::output;
      if (inputs.contains(tensor.name)) own.given = inputs.at(tensor.name);
    }
    for (const lang::Definition& definition : kernel_.definitions) {
      // A definition's text may bring tensors of its own.
      const auto [entry, is_new] = tensors_.try_emplace(definition.tensor.text);
      entry->second.definition = &definition;
      if (!is_new) continue;
      entry->second.shape = mapped(definition.indices, [&](const lang::Range& range) {
        return program.sizes.at(range.end.value().word);
      });
    }
  }

  Values results() {
    Values all;
    for (const lang::Definition& definition : kernel_.definitions) {
      Elements& tensor = tensors_.at(definition.tensor.text);
      if (!tensor.is_result) continue;
      if (definition.scatter) scatter(definition, tensor);
      std::vector<double>& own = all[definition.tensor.text];
      for (int64_t at = 0; at < tensor.shape[0] * tensor.shape[1]; ++at)
        own.push_back(element(tensor, at));
    }
    return all;
  }

 private:
  struct Elements {
    std::vector<int64_t> shape;
    bool is_result = false;
    std::vector<double> given;
    const lang::Definition* definition = nullptr;
    std::map<int64_t, double> known;
  };
  struct Place {
    const lang::Definition* definition;
    Names names;
  };

  double element(Elements& tensor, int64_t at) {
    if (const auto found = tensor.known.find(at); found != tensor.known.end()) return found->second;
    const lang::Definition& definition = *tensor.definition;
    Place place = {&definition, sizes_};
    int64_t rest = at;
    for (size_t d = tensor.shape.size(); d-- > 0; rest /= tensor.shape[d])
      place.names[definition.indices[d].index.text] = static_cast<double>(rest % tensor.shape[d]);
    return tensor.known[at] = value(definition.value, place);
  }

  void scatter(const lang::Definition& definition, Elements& target) {
    std::string word = definition.scatter->assignment.text;
    word.pop_back();
    for (int64_t at = 0; at < target.shape[0] * target.shape[1]; ++at)
      target.known[at] = target.given.empty() ? identity_of(word) : target.given[at];
    each_point(definition.indices, {&definition, sizes_}, [&](const Place& place) {
      double& own = target.known[position(target, definition.scatter->subscripts, place)];
      own = combined(word, own, value(definition.value, place));
    });
  }

  void each_point(std::span<const lang::Range> ranges, Place place,
                  FunctionRef<void(const Place&)> visit) {
    if (ranges.empty()) {
      visit(place);
      return;
    }
    const lang::Range& range = ranges[0];
    const auto start = static_cast<int64_t>(range.start ? value(*range.start, place) : 0);
    const auto end = static_cast<int64_t>(value(range.end.value(), place));
    for (int64_t index = start; index < end; ++index) {
      place.names[range.index.text] = static_cast<double>(index);
      each_point(ranges.subspan(1), place, visit);
    }
  }

  int64_t position(const Elements& tensor, const std::vector<Term>& subscripts,
                   const Place& place) {
    int64_t at = 0;
    for (size_t d = 0; d < subscripts.size(); ++d) {
      const auto index = static_cast<int64_t>(value(subscripts[d], place));
      if (index < 0 || index >= tensor.shape[d]) throw Ended{Outcome::Kind::fails};
      at = at * tensor.shape[d] + index;
    }
    return at;
  }

  double read(const Term& term, const Place& place) {
    Elements& tensor = tensors_.at(term.word);
    const int64_t at = position(tensor, term.operands, place);
    const lang::Definition* writer = tensor.definition;
    const bool is_old =
        writer == nullptr ||
        (!tensor.given.empty() &&
         (place.definition < writer || (place.definition == writer && !writer->scatter)));
    return exact(is_old ? tensor.given[at] : element(tensor, at));
  }

  double reduction(const Term& term, const Place& place) {
    std::vector<double> terms;
    each_point(term.ranges, place,
               [&](const Place& inner) { terms.push_back(value(term.operands[0], inner)); });
    if (!term.word.starts_with("arg")) {
      double result = identity_of(term.word);
      for (const double own : terms) result = combined(term.word, result, own);
      return exact(result);
    }
    std::vector<std::pair<double, size_t>> order;
    order.reserve(terms.size());
    for (const double key : terms)
      order.emplace_back(term.word == "argsort" ? key : -key, order.size());
    std::ranges::sort(order);
    const double rank = term.word == "argmax" ? 0 : value(term.operands[1], place);
    if (rank < 0 || rank >= static_cast<double>(order.size())) throw Ended{Outcome::Kind::fails};
    return static_cast<double>(order[static_cast<size_t>(rank)].second);
  }

  /// `min` or `max` of any number of operands.
  double folded(const Term& term, const Place& place) {
    double result = identity_of(term.word);
    for (const Term& operand : term.operands)
      result = combined(term.word, result, value(operand, place));
    return result;
  }

  double value(const Term& term, const Place& place) {
    const auto operand = [&](size_t i) { return value(term.operands[i], place); };
    switch (term.kind) {
      case Kind::integer: return static_cast<double>(term.integer);
      case Kind::real: return term.real;
      case Kind::name: return place.names.at(term.word);
      case Kind::read: return read(term, place);
      case Kind::prefix: return (term.word == "not" ? 1 : 0) - operand(0);
      case Kind::infix: return combined(term.word, operand(0), operand(1));
      case Kind::logical: return operand((operand(0) != 0) == (term.word == "and") ? 1 : 0);
      case Kind::comparison:
        for (size_t i = 0; i < term.relations.size(); ++i) {
          if (!holds(term.relations[i].text, operand(i), operand(i + 1))) return 0;
        }
        return 1;
      case Kind::choice: return operand(operand(1) != 0 ? 0 : 2);
      case Kind::call:
        if (term.operands.size() == 1) return operand(0);
        if (term.word == "clamp") return std::min(std::max(operand(0), operand(1)), operand(2));
        return folded(term, place);
      case Kind::type:
      case Kind::where: break;
      case Kind::reduction: return reduction(term, place);
    }
    internal_error("unknown kind of term");
  }

  SourceText text_;
  lang::KernelSyntax kernel_;
  Names sizes_;
  std::map<std::string, Elements> tensors_;
};

}  // namespace

Outcome evaluate_on_demand(const Program& program, const Values& inputs) {
  try {
    return {.results = Evaluator(program, inputs).results()};
  } catch (const Ended& ended) {
    return {ended.kind};
  }
}

}  // namespace tw::differential
