#include "codegen/builder.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Target/TargetMachine.h>

#include <string>

#include "codegen/intrinsic_text.h"
#include "support/lists.h"

namespace tw::cpu {

struct SsaBuilder::State {
  /// The function being built.
  struct Frame {
    llvm::BasicBlock* entry = nullptr;
    llvm::PHINode* status = nullptr;  ///< In the one block that returns.
  };

  State(llvm::Module& module, const llvm::TargetMachine& machine)
      : module(module), machine(machine), ir(module.getContext()) {}

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(ir.getContext(), name, frame.entry->getParent());
  }

  llvm::CallInst* call(std::string_view name, llvm::Type* result,
                       std::span<const SsaValue> arguments) {
    const auto types = mapped(arguments, [](SsaValue argument) { return argument.raw->getType(); });
    const auto raws = mapped(arguments, [](SsaValue argument) { return argument.raw; });
    auto* type = llvm::FunctionType::get(result, types, false);
    llvm::CallInst* call = ir.CreateCall(module.getOrInsertFunction(name, type), raws);
    call->setDoesNotThrow();
    return call;
  }

  llvm::Module& module;
  const llvm::TargetMachine& machine;
  llvm::IRBuilder<> ir;
  Frame frame;
  int regions = 0;
  IntrinsicBodies intrinsics{module.getContext()};
};

namespace {

constexpr int kStackAlignment = 64;
constexpr int kFewRegisters = 16;

llvm::IRBuilder<>& ir_of(SsaValue a) { return a.builder->state().ir; }

llvm::Type* with_lanes(llvm::Type* scalar, int lanes) {
  return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
}

llvm::Type* llvm_type(llvm::IRBuilder<>& ir, Type type) {
  switch (type.scalar) {
    case DType::boolean: return with_lanes(ir.getInt1Ty(), type.lanes);
    case DType::f32: return with_lanes(ir.getFloatTy(), type.lanes);
    case DType::f64: return with_lanes(ir.getDoubleTy(), type.lanes);
    case DType::pointer: return with_lanes(ir.getPtrTy(), type.lanes);
    default: return with_lanes(ir.getIntNTy(8 * size_of(type.scalar)), type.lanes);
  }
}

/// A value of the same type as `model`.
SsaValue same(SsaValue model, llvm::Value* raw) { return {raw, model.type, model.builder}; }

SsaValue with_dtype(SsaValue model, DType type, llvm::Value* raw) {
  return {raw, Type(type, model.lanes()), model.builder};
}

llvm::Value* apply_to_floats(llvm::IRBuilder<>& ir, Op op, llvm::Value* a, llvm::Value* b) {
  switch (op) {
    case Op::add: return ir.CreateFAdd(a, b);
    case Op::sub: return ir.CreateFSub(a, b);
    case Op::mul: return ir.CreateFMul(a, b);
    case Op::div: return ir.CreateFDiv(a, b);
    case Op::lt: return ir.CreateFCmpOLT(a, b);
    case Op::le: return ir.CreateFCmpOLE(a, b);
    case Op::eq: return ir.CreateFCmpOEQ(a, b);
    case Op::ne: return ir.CreateFCmpUNE(a, b);
    default: internal_error("an integer operation was applied to floats");
  }
}

llvm::Value* apply_to_integers(llvm::IRBuilder<>& ir, Op op, DType type, llvm::Value* a,
                               llvm::Value* b) {
  const bool sign = is_signed(type);
  const bool never_overflows = type == DType::index;
  switch (op) {
    case Op::add: return ir.CreateAdd(a, b, "", false, never_overflows);
    case Op::sub: return ir.CreateSub(a, b, "", false, never_overflows);
    case Op::mul: return ir.CreateMul(a, b, "", false, never_overflows);
    case Op::div: return sign ? ir.CreateSDiv(a, b) : ir.CreateUDiv(a, b);
    case Op::bit_and: return ir.CreateAnd(a, b);
    case Op::bit_or: return ir.CreateOr(a, b);
    case Op::bit_xor: return ir.CreateXor(a, b);
    case Op::shl: return ir.CreateShl(a, b);
    case Op::shr: return sign ? ir.CreateAShr(a, b) : ir.CreateLShr(a, b);
    case Op::lt: return sign ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
    case Op::le: return sign ? ir.CreateICmpSLE(a, b) : ir.CreateICmpULE(a, b);
    case Op::eq: return ir.CreateICmpEQ(a, b);
    case Op::ne: return ir.CreateICmpNE(a, b);
  }
  internal_error("unknown operation");
}

/// The masked intrinsics take only vectors.
llvm::Value* as_vector(SsaValue a) {
  return a.lanes() == 1 ? ir_of(a).CreateVectorSplat(1, a.raw) : a.raw;
}

llvm::Instruction* in_region(llvm::Instruction* access, const Address& address) {
  access->setMetadata(llvm::LLVMContext::MD_tbaa, address.region);
  return access;
}

/// Passes values through registers unchanged, by an empty instruction that LLVM cannot look into.
llvm::Value* opaque(llvm::IRBuilder<>& ir, llvm::Type* result, const std::string& constraints,
                    const std::vector<llvm::Value*>& values) {
  const auto types = mapped(values, [](const llvm::Value* value) { return value->getType(); });
  auto* type = llvm::FunctionType::get(result, types, false);
  llvm::CallInst* call = ir.CreateCall(llvm::InlineAsm::get(type, "", constraints, false), values);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

/// On AVX, LLVM 19 turns a masked load into a plain one, which can fault, if part of its mask
/// proves to be all off only after instruction selection has widened it. So it must not learn that.
llvm::Value* load_mask(SsaValue mask) {
  auto& ir = ir_of(mask);
  const Target& target = mask.builder->target();
  llvm::Value* lanes = as_vector(mask);
  if (target.architecture != Architecture::x86_64 || target.has_lane_masks ||
      llvm::isa<llvm::Constant>(lanes) || mask.lanes() == 1) {
    return lanes;
  }
  llvm::Value* zero = opaque(ir, ir.getInt32Ty(), "=r,0", {ir.getInt32(0)});
  return ir.CreateXor(lanes, ir.CreateVectorSplat(mask.lanes(), ir.CreateIsNotNull(zero)));
}

}  // namespace

SsaValue SsaValue::like(double number) const { return builder->number(type, number); }

SsaValue SsaValue::like_bits(int64_t bits) const { return builder->integer(type, bits); }

SsaValue apply(Op op, SsaValue a, SsaValue b) {
  TW_CHECK(a.type == b.type && !is_narrow_float(a.dtype()));
  llvm::Value* raw = is_float(a.dtype()) ? apply_to_floats(ir_of(a), op, a.raw, b.raw)
                                         : apply_to_integers(ir_of(a), op, a.dtype(), a.raw, b.raw);
  return with_dtype(a, op >= Op::lt ? DType::boolean : a.dtype(), raw);
}

SsaValue operator-(SsaValue a) {
  return is_float(a.dtype()) ? same(a, ir_of(a).CreateFNeg(a.raw)) : a.like(0) - a;
}

SsaValue operator~(SsaValue a) { return same(a, ir_of(a).CreateNot(a.raw)); }

SsaValue blend(SsaValue condition, SsaValue if_true, SsaValue if_false) {
  TW_CHECK(if_true.type == if_false.type);
  return same(if_true, ir_of(if_true).CreateSelect(condition.raw, if_true.raw, if_false.raw));
}

SsaValue blend_unpredictably(SsaValue condition, SsaValue if_true, SsaValue if_false) {
  const Target& target = condition.builder->target();
  const auto* test = llvm::dyn_cast<llvm::FCmpInst>(condition.raw);
  // Without lane masks, x86 chooses between floats only by a comparison of their own type.
  if (is_float(if_true.dtype()) && if_true.lanes() == 1 && size_of(if_true.dtype()) >= 4 &&
      target.architecture == Architecture::x86_64 && !target.has_lane_masks &&
      (test == nullptr || test->getOperand(0)->getType() != if_true.raw->getType())) {
    const DType type = if_true.dtype();
    const DType bits = type == DType::f32 ? DType::i32 : DType::i64;
    // The fence keeps LLVM from seeing a choice in this again.
    const SsaValue mask = reinterpret(
        bits, intrinsic("arithmetic.fence", {reinterpret(type, -convert(bits, condition))}));
    // The side that is not chosen may be undefined, and its bits must cancel.
    const SsaValue other =
        reinterpret(bits, same(if_false, ir_of(if_false).CreateFreeze(if_false.raw)));
    return reinterpret(type, other ^ ((reinterpret(bits, if_true) ^ other) & mask));
  }
  const SsaValue result = blend(condition, if_true, if_false);
  if (auto* choice = llvm::dyn_cast<llvm::SelectInst>(result.raw)) {
    choice->setMetadata(llvm::LLVMContext::MD_unpredictable,
                        llvm::MDBuilder(choice->getContext()).createUnpredictable());
  }
  return result;
}

SsaValue is_nan(SsaValue a) {
  return with_dtype(a, DType::boolean, ir_of(a).CreateFCmpUNO(a.raw, a.raw));
}

SsaValue mul_add(SsaValue a, SsaValue b, SsaValue c) {
  return a.builder->target().has_fma ? intrinsic("fma", {a, b, c}) : a * b + c;
}

SsaValue intrinsic(std::string_view name, std::initializer_list<SsaValue> operands) {
  const SsaValue first = *operands.begin();
#if LLVM_VERSION_MAJOR >= 20
  const auto id = llvm::Intrinsic::lookupIntrinsicID("llvm." + std::string(name));
#else
  const auto id = llvm::Function::lookupIntrinsicID("llvm." + std::string(name));
#endif
  TW_CHECK(id != llvm::Intrinsic::not_intrinsic);
  const auto raws = mapped(operands, [](SsaValue operand) { return operand.raw; });
  return same(first, ir_of(first).CreateIntrinsic(id, {first.raw->getType()}, raws));
}

SsaValue convert(DType type, SsaValue a) {
  auto& ir = ir_of(a);
  llvm::Type* to = llvm_type(ir, Type(type, a.lanes()));
  if (type == DType::f16 || a.dtype() == DType::f16) {
    llvm::Type* half = with_lanes(ir.getHalfTy(), a.lanes());
    return with_dtype(a, type,
                      type == DType::f16 ? ir.CreateBitCast(ir.CreateFPTrunc(a.raw, half), to)
                                         : ir.CreateFPExt(ir.CreateBitCast(a.raw, half), to));
  }
  const auto op = llvm::CastInst::getCastOpcode(a.raw, is_signed(a.dtype()), to, is_signed(type));
  return with_dtype(a, type, ir.CreateCast(op, a.raw, to));
}

SsaValue reinterpret(DType type, SsaValue a) {
  auto& ir = ir_of(a);
  const Type result(type, a.lanes() * size_of(a.dtype()) / size_of(type));
  return {ir.CreateBitCast(a.raw, llvm_type(ir, result)), result, a.builder};
}

SsaValue splat(SsaValue scalar, int lanes) {
  if (scalar.lanes() == lanes) return scalar;
  return {ir_of(scalar).CreateVectorSplat(lanes, scalar.raw), Type(scalar.dtype(), lanes),
          scalar.builder};
}

SsaValue lane_of(SsaValue vector, int lane) {
  if (vector.lanes() == 1) return vector;
  return {ir_of(vector).CreateExtractElement(vector.raw, lane), vector.dtype(), vector.builder};
}

SsaValue from_lanes(int lanes, FunctionRef<SsaValue(int)> make) {
  const SsaValue first = make(0);
  if (lanes == 1) return first;
  llvm::Value* vector = llvm::PoisonValue::get(with_lanes(first.raw->getType(), lanes));
  for (int lane = 0; lane < lanes; ++lane) {
    llvm::Value* element = lane == 0 ? first.raw : make(lane).raw;
    vector = ir_of(first).CreateInsertElement(vector, element, lane);
  }
  return {vector, Type(first.dtype(), lanes), first.builder};
}

SsaValue permute(SsaValue a, SsaValue b, int lanes, FunctionRef<int(int)> pick) {
  TW_CHECK(a.type == b.type);
  if (lanes == 1) return lane_of(pick(0) < a.lanes() ? a : b, std::max(pick(0), 0) % a.lanes());
  std::vector<int> picks(lanes);
  for (int lane = 0; lane < lanes; ++lane) picks[lane] = pick(lane);
  return {ir_of(a).CreateShuffleVector(as_vector(a), as_vector(b), picks), Type(a.dtype(), lanes),
          a.builder};
}

SsaValue lanes_from(SsaValue vector, int first, int count) {
  return permute(vector, vector, count, [&](int lane) { return first + lane; });
}

// Short of registers, LLVM's scheduler takes the parts of a wide vector through a long formula one
// after another, and each instruction then waits for the last. It cannot move them past an empty
// instruction that takes them all.
SsaValue in_step(SsaValue vector) {
  const Target& target = vector.builder->target();
  const int width = target.lanes(vector.dtype());
  const int count = vector.lanes() / width;
  if (target.architecture != Architecture::x86_64 || target.vector_registers > kFewRegisters ||
      is_constant(vector) || count < 2 || count > kFewRegisters / 4 ||
      vector.lanes() % width != 0) {
    return vector;
  }
  auto& ir = ir_of(vector);
  std::vector<llvm::Value*> parts;
  std::string results;
  std::string operands;
  for (int part = 0; part < count; ++part) {
    parts.push_back(lanes_from(vector, part * width, width).raw);
    results += "=x,";
    operands += (part > 0 ? "," : "") + std::to_string(part);
  }
  const std::vector<llvm::Type*> types(count, parts[0]->getType());
  llvm::Value* tied =
      opaque(ir, llvm::StructType::get(ir.getContext(), types), results + operands, parts);
  for (unsigned part = 0; part < parts.size(); ++part)
    parts[part] = ir.CreateExtractValue(tied, part);
  return same(vector, llvm::concatenateVectors(ir, parts));
}

SsaValue any_lane(SsaValue mask) {
  if (mask.lanes() == 1) return mask;
  return {ir_of(mask).CreateOrReduce(mask.raw), DType::boolean, mask.builder};
}

bool is_constant(SsaValue a) { return llvm::isa<llvm::Constant>(a.raw); }

std::vector<int64_t> constant_lanes(SsaValue a) {
  if (!a.defined() || !is_constant(a)) return {};
  std::vector<int64_t> lanes;
  for (int lane = 0; lane < a.lanes(); ++lane) {
    const auto* number = llvm::dyn_cast<llvm::ConstantInt>(lane_of(a, lane).raw);
    if (number == nullptr) return {};
    lanes.push_back(is_signed(a.dtype()) ? number->getSExtValue()
                                         : static_cast<int64_t>(number->getZExtValue()));
  }
  return lanes;
}

std::optional<int64_t> uniform_constant(SsaValue a) {
  const std::vector<int64_t> lanes = constant_lanes(a);
  if (lanes.empty() || !all_of(lanes, [&](int64_t lane) { return lane == lanes[0]; })) return {};
  return lanes[0];
}

Address Address::at(SsaValue index, bool in_bounds) const {
  auto& ir = ir_of(pointer);
  llvm::Type* type = llvm_type(ir, element);
  llvm::Value* raw = in_bounds ? ir.CreateInBoundsGEP(type, pointer.raw, index.raw)
                               : ir.CreateGEP(type, pointer.raw, index.raw);
  return {with_dtype(index, DType::pointer, raw), element, region};
}

Address Address::at(int64_t index, bool in_bounds) const {
  return index == 0 ? *this : at(pointer.builder->integer(DType::index, index), in_bounds);
}

SsaValue read(const Address& address, int lanes, SsaValue mask) {
  const SsaValue pointer = address.pointer;
  auto& ir = ir_of(pointer);
  const Type type(address.element, lanes);
  const llvm::Align alignment(size_of(address.element));
  llvm::Type* vector = llvm::FixedVectorType::get(llvm_type(ir, address.element), lanes);
  llvm::Value* zero = llvm::Constant::getNullValue(vector);
  llvm::Instruction* access = nullptr;
  if (pointer.lanes() > 1) {
    access = ir.CreateMaskedGather(vector, pointer.raw, alignment, mask.raw, zero);
  } else if (mask.defined()) {
    access = ir.CreateMaskedLoad(vector, pointer.raw, alignment, load_mask(mask), zero);
  } else {
    access = ir.CreateAlignedLoad(llvm_type(ir, type), pointer.raw, alignment);
  }
  in_region(access, address);
  const bool unwrap = lanes == 1 && mask.defined();
  return {unwrap ? ir.CreateExtractElement(access, uint64_t{0}) : access, type, pointer.builder};
}

void write(const Address& address, SsaValue value, SsaValue mask) {
  auto& ir = ir_of(value);
  llvm::Value* pointer = address.pointer.raw;
  const llvm::Align alignment(size_of(address.element));
  if (address.pointer.lanes() > 1) {
    in_region(ir.CreateMaskedScatter(value.raw, pointer, alignment, mask.raw), address);
  } else if (mask.defined()) {
    in_region(ir.CreateMaskedStore(as_vector(value), pointer, alignment, as_vector(mask)), address);
  } else {
    in_region(ir.CreateAlignedStore(value.raw, pointer, alignment), address);
  }
}

void write_streaming(const Address& address, SsaValue value, int alignment) {
  auto& ir = ir_of(value);
  auto* one = llvm::MDNode::get(ir.getContext(), llvm::ConstantAsMetadata::get(ir.getInt32(1)));
  in_region(ir.CreateAlignedStore(value.raw, address.pointer.raw, llvm::Align(alignment)), address)
      ->setMetadata(llvm::LLVMContext::MD_nontemporal, one);
}

void prefetch(const Address& address) {
  auto& ir = ir_of(address.pointer);
  llvm::Value* for_reading = ir.getInt32(0);
  llvm::Value* every_level = ir.getInt32(3);
  llvm::Value* data_cache = ir.getInt32(1);
  ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                     {address.pointer.raw, for_reading, every_level, data_cache});
}

SsaBuilder::SsaBuilder(llvm::Module& module, const llvm::TargetMachine& machine,
                       const Target& target)
    : target_(target), state_(std::make_unique<State>(module, machine)) {}

SsaBuilder::~SsaBuilder() = default;

bool SsaBuilder::converts_f16() const {
  return target_.architecture == Architecture::aarch64 ||
         state_->machine.getMCSubtargetInfo()->checkFeatures("+f16c");
}

SsaValue SsaBuilder::integer(Type type, int64_t value) {
  llvm::Type* held = llvm_type(state_->ir, type);
  const llvm::APInt bits = llvm::APInt(64, value).trunc(held->getScalarSizeInBits());
  return {llvm::ConstantInt::get(held, bits), type, this};
}

SsaValue SsaBuilder::number(Type type, double value) {
  if (!is_float(type.scalar)) return integer(type, static_cast<int64_t>(value));
  if (is_narrow_float(type.scalar)) return integer(type, to_narrow_bits(type.scalar, value));
  return {llvm::ConstantFP::get(llvm_type(state_->ir, type), value), type, this};
}

SsaValue SsaBuilder::function(std::string_view name, FunctionOptions options,
                              FunctionRef<void(std::span<const SsaValue>)> body) {
  auto& ir = state_->ir;
  const llvm::IRBuilderBase::InsertPointGuard resume(ir);
  llvm::Type* pointer = ir.getPtrTy();
  auto* function = llvm::Function::Create(
      llvm::FunctionType::get(ir.getInt32Ty(), {pointer, pointer, pointer}, false),
      options.exported ? llvm::Function::ExternalLinkage : llvm::Function::InternalLinkage, name,
      state_->module);
  function->setDoesNotThrow();
  function->setAlignment(llvm::Align(64));
  function->addFnAttr("no-builtins");
  // Without it, LLVM prefers halves of 512-bit vectors on most processors that have them.
  function->addFnAttr("prefer-vector-width", std::to_string(8 * target_.vector_bytes));

  const State::Frame outer = std::exchange(
      state_->frame, {.entry = llvm::BasicBlock::Create(ir.getContext(), "entry", function)});
  llvm::BasicBlock* start = state_->new_block("start");
  llvm::BasicBlock* exit = state_->new_block("exit");
  ir.SetInsertPoint(state_->frame.entry);
  ir.CreateBr(start);
  ir.SetInsertPoint(exit);
  state_->frame.status = ir.CreatePHI(ir.getInt32Ty(), 2, "status");
  if (options.fence_on_return) memory_fence();
  if (!options.call_on_return.empty()) perform(options.call_on_return);
  ir.CreateRet(state_->frame.status);

  ir.SetInsertPoint(start);
  std::vector<SsaValue> arguments;
  for (llvm::Argument& argument : function->args()) {
    arguments.push_back({&argument, DType::pointer, this});
  }
  body(arguments);
  state_->frame.status->addIncoming(ir.getInt32(0), ir.GetInsertBlock());
  ir.CreateBr(exit);
  state_->frame = outer;
  return {function, DType::pointer, this};
}

void SsaBuilder::at_entry(Emit emit) {
  const llvm::IRBuilderBase::InsertPointGuard resume(state_->ir);
  state_->ir.SetInsertPoint(state_->frame.entry->getTerminator());
  emit();
}

SsaValue SsaBuilder::call(std::string_view name, DType result, std::span<const SsaValue> arguments,
                          bool pure) {
  auto& ir = state_->ir;
  llvm::CallInst* call = state_->call(name, llvm_type(ir, result), arguments);
  // LLVM would trade some for others, such as `pow` for `exp2`, that the loader does not offer.
  call->addFnAttr(llvm::Attribute::NoBuiltin);
  if (pure) {
    call->setDoesNotAccessMemory();
    call->addFnAttr(llvm::Attribute::WillReturn);
  }
  return {call, result, this};
}

void SsaBuilder::perform(std::string_view name, std::span<const SsaValue> arguments) {
  state_->call(name, state_->ir.getVoidTy(), arguments);
}

SsaValue SsaBuilder::instruction(const Intrinsic& intrinsic, std::span<const SsaValue> arguments) {
  const auto raws = mapped(arguments, [](SsaValue argument) { return argument.raw; });
  return same(arguments[0], state_->intrinsics.expand(intrinsic, raws, state_->ir));
}

void SsaBuilder::branch(SsaValue condition, Emit if_true, Emit if_false) {
  auto& ir = state_->ir;
  llvm::BasicBlock* yes = state_->new_block("then");
  llvm::BasicBlock* no = state_->new_block("else");
  llvm::BasicBlock* join = state_->new_block("join");
  ir.CreateCondBr(condition.raw, yes, no);
  ir.SetInsertPoint(yes);
  if_true();
  ir.CreateBr(join);
  ir.SetInsertPoint(no);
  if_false();
  ir.CreateBr(join);
  ir.SetInsertPoint(join);
}

SsaValue SsaBuilder::choose(SsaValue condition, FunctionRef<SsaValue()> if_true,
                            FunctionRef<SsaValue()> if_false) {
  auto& ir = state_->ir;
  std::vector<std::pair<SsaValue, llvm::BasicBlock*>> arms;
  const auto arrive = [&](SsaValue value) { arms.emplace_back(value, ir.GetInsertBlock()); };
  branch(condition, [&] { arrive(if_true()); }, [&] { arrive(if_false()); });
  llvm::PHINode* chosen = ir.CreatePHI(arms[0].first.raw->getType(), 2);
  for (const auto& [value, block] : arms) chosen->addIncoming(value.raw, block);
  return same(arms[0].first, chosen);
}

void SsaBuilder::loop(SsaValue begin, SsaValue end, FunctionRef<void(SsaValue)> body) {
  auto& ir = state_->ir;
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* top = state_->new_block("loop");
  llvm::BasicBlock* after = state_->new_block("after");
  ir.CreateCondBr((begin < end).raw, top, after);
  ir.SetInsertPoint(top);
  llvm::PHINode* counter = ir.CreatePHI(begin.raw->getType(), 2, "i");
  counter->addIncoming(begin.raw, before);
  body(same(begin, counter));
  const SsaValue next = same(begin, counter) + 1;
  counter->addIncoming(next.raw, ir.GetInsertBlock());
  ir.CreateCondBr((next != end).raw, top, after);
  ir.SetInsertPoint(after);
}

void SsaBuilder::repeat_while(FunctionRef<SsaValue()> condition, Emit body) {
  auto& ir = state_->ir;
  llvm::BasicBlock* test = state_->new_block("while");
  llvm::BasicBlock* inside = state_->new_block("do");
  llvm::BasicBlock* after = state_->new_block("after");
  ir.CreateBr(test);
  ir.SetInsertPoint(test);
  ir.CreateCondBr(condition().raw, inside, after);
  ir.SetInsertPoint(inside);
  body();
  ir.CreateBr(test);
  ir.SetInsertPoint(after);
}

void SsaBuilder::call_or_fail(std::string_view name, std::span<const SsaValue> arguments) {
  const SsaValue status = call(name, DType::i32, arguments);
  return_if(status != 0, status);
}

void SsaBuilder::return_if(SsaValue condition, SsaValue status) {
  auto& ir = state_->ir;
  llvm::BasicBlock* passed = state_->new_block("passed");
  state_->frame.status->addIncoming(status.raw, ir.GetInsertBlock());
  // Without the second mark, LLVM branches on each part of the condition, which data may decide.
  llvm::MDBuilder marks(ir.getContext());
  ir.CreateCondBr(condition.raw, state_->frame.status->getParent(), passed,
                  marks.createUnlikelyBranchWeights(), marks.createUnpredictable());
  ir.SetInsertPoint(passed);
}

SsaValue SsaBuilder::stack_memory(int64_t bytes) {
  auto& ir = state_->ir;
  llvm::AllocaInst* memory = nullptr;
  at_entry([&] { memory = ir.CreateAlloca(llvm::ArrayType::get(ir.getInt8Ty(), bytes)); });
  memory->setAlignment(llvm::Align(kStackAlignment));
  return {memory, DType::pointer, this};
}

void SsaBuilder::with_lifetime(SsaValue memory, [[maybe_unused]] int64_t bytes, Emit body) {
  auto& ir = state_->ir;
#if LLVM_VERSION_MAJOR >= 22
  ir.CreateLifetimeStart(memory.raw);
  body();
  ir.CreateLifetimeEnd(memory.raw);
#else
  ir.CreateLifetimeStart(memory.raw, ir.getInt64(bytes));
  body();
  ir.CreateLifetimeEnd(memory.raw, ir.getInt64(bytes));
#endif
}

// To type-based alias analysis each region is a type of its own, which costs one tag an access,
// however many regions there are.
llvm::MDNode* SsaBuilder::new_region() {
  llvm::MDBuilder metadata(state_->ir.getContext());
  llvm::MDNode* type = metadata.createTBAAScalarTypeNode(
      "region" + std::to_string(state_->regions++), metadata.createTBAARoot("buffers"));
  return metadata.createTBAAStructTagNode(type, type, 0);
}

void SsaBuilder::compiler_fence() {
  state_->ir.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent,
                         llvm::SyncScope::SingleThread);
}

void SsaBuilder::memory_fence() {
  state_->ir.CreateFence(llvm::AtomicOrdering::SequentiallyConsistent);
}

}  // namespace tw::cpu
