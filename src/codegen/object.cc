#include "codegen/object.h"

#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include <map>
#include <memory>
#include <mutex>

#include "codegen/entries.h"
#include "codegen/gpu/source.h"
#include "codegen/host.h"
#include "codegen/nvrtc.h"
#include "codegen/odd_vectors.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/verify.h"

namespace tw {
namespace {

/// Lowering has already vectorized and unrolled. LLVM's full pipeline takes several times as long,
/// and gives no faster code. `aggressive-instcombine` knows idioms, such as counting bits by masks.
/// Unrolled statements rely on sharing their loads, and one run of `early-cse` finds only some.
constexpr const char* kPasses =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "early-cse<memssa>,aggressive-instcombine,loop-mssa(licm),dse,simplifycfg)";

#if LLVM_VERSION_MAJOR >= 22
using SubtargetTriple = llvm::Triple;
#else
using SubtargetTriple = std::string;
#endif
/// A triple, as a module and a machine take it.
using ModuleTriple = std::remove_cvref_t<decltype(std::declval<llvm::Module>().getTargetTriple())>;

void register_backends() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(const std::string& triple, const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, register_backends);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(SubtargetTriple(triple), error);
  if (backend == nullptr) internal_error("LLVM has no backend for {}: {}", triple, error);
  // LLVM would end the process on a name that it does not know.
  const std::unique_ptr<llvm::MCSubtargetInfo> known(
      backend->createMCSubtargetInfo(SubtargetTriple(triple), "", ""));
  if (!known->isCPUStringValid(target.cpu)) fail("LLVM knows no {} CPU '{}'", triple, target.cpu);

  // The bit-field instructions of SSE4a have no VEX form, and take hundreds of cycles among those
  // that do.
  const std::string features = target.features + (triple.starts_with("x86") ? ",-sse4a" : "");
  llvm::TargetOptions options;
  options.LoopAlignment = 32;
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      ModuleTriple(triple), target.cpu, features, options, llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

/// A machine is slow to make, and cannot be shared between threads.
llvm::TargetMachine& machine_for(const Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  const std::string triple = target.architecture == Architecture::x86_64
                                 ? "x86_64-unknown-linux-gnu"
                                 : "aarch64-unknown-linux-gnu";
  auto& machine = machines[triple + ' ' + target.cpu + ' ' + target.features];
  if (machine == nullptr) machine = make_machine(triple, target);
  return *machine;
}

/// A module in LLVM's IR, after its passes.
class Translation {
 public:
  Translation(const LoweredKernel& module, const Target& target, bool keep_names)
      : machine_(machine_for(target.gpu ? baseline_target() : target)),
        module_("kernel", context_) {
    context_.setDiscardValueNames(!keep_names);
    module_.setTargetTriple(ModuleTriple(machine_.getTargetTriple().str()));
    module_.setDataLayout(machine_.createDataLayout());
    cpu::SsaBuilder builder(module_, machine_, target);
    for (const auto& [name, func] :
         {std::pair("tw_prepare", &module.prepare), std::pair("tw_run", &module.run)}) {
      if (target.gpu) {
        cpu::emit_launches(builder, name, *func, module);
      } else {
        cpu::emit_entry(builder, name, *func, checks_);
      }
    }
    if (verification_enabled()) verify();
    optimize();
    for (llvm::Function& function : module_) cpu::carry_odd_vectors_in_pieces(function);
    if (verification_enabled()) verify();
  }

  const std::vector<std::string>& checks() const { return checks_; }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module_.print(stream, nullptr);
    return text;
  }

  std::string compile(llvm::CodeGenFileType type) {
    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    llvm::legacy::PassManager passes;
    const bool unsupported = machine_.addPassesToEmitFile(passes, stream, nullptr, type);
    TW_CHECK(!unsupported);
    passes.run(module_);
    return std::string(bytes);
  }

 private:
  void verify() const {
    std::string faults;
    llvm::raw_string_ostream stream(faults);
    if (llvm::verifyModule(module_, &stream)) internal_error("malformed LLVM IR: {}", faults);
  }

  // The C interface does the same as `llvm::PassBuilder`, whose header is very slow to compile.
  void optimize() {
    const std::unique_ptr<LLVMOpaquePassBuilderOptions, void (*)(LLVMPassBuilderOptionsRef)>
        options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
    LLVMErrorRef error =
        LLVMRunPasses(llvm::wrap(&module_), kPasses,
                      reinterpret_cast<LLVMTargetMachineRef>(&machine_), options.get());
    if (error != nullptr) internal_error("LLVM's passes: {}", llvm::toString(llvm::unwrap(error)));
  }

  llvm::TargetMachine& machine_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  std::vector<std::string> checks_;
};

void add_device_code(ObjectCode& code, const LoweredKernel& module, const Gpu& gpu) {
  DeviceSource source = emit_device_source(module, gpu);
  code.checks = std::move(source.checks);
  code.device_image =
      gpu.api == GpuApi::cuda ? compile_cuda(source.text, gpu.capability) : std::move(source.text);
  for (const DeviceFunc& kernel : module.kernels) {
    code.device_entries.push_back({.name = kernel.name,
                                   .block = {kernel.block.begin(), kernel.block.end()},
                                   .shared_bytes = kernel.shared_bytes,
                                   .buffers = static_cast<int32_t>(kernel.params.size()),
                                   .sizes = static_cast<int32_t>(kernel.sizes.size()),
                                   .checked = has_node<CheckedIndex>(kernel.body)});
  }
}

}  // namespace

ObjectCode emit_object(const LoweredKernel& module, const Target& target) {
  Translation translation(module, target, false);
  ObjectCode code{translation.compile(llvm::CodeGenFileType::ObjectFile), {}, translation.checks()};
  for (const Param& param : module.run.params) {
    if (param.role != ParamRole::packed) continue;
    int64_t bytes = size_of(param.buffer->dtype);
    for (const Expr& extent : param.buffer->shape) bytes *= evaluate_extent(extent, {}, {});
    code.packed_bytes.push_back(bytes);
  }
  for (const Func* func : {&module.prepare, &module.run})
    code.uses_tile_registers |= func->body.defined() && has_node<TileStep>(func->body);
  if (target.gpu) add_device_code(code, module, *target.gpu);
  return code;
}

std::string emit_llvm(const LoweredKernel& module, const Target& target) {
  return Translation(module, target, true).text();
}

std::string emit_assembly(const LoweredKernel& module, const Target& target) {
  if (const std::optional<Gpu>& gpu = target.gpu) {
    if (gpu->api != GpuApi::cuda)
      fail("an OpenCL driver keeps its assembly; see the stage 'opencl'");
    return compile_to_ptx(emit_device_source(module, *gpu).text, gpu->capability);
  }
  return Translation(module, target, false).compile(llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace tw
