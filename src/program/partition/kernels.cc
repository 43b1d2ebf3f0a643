#include "program/partition/kernels.h"

#include <algorithm>

#include "program/partition/groups.h"
#include "program/passes/passes.h"
#include "support/lists.h"

namespace tw::program {
namespace {

/// Constants, but for the copies that a call has to make in an output or before an update.
PerValue<bool> find_folded(const Program& graph) {
  Constancy is_constant(graph);
  PerValue<bool> folded;
  for (const Value value : graph.values()) folded[value] = is_constant(value);
  for (const Output& output : graph.outputs()) folded[storage_of(graph, output.value)] = false;
  for (const Value value : graph.values()) {
    if (graph[value].kind == Node::Kind::update && !is_constant(value))
      folded[storage_of(graph, value)] = false;
  }
  return folded;
}

/// The group as a graph of its own. Each input is labelled with the name of the value behind it.
Program extract(const Program& graph, const Group& group) {
  Program kernel = graph.without_nodes();
  std::map<Value, Value> now;
  for (const Value member : group) {
    Node node = graph[member];
    for (const Value operand : operands_of(node)) {
      if (now.contains(operand)) continue;
      now[operand] = kernel.input(name_of(storage_of(graph, operand)), graph[operand].dtype,
                                  graph[operand].shape);
    }
    if (node.kind == Node::Kind::update) node.source = now.at(node.source);
    edit_parts(node.definition, [&](Term& part) {
      if (const auto read = value_read(part)) part.word = name_of(now.at(*read));
    });
    now[member] = kernel.add(std::move(node));
  }
  kernel.output("y", now.at(group.back()));
  return kernel;
}

/// Writes a kernel's graph as text, with inputs "x0", "x1", ..., stages "s0", "s1", ... and "y".
class Writer {
 public:
  Writer(const Program& kernel, PerValue<bool>& folded, FusedKernel& fused)
      : kernel_(kernel), result_(kernel.outputs()[0].value), folded_(folded), fused_(fused) {}

  void write() && {
    PerValue<Uses> uses = uses_of(kernel_);
    const Node& last = kernel_[result_];
    const bool updates = last.kind == Node::Kind::update;
    names_[updates ? last.source : result_] = "y";
    for (const Value value : kernel_.values()) {
      if (kernel_[value].kind != Node::Kind::input) {
        define(value);
      } else if (!uses[value].readers.empty() && !names_.contains(value)) {
        take_input(value);
      }
    }
    (updates ? syntax_.inputs : syntax_.outputs).push_back(declaration("y", last));
    if (updates) syntax_.inputs.back().inout = true;
    for (const Size& size : kernel_.sizes()) {
      if (sizes_.contains(size.var->name)) syntax_.declared_sizes.push_back({{size.var->name}});
    }
    fused_.text = lang::to_text(syntax_);
  }

 private:
  Term extent(const Expr& e) {
    Term term = term_of(e);
    sizes_.merge(names_in(term));
    return term;
  }

  lang::TensorDeclaration declaration(const std::string& name, const Node& node) {
    return {{name}, node.dtype, mapped(node.shape, [&](const Expr& e) { return extent(e); })};
  }

  void take_input(Value value) {
    const std::string& name = names_[value] = fmt::format("x{}", syntax_.inputs.size());
    syntax_.inputs.push_back(declaration(name, kernel_[value]));
    const Value outside = *value_read({.kind = Term::Kind::read, .word = kernel_[value].label});
    fused_.operands.push_back(outside);
    if (folded_[outside] && !fused_.is_folded) fused_.constants.insert(name);
  }

  void define(Value value) {
    const Node& node = kernel_[value];
    lang::Definition definition = node.definition;
    definition.tensor.text = names_[value] =
        value == result_ ? "y" : fmt::format("s{}", syntax_.definitions.size());
    if (node.kind == Node::Kind::formula) {
      for (size_t axis = 0; axis < node.shape.size(); ++axis)
        definition.indices.push_back({{index_name(axis)}, std::nullopt, extent(node.shape[axis])});
      // The signature gives the result its type, and any other stage has that of its formula.
      if (value != result_ && (is_narrow_float(node.dtype) || adapts(definition.value)))
        definition.value = cast_term(node.dtype, std::move(definition.value));
    }
    edit_parts(definition, [&](Term& part) {
      if (part.kind == Term::Kind::name) sizes_.insert(part.word);
      if (part.word == kSelf) part.word = definition.tensor.text;
      if (const auto read = value_read(part)) part.word = names_.at(*read);
    });
    syntax_.definitions.push_back(std::move(definition));
  }

  const Program& kernel_;
  Value result_;
  PerValue<bool>& folded_;
  FusedKernel& fused_;
  std::map<Value, std::string> names_;
  std::set<std::string> sizes_;  // Among other names.
  lang::KernelSyntax syntax_ = {{"fused"}};
};

/// That of its first contraction or else its last node, and how many other labels it has.
std::string label_of(const Program& graph, const Group& group) {
  const auto main = std::ranges::find_if(group, [&](Value v) { return is_contraction(graph[v]); });
  std::set<std::string> labels;
  for (const Value member : group) labels.insert(graph[member].label);
  const std::string& label = graph[main == group.end() ? group.back() : *main].label;
  return labels.size() == 1 ? label : fmt::format("{} and {} more", label, labels.size() - 1);
}

}  // namespace

std::vector<FusedKernel> fuse(const Program& graph) {
  PerValue<bool> folded = find_folded(graph);
  std::vector<FusedKernel> kernels;
  for (const Group& group : group_nodes(graph, folded)) {
    const Value result = group.back();
    FusedKernel& fused = kernels.emplace_back();
    fused.label = label_of(graph, group);
    fused.is_folded = folded[result];
    const Program kernel = split_input_axes(merge_axes(inline_maps(extract(graph, group))));
    Writer(kernel, folded, fused).write();
    fused.glossary = Glossary(graph, group, fused.operands, fused.label);
    fused.operands.push_back(storage_of(graph, result));
  }
  return kernels;
}

}  // namespace tw::program
