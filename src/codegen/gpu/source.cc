#include "codegen/gpu/source.h"

#include "analysis/conditions.h"
#include "analysis/find.h"
#include "codegen/gpu/expressions.h"
#include "ir/build.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace gpu {
namespace {

bool reads(const Stmt& body, const Buffer& buffer) {
  return loads_from(body, buffer) ||
         any_node<Copy>(body, [&](const Copy& copy) { return copy.from.buffer == buffer; });
}

class KernelEmitter {
 public:
  KernelEmitter(Dialect& dialect, const Gpu& gpu, std::vector<std::string>& checks)
      : dialect_(dialect), out_(dialect.out), exprs_(dialect, gpu, checks), api_(gpu.api) {}

  void emit(const DeviceFunc& kernel) {
    std::vector<std::string> parameters;
    std::vector<std::pair<std::string, std::string>> pointers;
    const auto is_updated = [&](const Param& p) {
      return p.role == ParamRole::output && reads(kernel.body, p.buffer);
    };
    // NVIDIA's OpenCL makes one load of `c ? x[i] : y[j]`, past the cache's check for writes if `x`
    // is restricted.
    const bool may_restrict = api_ == GpuApi::cuda || !any_of(kernel.params, is_updated);
    for (const auto& [buffer, role] : kernel.params) {
      const bool is_written = role == ParamRole::output;
      const auto& [name, type] =
          pointers.emplace_back(exprs_.declare(buffer, Memory::global),
                                pointer_to(memory_type(buffer->dtype), Memory::global, is_written));
      // A compiler takes it that no barrier changes what a restricted pointer reaches.
      const bool is_restricted = may_restrict && !is_updated({buffer, role});
      parameters.push_back(is_restricted
                               ? fmt::format("{} {} {}", type, dialect_.restrict_keyword(), name)
                               : type + " " + name);
    }
    for (const Size& size : kernel.sizes) parameters.push_back("i64 " + exprs_.declare(size));
    const bool has_checks = has_node<CheckedIndex>(kernel.body);
    if (has_checks) {
      parameters.push_back(
          fmt::format("{} {}", pointer_to("i32", Memory::global, true), ExprEmitter::kStatus));
    }
    out_.line("");
    out_.block(fmt::format("{}({})", dialect_.entry(kernel), joined(parameters)), [&] {
      for (const auto& [name, type] : pointers) dialect_.assume_aligned(name, type);
      declare_shared(kernel);
      if (has_checks) out_.line("i32 {} = 0;", ExprEmitter::kFailed);
      statement(kernel.body);
      if (has_checks) {
        out_.line("if ({0} != 0) {1}({2}, {0});", ExprEmitter::kFailed, dialect_.atomic_max(),
                  ExprEmitter::kStatus);
      }
    });
  }

 private:
  std::string pointer_to(std::string_view type, Memory memory, bool is_written) const {
    return fmt::format("{}{}{}*", dialect_.qualifier(memory), is_written ? "" : "const ", type);
  }

  void declare_shared(const DeviceFunc& kernel) {
    if (kernel.shared.empty()) return;
    const std::string bytes = dialect_.declare_shared(std::max<int64_t>(kernel.shared_bytes, 1));
    for (const auto& [buffer, offset] : kernel.shared) {
      out_.line("{0} const {1} = ({0})({2} + {3});",
                pointer_to(memory_type(buffer->dtype), Memory::shared, true),
                exprs_.declare(buffer, Memory::shared), bytes, offset);
    }
  }

  Place place(const Address& address) { return exprs_.place(address.buffer, address.index); }

  void statement(const Stmt& s) {
    if (!s.defined()) return;
    if (const auto* node = s.as<Seq>()) {
      for (const Stmt& child : node->stmts) statement(child);
    } else if (const auto* node = s.as<For>()) {
      TW_CHECK(!is_concurrent(node->kind));
      const std::string header = exprs_.loop(node->var, node->extent);
      if (node->kind == LoopKind::unrolled) out_.line("#pragma unroll");
      out_.block(header, [&] { statement(node->body); });
    } else if (const auto* node = s.as<If>()) {
      out_.block(fmt::format("if ({})", exprs_.emit(node->condition).text),
                 [&] { statement(node->then_body); });
      if (node->else_body.defined()) out_.block("else", [&] { statement(node->else_body); });
    } else if (const auto* node = s.as<Let>()) {
      exprs_.let(node->var, node->value);
      statement(node->body);
    } else if (const auto* node = s.as<Allocate>()) {
      const Buffer& buffer = node->buffer;
      // Threads past an edge compute on registers that they never wrote (`drop_guards`). In C that
      // is undefined, and Clang deletes the paths that lead to it.
      out_.line("{} {} {}[{}] = {{0}};", dialect_.aligned(kGpuVectorBytes),
                memory_type(buffer->dtype), exprs_.declare(buffer, Memory::thread),
                std::max<int64_t>(as_int(buffer->shape.at(0)).value(), 1));
      statement(node->body);
    } else {
      access(s);
    }
  }

  void access(const Stmt& s) {
    if (const auto* node = s.as<Store>()) {
      TW_CHECK(node->reducer == Reducer::none && !node->mask.defined());
      const CExpr value = exprs_.emit(node->value);
      out_.line("{} = {};", exprs_.place(node->buffer, node->indices.at(0)).element(), value.text);
    } else if (const auto* node = s.as<Barrier>()) {
      out_.line("{};", dialect_.barrier(node->orders_global));
    } else if (const auto* node = s.as<Copy>()) {
      copy(*node);
    } else if (const auto* node = s.as<Fence>()) {
      dialect_.fence(*node);
    } else if (const auto* node = s.as<Settle>()) {
      dialect_.settle(place(node->registers), *as_int(node->registers.buffer->shape[0]));
    } else if (const auto* node = s.as<MatrixLoad>()) {
      const Place to = place(node->to);
      dialect_.load_matrices(*node, to, place(node->from));
    } else {
      const auto* product = s.as<MatrixMultiply>();
      TW_CHECK(product != nullptr);
      const std::array places = {place(product->c), place(product->a), place(product->b)};
      dialect_.multiply_matrices(*product, places[0], places[1], places[2]);
    }
  }

  void copy(const Copy& node) {
    Address from = node.from;
    if (node.condition.defined() && holds_data(from.index))
      from.index = select(node.condition, from.index, 0);
    const Transfer transfer = {place(node.to), place(from),
                               node.count * size_of(node.to.buffer->dtype),
                               node.condition.defined() ? exprs_.emit(node.condition).text : ""};
    if (node.asynchronous) {
      dialect_.copy_asynchronously(transfer);
      return;
    }
    const std::string type = dialect_.chunk_type(transfer.to.type, transfer.bytes);
    const auto chunk = [&](const Place& at, bool is_written) {
      return fmt::format("*({}){}", pointer_to(type, at.memory, is_written), at.pointer());
    };
    const auto assign = [&](const std::string& value) {
      out_.line("{} = {};", chunk(transfer.to, true), value);
    };
    if (transfer.condition.empty()) {
      assign(chunk(transfer.from, false));
      return;
    }
    const std::string held = out_.fresh("chunk");
    out_.line("{} {} = {};", type, held, dialect_.zero_of(type));
    out_.line("if ({}) {} = {};", transfer.condition, held, chunk(transfer.from, false));
    assign(held);
  }

  Dialect& dialect_;
  Writer& out_;
  ExprEmitter exprs_;
  GpuApi api_;
};

}  // namespace
}  // namespace gpu

DeviceSource emit_device_source(const LoweredKernel& module, const Gpu& gpu) {
  const auto dialect = gpu.api == GpuApi::cuda ? gpu::cuda_dialect(gpu) : gpu::opencl_dialect(gpu);
  DeviceSource source;
  for (const DeviceFunc& kernel : module.kernels)
    gpu::KernelEmitter(*dialect, gpu, source.checks).emit(kernel);
  source.text = dialect->out.text();
  return source;
}

}  // namespace tw
