#include "program/gradient/gradient.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <utility>

#include "analysis/find.h"
#include "ir/build.h"
#include "program/dataflow.h"
#include "program/gradient/cancellation.h"
#include "program/gradient/chain_rule.h"
#include "program/gradient/order.h"
#include "program/gradient/parts.h"
#include "program/origins.h"
#include "program/rewrites/drafts.h"
#include "program/verify.h"
#include "support/lists.h"

namespace tw::program {
namespace {

class Differentiator {
 public:
  explicit Differentiator(const Program& kernel) : kernel_(kernel), made_(kernel.without_ops()) {}

  Program run(const std::vector<std::string>& wrt) && {
    const std::vector<Buffer> inputs = inputs_named(wrt);
    active_.insert(inputs.begin(), inputs.end());
    declare_inputs();
    for (const std::span<const Op> ops : components_of(kernel_)) {
      if (ops[0].as<Input>() == nullptr) add_forward(ops);
    }
    pass_over_what_cancels();
    for (const Group& group : std::views::reverse(groups_)) add_backward(group);
    made_.outputs.clear();
    for (const Buffer& input : inputs) {
      const Buffer result = gradient_port(input);
      adjoints_.collect_into(result, shares_[input]);
      made_.outputs.push_back({result->name, result});
    }
    made_.name += "_grad";
    made_.origins = nullptr;
    return after("gradient", in_order_of_need(made_));
  }

 private:
  /// A definition or a scan, with the parts that were taken out of its formulas.
  struct Group {
    std::vector<Op> scan;    ///< As the derivatives take them, reading the parts.
    std::vector<Op> others;  ///< Each after those that it reads.
  };

  template <class... Args>
  [[noreturn]] void refuse(const Buffer& tensor, fmt::format_string<const Args&...> format,
                           const Args&... args) const {
    kernel_.origins->text().fail(kernel_.origins->find(tensor).at, format, args...);
  }

  std::vector<Buffer> inputs_named(const std::vector<std::string>& wrt) const {
    for (const Output& output : kernel_.outputs) {
      if (!output.overwrites.defined()) continue;
      refuse(output.overwrites,
             "a kernel that changes '{}' in place has no gradient; give the new value to an output",
             output.name);
    }
    if (!any_of(kernel_.outputs, [](const Output& o) { return is_float(o.tensor->dtype); }))
      fail("the kernel '{}' has no float output, and so no gradient", kernel_.name);
    if (wrt.empty()) fail("name at least one input of '{}' to take a gradient by", kernel_.name);
    const auto inputs = filtered(kernel_.ops(), [](const Op& op) { return op.as<Input>(); });
    const auto names = mapped(inputs, [](const Op& op) { return op.tensor->name; });
    return mapped(wrt, [&](const std::string& name) {
      if (!contains(names, name)) {
        fail("the kernel '{}' has no input named '{}'; it has {}{}", kernel_.name, name,
             names.empty() ? "none" : joined(names), suggestion(name, names));
      }
      if (std::ranges::count(wrt, name) > 1) fail("the gradient by '{}' is asked for twice", name);
      const Buffer& input = inputs[std::ranges::find(names, name) - names.begin()].tensor;
      if (!is_float(input->dtype))
        refuse(input, "'{}' is {}, but only floats have gradients", name, name_of(input->dtype));
      return input;
    });
  }

  /// A parameter of the new kernel. An intermediate of that name gives way when it is printed.
  Buffer gradient_port(const Buffer& tensor) const {
    std::vector<std::string> taken =
        mapped(made_.sizes, [](const Size& size) { return size.var->name; });
    for (const Op& op : made_.ops()) {
      if (op.as<Input>() != nullptr) taken.push_back(op.tensor->name);
    }
    append(taken, mapped(made_.outputs, [](const Output& output) { return output.name; }));
    return {gradient_name(tensor->name, taken), tensor->dtype, tensor->shape};
  }

  void declare_inputs() {
    for (const Op& op : kernel_.ops()) {
      if (op.as<Input>() != nullptr) made_.add(op);
    }
    for (const Output& output : kernel_.outputs) {
      if (!is_float(output.tensor->dtype)) continue;
      const Buffer given = made_.add({gradient_port(output.tensor)});
      const auto* define = kernel_[output.tensor].as<Define>();
      const IndexRanges axes = define != nullptr ? define->axes : new_axes(given->shape);
      shares_[output.tensor].push_back(
          {with_ranges({}, axes), indices_of(axes), element(given, indices_of(axes))});
    }
  }

  /// The bits of a float can make another in any way, so that no rule gives its gradient.
  void follow_bits(const Op& op) {
    const auto has_bits = [&](const Expr& e) {
      return any_node<Load>(e, [&](const Load& read) { return bits_.contains(read.buffer); }) ||
             any_node<Unary>(e, [&](const Unary& node) {
               return node.op == UnaryOp::to_bits && is_active(node.a, active_);
             });
    };
    const Expr value = formulas_of(op).back();
    if (!is_float(op.tensor->dtype) && has_bits(value)) bits_.insert(op.tensor);
    if (any_node<Unary>(value,
                        [&](auto& n) { return n.op == UnaryOp::from_bits && has_bits(n.a); }))
      refuse(op.tensor, "'{}' makes a float from the bits of another, which has no gradient",
             op.tensor->name);
  }

  /// Marks the ops, which may read one another, if one of them passes the test or reads a marked
  /// tensor.
  static void spread(std::set<Buffer>& marked, std::span<const Op> ops,
                     FunctionRef<bool(const Expr&)> test) {
    const auto is_marked = [&](const Op& op) {
      return any_of(formulas_of(op), test) ||
             any_of(operands_of(op), [&](const Buffer& own) { return marked.contains(own); });
    };
    if (!any_of(ops, is_marked)) return;
    for (const Op& op : ops) marked.insert(op.tensor);
  }

  void note_dependence(std::span<const Op> ops) {
    spread(active_, ops, [](const Expr&) { return false; });
    spread(fallible_, ops, [](const Expr& e) { return looks_up(e); });
    for (const Op& op : ops) {
      if (!is_float(op.tensor->dtype)) active_.erase(op.tensor);
    }
  }

  void require_exact_values(const Op& op) const {
    // The winner is found by its value, and a sum that is taken again may round differently.
    const auto rounds = [](const Reduce& node) {
      return is_float(node.term.dtype()) && node.reducer <= Reducer::prod;
    };
    const auto* update = op.as<Update>();
    if (update != nullptr && update->combine >= Reducer::max &&
        any_node<Reduce>(update->value, rounds)) {
      refuse(op.tensor,
             "'{}' takes the extreme of a reduction over sparse rows, which has no gradient as it "
             "stands; define the reduction as a tensor of its own",
             op.tensor->name);
    }
  }

  /// A scan stays as it is, and its parts are computed again after it.
  void add_forward(std::span<const Op> ops) {
    note_dependence(ops);
    for (const Op& op : ops) follow_bits(op);
    const bool scans = is_scan(ops[0]);
    if (scans || !active_.contains(ops[0].tensor)) {
      for (const Op& op : ops) made_.add(op);
    }
    const size_t first = made_.ops().size();
    Group& group = groups_.emplace_back();
    for (const Op& op : ops) {
      if (!active_.contains(op.tensor)) continue;
      Op split = with_named_parts(namer_, op, active_);
      require_exact_values(split);
      if (scans) {
        group.scan.push_back(std::move(split));
      } else {
        made_.add(std::move(split));
      }
    }
    append(group.others, std::span(made_.ops()).subspan(first));
    for (const Op& op : group.others) note_dependence({&op, 1});
  }

  void pass_over_what_cancels() {
    made_.outputs = filtered(kernel_.outputs, [](auto& o) { return is_float(o.tensor->dtype); });
    // The scans in the program do not show which parts they read.
    for (const Group& group : groups_) {
      for (const Op& op : group.scan) {
        for (const Buffer& operand : operands_of(op)) made_.outputs.push_back({{}, operand});
      }
    }
    for (const Op& op : made_.ops()) {
      const auto* define = op.as<Define>();
      if (define != nullptr && active_.contains(op.tensor) && is_extreme(define->value) &&
          !is_scan(op) && cancels_out(made_, op.tensor))
        active_.erase(op.tensor);
    }
  }

  void add_backward(const Group& group) {
    const auto is_reached = [&](const Op& op) { return !shares_[op.tensor].empty(); };
    std::set<Buffer> scan;
    if (any_of(group.scan, is_reached)) {
      for (const std::vector<Op>* ops : {&group.scan, &group.others}) {
        for (const Op& op : *ops) scan.insert(op.tensor);
      }
    }
    const auto send = [&](const Op& op, const Adjoint& adjoint) {
      send_shares(made_, namer_, op, adjoint, active_, scan, [&](const Buffer& to, Share share) {
        if (active_.contains(to)) shares_[to].push_back(std::move(share));
      });
    };
    std::vector<Adjoint> declared;
    for (size_t i = 0; !scan.empty() && i < group.scan.size(); ++i) {
      const Buffer& tensor = group.scan[i].tensor;
      declared.push_back(
          adjoints_.declare_in_scan(tensor, shares_[tensor], fallible_.contains(tensor)));
    }
    for (size_t i = 0; i < declared.size(); ++i) send(group.scan[i], declared[i]);
    for (const Op& op : std::views::reverse(group.others)) {
      if (is_reached(op))
        send(op, adjoints_.collect(op.tensor, shares_[op.tensor], fallible_.contains(op.tensor)));
    }
    for (size_t i = 0; i < declared.size(); ++i)
      adjoints_.define_in_scan(declared[i], shares_[group.scan[i].tensor]);
  }

  const Program& kernel_;
  Program made_;
  PartNamer namer_{made_};
  Adjoints adjoints_{made_};
  std::vector<Group> groups_;
  std::set<Buffer> active_;    // The floats that depend on an input whose gradient is wanted.
  std::set<Buffer> bits_;      // The integers that depend on the bits of those.
  std::set<Buffer> fallible_;  // They may fail a check in an element that nothing reads.
  std::map<Buffer, std::vector<Share>> shares_;
};

}  // namespace

std::string gradient_name(const std::string& tensor, const std::vector<std::string>& taken) {
  std::string name = "d_" + tensor;
  while (contains(taken, name)) name += '_';
  return name;
}

Program gradient(const Program& kernel, const std::vector<std::string>& wrt) {
  return Differentiator(kernel).run(wrt);
}

}  // namespace tw::program
