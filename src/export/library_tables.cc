#include "export/library_tables.h"

#include "codegen/host.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "support/lists.h"

namespace tw {
namespace {

/// Older headers of DLPack lack it.
constexpr uint8_t kBoolCode = 6;

/// -1 if it depends on the sizes or the data of a call.
int64_t fixed_extent(const Expr& extent, const Plan& plan) {
  const std::vector<Size>& sizes = plan.sizes;
  const auto varies = [&](const Size& size) {
    return size.lo != size.hi && uses(extent, size.var);
  };
  if (any_of(sizes, varies) || is_found(plan, extent)) return -1;
  return evaluate_extent(extent, sizes, mapped(sizes, [](const Size& size) { return size.lo; }));
}

void add_tensors(const Plan& plan, bool outputs, Tables& tables,
                 const tilewright_tensor_info*& field, int32_t& count) {
  const std::vector<Param> params = filtered(plan.params, [&](const Param& param) {
    return (param.role == ParamRole::output) == outputs;
  });
  count = static_cast<int32_t>(params.size());
  for (size_t i = 0; tilewright_tensor_info& info : tables.array(field, params.size())) {
    const auto& [buffer, role] = params[i++];
    tables.text(info.name, buffer->name);
    info.dtype = dlpack_type(buffer->dtype);
    info.ndim = static_cast<int32_t>(buffer->shape.size());
    tables.copy(info.shape,
                mapped(buffer->shape, [&](const Expr& e) { return fixed_extent(e, plan); }));
    info.is_inout = role == ParamRole::inout;
  }
}

}  // namespace

DLDataType dlpack_type(DType type) {
  const int code = type == DType::boolean ? int{kBoolCode}
                   : type == DType::bf16  ? int{kDLBfloat}
                   : is_float(type)       ? int{kDLFloat}
                   : is_unsigned(type)    ? int{kDLUInt}
                                          : int{kDLInt};
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(type)), 1};
}

tw_library& tabulate_library(const Plan& plan, Tables& tables) {
  auto& library = tables.make<tw_library>();
  const std::optional<Gpu>& gpu = plan.target.gpu;
  library.threads = plan.target.threads;
  tables.text(library.cpu, plan.target.cpu);
  tables.texts(library.instruction_sets,
               enabled_features(gpu ? baseline_target() : plan.target, uses_tile_registers(plan)));

  tilewright_signature& signature = library.signature;
  tables.text(signature.name, plan.name);
  signature.device_type = !gpu ? kDLCPU : gpu->api == GpuApi::cuda ? kDLCUDA : kDLOpenCL;
  add_tensors(plan, false, tables, signature.inputs, signature.input_count);
  add_tensors(plan, true, tables, signature.outputs, signature.output_count);
  signature.size_count = static_cast<int32_t>(plan.sizes.size());
  for (size_t i = 0;
       tilewright_size_info& info : tables.array(signature.sizes, plan.sizes.size())) {
    const Size& size = plan.sizes[i++];
    tables.text(info.name, size.var->name);
    info.lo = size.lo;
    info.hi = size.hi;
  }
  return library;
}

}  // namespace tw
