#include "program/stages/to_func.h"

#include <span>

#include "analysis/blocks.h"
#include "program/dataflow.h"
#include "program/stages/deferred_checks.h"
#include "program/stages/translate.h"
#include "support/lists.h"

namespace tw::program {
namespace {

bool is_parameter(const Op& op) {
  return op.as<Input>() != nullptr || op.as<Constant>() != nullptr;
}

const Origins& origins_of(const Program& program) {
  static const Origins none(SourceText("", ""));
  return program.origins != nullptr ? *program.origins : none;
}

class FuncBuilder {
 public:
  /// Declares the sizes and the parameters.
  FuncBuilder(const Program& program, const SizeValues& values, const SizeRanges& ranges)
      : program_(program), origins_(origins_of(program)), stages_(func_, origins_.text()) {
    func_.name = program.name;
    for (const Size& size : program.sizes) {
      const std::string& name = size.var->name;
      const Interval range = ranges.contains(name) ? ranges.at(name) : Interval{size.lo, size.hi};
      if (!values.contains(name)) func_.sizes.push_back({size.var, range.lo, range.hi});
      bindings_.sizes[size.var->id] =
          values.contains(name) ? Expr(values.at(name)) : func_.sizes.back().var;
    }
    for (const Output& output : program.outputs) {
      if (output.overwrites.defined()) old_values_[output.tensor] = output.overwrites;
    }
    Translator translator(origins_, bindings_, stages_, func_);
    for (const Op& op : program.ops()) {
      if (!is_parameter(op)) continue;
      const auto is_own = [&](const auto& entry) { return entry.second == op.tensor; };
      declare(op.tensor, any_of(old_values_, is_own) ? ParamRole::inout : ParamRole::input,
              translator);
    }
    for (const Output& output : program.outputs) {
      if (!output.overwrites.defined()) declare(output.tensor, ParamRole::output, translator);
    }
  }

  void make_constants(const std::set<std::string>& names) {
    for (size_t i = 0; i < declared_.size(); ++i) {
      Param& param = func_.params[i];
      const std::string& name = param.buffer->name;
      if (!names.contains(name)) continue;
      const Offset at = origins_.find(declared_[i]).at;
      if (param.role == ParamRole::inout)
        origins_.text().fail(at, "'{}' is changed in place, so it cannot be a constant", name);
      param.role = ParamRole::constant;
      for (const Expr& extent : param.buffer->shape) {
        for (const Var& size : variables_of(extent)) {
          origins_.text().fail(at, "the constant '{}' needs a value for the size '{}'", name,
                               size->name);
        }
      }
    }
  }

  void define_stages() {
    for (const Output& output : program_.outputs) {
      if (!output.overwrites.defined()) continue;
      const Buffer now = bindings_.tensors[output.tensor] = bindings_.tensors.at(output.overwrites);
      func_.old_values.push_back({Buffer(now->name + ".old", now->dtype, now->shape), now});
      bindings_.tensors[output.overwrites] = func_.old_values.back().buffer;
    }
    Translator translator(origins_, bindings_, stages_, func_);
    for (const std::span<const Op> ops : components_of(program_)) {
      if (is_scan(ops[0])) {
        translator.define_scan(ops);
      } else if (!is_parameter(ops[0])) {
        translator.define(ops[0], old_values_[ops[0].tensor]);
      }
    }
    settle_checks(stages_, func_);
    func_.body = stages_.take_body();
  }

  Func take() { return std::move(func_); }

 private:
  void declare(const Buffer& tensor, ParamRole role, Translator& translator) {
    int dimension = 0;
    std::vector<Expr> shape = mapped(tensor->shape, [&](const Expr& extent) {
      return translator.parameter_extent(extent, origins_.find(tensor, dimension++));
    });
    const Buffer buffer =
        stages_.new_buffer(tensor->name, tensor->dtype, std::move(shape), origins_.find(tensor).at);
    func_.params.push_back({buffer, role});
    declared_.push_back(tensor);
    bindings_.tensors[tensor] = buffer;
  }

  const Program& program_;
  const Origins& origins_;
  Func func_;
  Bindings bindings_;
  Stages stages_;
  std::vector<Buffer> declared_;  // The program's tensor for each parameter.
  std::map<Buffer, Buffer> old_values_;
};

Func plain_loops(const Program& program, const SizeValues& values, const SizeRanges& ranges,
                 const std::set<std::string>& constants) {
  FuncBuilder builder(program, values, ranges);
  builder.make_constants(constants);
  builder.define_stages();
  return builder.take();
}

/// The names of the tensors whose stages use an open size, or read one that does.
std::set<std::string> stages_with_open_sizes(const Func& func) {
  std::set<std::string> names;
  visit<Block>(func.body, [&](const Block& block) {
    const Stmt whole = block;
    const auto is_named = [&](const Buffer& source) { return names.contains(source->name); };
    if (any_of(func.sizes, [&](const Size& size) { return uses(whole, size.var); }) ||
        any_of(sources_of(block), is_named))
      names.insert(target_of(block)->name);
  });
  return names;
}

}  // namespace

Func signature_of(const Program& program) { return FuncBuilder(program, {}, {}).take(); }

Func to_func(const Instance& instance) {
  Func func = plain_loops(instance.program, instance.values, instance.ranges, instance.constants);
  for (Size& size : func.sizes) {
    if (instance.typical.contains(size.var->name))
      size.typical = instance.typical.at(size.var->name);
  }
  func.strided = instance.strided;
  if (instance.whole_range.empty()) return func;
  SizeValues common = instance.values;
  SizeRanges open;
  for (const Size& size : instance.whole_range) {
    common.erase(size.var->name);
    open[size.var->name] = {size.lo, size.hi};
  }
  const std::set<std::string> varying =
      stages_with_open_sizes(plain_loops(instance.program, common, open, instance.constants));
  for (Temp& temp : func.temps) temp.per_call = varying.contains(temp.buffer->name);
  return func;
}

}  // namespace tw::program
