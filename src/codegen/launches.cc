#include <map>

#include "codegen/entries.h"
#include "codegen/expressions.h"
#include "support/lists.h"

namespace tw::cpu {
namespace {

/// Device memory is a handle that the host cannot offset, so a buffer is a `tw_gpu_slice`.
class LaunchEmitter {
 public:
  LaunchEmitter(SsaBuilder& builder, const LoweredKernel& module, SsaValue context)
      : builder_(builder), module_(module), scope_(context) {}

  void emit_function(const Func& func, SsaValue tensors, SsaValue sizes) {
    const SsaValue zero = value_of(0);
    for (int64_t i = 0; const Param& param : func.params) {
      const auto next = [&](DType type) { return read(Address{tensors, type}.at(i++, true)); };
      slices_[param.buffer] = {next(DType::pointer), next(DType::index), next(DType::index)};
    }
    // `prepare` is given no sizes, and its launches use none.
    for (int64_t i = 0; const Size& size : func.sizes) {
      const bool given = &func == &module_.run;
      scope_.bind(*size.var, given ? read(Address{sizes, DType::index}.at(i++, true)) : zero);
    }
    if (!is_const(func.call_arena_bytes, 0)) {
      builder_.call_or_fail("tw_gpu_reserve",
                            {{scope_.context(), value_of(func.call_arena_bytes)}});
    }
    emit(func.body);
  }

 private:
  SsaValue value_of(const Expr& e) { return ExprEmitter(builder_, scope_, no_checks_).emit(e); }

  /// The address of an array of values that take eight bytes each.
  SsaValue array_of(const std::vector<SsaValue>& values) {
    const SsaValue memory = builder_.stack_memory(std::ssize(values) * int64_t{sizeof(int64_t)});
    for (int64_t i = 0; const SsaValue& value : values) {
      write(Address{memory, value.dtype()}.at(i++, true), value);
    }
    return memory;
  }

  void emit(const Stmt& s) {
    if (!s.defined()) return;
    if (const auto* seq = s.as<Seq>()) {
      for (const Stmt& part : seq->stmts) emit(part);
    } else if (const auto* let = s.as<Let>()) {
      scope_.bind(*let->var, value_of(let->value));
      emit(let->body);
    } else if (const auto* allocate = s.as<Allocate>()) {
      const Buffer& buffer = allocate->buffer;
      slices_[buffer] = {value_of(allocate->arena), value_of(allocate->offset),
                         value_of(buffer->shape.at(0)) * size_of(buffer->dtype)};
      emit(allocate->body);
    } else {
      const auto* launch = s.as<Launch>();
      TW_CHECK(launch != nullptr);
      emit_launch(*launch);
    }
  }

  void emit_launch(const Launch& launch) {
    const DeviceFunc& kernel = module_.kernels.at(launch.kernel);
    std::vector<SsaValue> slices;
    for (const Buffer& buffer : launch.arguments) append(slices, slices_.at(buffer));
    const auto grid = mapped(kernel.grid, [&](const Expr& extent) { return value_of(extent); });
    const auto sizes = mapped(kernel.sizes, [&](const Size& size) { return value_of(size.var); });
    builder_.call_or_fail("tw_gpu_launch",
                          {{scope_.context(), value_of(launch.stream),
                            builder_.integer(DType::i32, static_cast<int64_t>(launch.kernel)),
                            array_of(grid), array_of(slices), array_of(sizes)}});
  }

  SsaBuilder& builder_;
  const LoweredKernel& module_;
  FunctionScope scope_;
  std::map<Buffer, std::array<SsaValue, 3>> slices_;
  std::vector<std::string> no_checks_;
};

}  // namespace

void emit_launches(SsaBuilder& builder, std::string_view name, const Func& func,
                   const LoweredKernel& module) {
  builder.function(name, {.exported = true}, [&](std::span<const SsaValue> given) {
    LaunchEmitter(builder, module, given[0]).emit_function(func, given[1], given[2]);
  });
}

}  // namespace tw::cpu
