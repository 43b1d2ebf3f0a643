#include "tune/cluster/station_protocol.h"

#include "support/encoding.h"

namespace tw {
namespace {

// The bindings make a forgotten field a compile error.
auto fields_of(Gpu& gpu) {
  auto& [api, name, capability, threads, block, grid, shared, warp, units, unit_threads,
         unit_registers, unit_shared, f64] = gpu;
  return std::tie(api, name, capability, threads, block, grid, shared, warp, units, unit_threads,
                  unit_registers, unit_shared, f64);
}

/// All but `gpu`.
auto fields_of(Target& target) {
  auto& [architecture, cpu, features, threads, bytes, registers, fma, masks, fma_units, latency,
         load_units, line, l1, l2, l3, gpu] = target;
  return std::tie(architecture, cpu, features, threads, bytes, registers, fma, masks, fma_units,
                  latency, load_units, line, l1, l2, l3);
}

}  // namespace

std::string encode_target(const Target& target) {
  Target copy = target;
  return encode(fields_of(copy)) + (copy.gpu ? encode(fields_of(*copy.gpu)) : "");
}

Target decode_target(std::string_view bytes) {
  Target target;
  auto fields = fields_of(target);
  decode_from(bytes, fields);
  if (bytes.empty()) return target;
  auto gpu_fields = fields_of(target.gpu.emplace());
  decode_from(bytes, gpu_fields);
  return target;
}

}  // namespace tw
