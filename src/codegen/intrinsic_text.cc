#include "codegen/intrinsic_text.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/SourceMgr.h>

#include "ir/build.h"

namespace tw {
namespace {

[[noreturn]] void reject(const Intrinsic& intrinsic, const std::string& reason) {
  fail("the LLVM text of the intrinsic '{}' {}", intrinsic.name, reason);
}

/// One of so many equal parts of a tensor, as a vector. A narrow float is held as its bits.
llvm::Type* vector_of(const Buffer& tensor, llvm::LLVMContext& context, int64_t parts = 1) {
  llvm::Type* element = llvm::Type::getIntNTy(context, 8 * size_of(tensor->dtype));
  if (tensor->dtype == DType::f32) element = llvm::Type::getFloatTy(context);
  if (tensor->dtype == DType::f64) element = llvm::Type::getDoubleTy(context);
  return llvm::FixedVectorType::get(element, *as_int(product(tensor->shape)) / parts);
}

llvm::Function& body_of(llvm::Module& module) {
  return *std::ranges::find_if(module, [](const llvm::Function& f) { return !f.isDeclaration(); });
}

void check_types(const Intrinsic& intrinsic, const llvm::Function& function) {
  llvm::LLVMContext& context = function.getContext();
  std::vector<llvm::Type*> types = {vector_of(store_of(*intrinsic.stage).buffer, context)};
  for (const Buffer& operand : intrinsic.operands)
    types.insert(types.end(), intrinsic.steps, vector_of(operand, context, intrinsic.steps));
  const auto* wanted = llvm::FunctionType::get(types[0], types, false);
  if (function.getFunctionType() == wanted) return;
  std::string text;
  llvm::raw_string_ostream(text) << *function.getFunctionType() << ", but its description needs "
                                 << *wanted;
  reject(intrinsic, "has the type " + text);
}

std::unique_ptr<llvm::Module> parse(const Intrinsic& intrinsic, llvm::LLVMContext& context) {
  // The parser finds values by their names.
  const bool discarding = context.shouldDiscardValueNames();
  context.setDiscardValueNames(false);
  llvm::SMDiagnostic fault;
  auto module = llvm::parseAssemblyString(intrinsic.llvm, fault, context);
  context.setDiscardValueNames(discarding);
  if (module == nullptr) {
    reject(intrinsic, fmt::format("cannot be read: line {}, column {}: {}", fault.getLineNo(),
                                  fault.getColumnNo() + 1, fault.getMessage().str()));
  }
  std::string faults;
  llvm::raw_string_ostream stream(faults);
  if (llvm::verifyModule(*module, &stream)) reject(intrinsic, "is malformed: " + faults);

  int definitions = 0;
  for (const llvm::Function& function : *module) {
    definitions += function.isDeclaration() ? 0 : 1;
    if (function.isDeclaration() && function.getIntrinsicID() == llvm::Intrinsic::not_intrinsic)
      reject(intrinsic, fmt::format("calls '{}', which LLVM lacks", function.getName().str()));
  }
  if (definitions != 1 || !module->global_empty() || !module->alias_empty())
    reject(intrinsic, "must define one function, and nothing else");
  const llvm::Function& function = body_of(*module);
  check_types(intrinsic, function);
  const auto has_effect = [](const llvm::Instruction& step) { return step.mayReadOrWriteMemory(); };
  if (function.size() != 1 || !llvm::isa<llvm::ReturnInst>(function.front().back()) ||
      std::any_of(function.front().begin(), function.front().end(), has_effect) ||
      !function.use_empty()) {
    reject(intrinsic, "must neither branch nor touch memory");
  }
  return module;
}

}  // namespace

void check_emission(const Intrinsic& intrinsic) {
  llvm::LLVMContext context;
  parse(intrinsic, context);
}

IntrinsicBodies::IntrinsicBodies(llvm::LLVMContext& context) : context_(context) {}

IntrinsicBodies::~IntrinsicBodies() = default;

llvm::Value* IntrinsicBodies::expand(const Intrinsic& intrinsic,
                                     std::span<llvm::Value* const> arguments,
                                     llvm::IRBuilderBase& ir) {
  auto& parsed = parsed_[&intrinsic];
  if (parsed == nullptr) parsed = parse(intrinsic, context_);
  llvm::Function& function = body_of(*parsed);

  std::map<const llvm::Value*, llvm::Value*> copies;
  for (const llvm::Argument& parameter : function.args())
    copies[&parameter] = arguments[parameter.getArgNo()];
  const auto copy_of = [&](llvm::Value* value) {
    if (const auto* callee = llvm::dyn_cast<llvm::Function>(value)) {
      llvm::Module& module = *ir.GetInsertBlock()->getModule();
      return module.getOrInsertFunction(callee->getName(), callee->getFunctionType()).getCallee();
    }
    return copies.contains(value) ? copies[value] : value;
  };
  llvm::BasicBlock& steps = function.front();
  for (const llvm::Instruction& step : llvm::make_range(steps.begin(), std::prev(steps.end()))) {
    llvm::Instruction* copy = ir.Insert(step.clone());
    for (llvm::Use& operand : copy->operands()) operand = copy_of(operand);
    copies[&step] = copy;
  }
  return copy_of(steps.back().getOperand(0));
}

}  // namespace tw
