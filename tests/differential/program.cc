#include "differential/program.h"

#include "support/lists.h"

namespace tw::differential {
namespace {

using Role = TensorText::Role;

/// Drops the tensors that no output needs.
Program pruned(Program program) {
  std::string needed;
  for (size_t i = program.tensors.size(); i-- > 0;) {
    const TensorText& tensor = program.tensors[i];
    if (tensor.role >= Role::output || needed.find(tensor.name) != std::string::npos) {
      needed += tensor.definition;
    } else {
      program.tensors.erase(program.tensors.begin() + static_cast<ptrdiff_t>(i));
    }
  }
  return program;
}

}  // namespace

std::string Program::text() const {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string body;
  for (const TensorText& tensor : tensors) {
    const std::string declaration =
        fmt::format("{}: {}{}", tensor.name, name_of(tensor.dtype),
                    tensor.shape.empty() ? "" : "[" + joined(tensor.shape) + "]");
    if (tensor.role <= Role::constant) inputs.push_back(declaration);
    if (tensor.role == Role::inout) inputs.push_back("inout " + declaration);
    if (tensor.role == Role::output) outputs.push_back(declaration);
    if (tensor.role >= Role::intermediate) body += "  " + tensor.definition + "\n";
  }
  return fmt::format("kernel f[{}]({}) -> ({}) {{\n{}}}\n",
                     joined(mapped(sizes, [](const auto& size) { return size.first; })),
                     joined(inputs), joined(outputs), body);
}

program::Instance Program::instance() const {
  SizeValues fixed = sizes;
  for (const std::string& name : open) fixed.erase(name);
  std::set<std::string> constants;
  for (const TensorText& tensor : tensors) {
    if (tensor.role == Role::constant) constants.insert(tensor.name);
  }
  return KernelSource::parse(text()).instance(fixed, constants);
}

std::string Program::settings() const {
  std::vector<std::string> parts = mapped(sizes, [&](const auto& size) {
    return fmt::format("{} = {}{}", size.first, size.second,
                       open.contains(size.first) ? " (open)" : "");
  });
  for (const TensorText& tensor : tensors) {
    if (tensor.role == Role::constant) parts.push_back(tensor.name + " is constant");
  }
  return joined(parts);
}

std::vector<Program> simpler_programs(const Program& program) {
  std::vector<Program> simpler;
  if (pruned(program).tensors.size() < program.tensors.size()) simpler.push_back(pruned(program));
  for (size_t i = program.tensors.size(); i-- > 0;) {
    const Role role = program.tensors[i].role;
    if (role == Role::input) continue;
    Program given = program;
    given.tensors[i].role = Role::input;
    given.tensors[i].definition.clear();
    simpler.push_back(pruned(given));
    if (role != Role::intermediate) continue;
    Program ending = program;
    ending.tensors.resize(i + 1);
    ending.tensors[i].role = Role::output;
    simpler.push_back(pruned(ending));
  }
  for (const auto& [name, value] : program.sizes) {
    if (program.open.contains(name)) simpler.emplace_back(program).open.erase(name);
    for (const int64_t smaller : std::set<int64_t>{1, value / 2, value - 1}) {
      if (smaller > 0 && smaller < value) simpler.emplace_back(program).sizes[name] = smaller;
    }
  }
  return simpler;
}

}  // namespace tw::differential
