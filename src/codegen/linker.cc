#include "codegen/linker.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#if LLVM_VERSION_MAJOR >= 20
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#endif
#if LLVM_VERSION_MAJOR >= 21
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#endif

#include <cmath>
#include <cstring>
#include <string>

#include "runtime/core/gpu/gpu.h"
#include "support/error.h"

namespace tw {
namespace {

namespace orc = llvm::orc;

orc::SymbolMap offered_symbols(orc::ExecutionSession& session) {
  orc::SymbolMap symbols;
  const auto offer = [&](const char* name, auto* function) {
    symbols[session.intern(name)] = {
        orc::ExecutorAddr::fromPtr(function),
        llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
  };
  using Unary = double (*)(double);
  using Binary = double (*)(double, double);
#define TW_OFFER(name) offer(#name, &::name)
#define TW_OFFER_AS(Signature, name) offer(#name, static_cast<Signature>(&::name))
  TW_OFFER(tw_reserve);
  TW_OFFER(tw_call_arena);
  TW_OFFER(tw_worker_arena);
  TW_OFFER(tw_parallel);
  TW_OFFER(tw_claim);
  TW_OFFER(tw_gpu_reserve);
  TW_OFFER(tw_gpu_stream);
  TW_OFFER(tw_gpu_launch);
  TW_OFFER(memcpy);
  TW_OFFER(memmove);
  TW_OFFER(memset);
  // What "codegen/math/" and division leave to the library.
  TW_OFFER(sinf);
  TW_OFFER(cosf);
  TW_OFFER(fmodf);
  TW_OFFER_AS(Unary, sin);
  TW_OFFER_AS(Unary, cos);
  TW_OFFER_AS(Binary, pow);
  TW_OFFER_AS(Binary, fmod);
  // What LLVM calls where x86 has no rounding instruction, before SSE4.1.
  TW_OFFER(floorf);
  TW_OFFER(ceilf);
  TW_OFFER(truncf);
  TW_OFFER(roundevenf);
  TW_OFFER_AS(Unary, floor);
  TW_OFFER_AS(Unary, ceil);
  TW_OFFER_AS(Unary, trunc);
  TW_OFFER_AS(Unary, roundeven);
#undef TW_OFFER
#undef TW_OFFER_AS
  return symbols;
}

void require(llvm::Error error) {
  if (error) fail("cannot load the compiled kernel: {}", llvm::toString(std::move(error)));
}

std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  // Linking on the caller's thread leaves no thread behind for a fork to lose.
  auto control = orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>());
  require(control.takeError());
  return std::move(*control);
}

}  // namespace

struct LinkedObject::Session {
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { llvm::consumeError(session.endSession()); }

  std::string faults;
  orc::ExecutionSession session{this_process()};
  orc::ObjectLinkingLayer linker{session};
  orc::JITDylib& library = session.createBareJITDylib("kernel");
};

LinkedObject::LinkedObject(std::string_view bytes) : session_(std::make_unique<Session>()) {
  session_->session.setErrorReporter([&faults = session_->faults](llvm::Error error) {
    faults += llvm::toString(std::move(error)) + "; ";
  });
  require(session_->library.define(orc::absoluteSymbols(offered_symbols(session_->session))));
  require(session_->linker.add(session_->library, llvm::MemoryBuffer::getMemBufferCopy(bytes)));
}

LinkedObject::~LinkedObject() = default;

tw_entry LinkedObject::entry(std::string_view name) {
  auto symbol = session_->session.lookup({&session_->library}, name);
  if (!symbol) {
    fail("cannot link the compiled kernel: {}{}", session_->faults,
         llvm::toString(symbol.takeError()));
  }
  return symbol->getAddress().toPtr<tw_entry>();
}

}  // namespace tw
