#include "gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "runtime/safe_points.h"

namespace tw::python {
namespace {

constexpr std::chrono::milliseconds kPoll(1);
/// A user's callback may never return.
constexpr std::chrono::seconds kLongestWait(2);

// The GIL guards these.
int all_uses = 0;
bool is_draining = false;
thread_local int own_uses = 0;

/// The thread that shuts Python down, which alone may go on using it.
std::atomic<std::thread::id> last_thread;

[[noreturn]] void sleep_for_good() {
  while (true) pause();
}

void let_others_run() {
  const WithoutGil released;
  std::this_thread::sleep_for(kPoll);
}

void drain(void* /*capsule*/) noexcept {
  last_thread = std::this_thread::get_id();
  is_draining = true;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (all_uses > own_uses && std::chrono::steady_clock::now() < deadline) let_others_run();
  is_draining = false;
}

}  // namespace

// Inlined into a destructor, it would abort before its guard could act.
[[gnu::noinline]] void stop_unwinding(FunctionRef<void()> work) {
  struct Guard {
    bool has_returned = false;
    int exceptions = std::uncaught_exceptions();
    ~Guard() {
      if (!has_returned && std::uncaught_exceptions() == exceptions) sleep_for_good();
    }
  } guard;
  work();
  guard.has_returned = true;
}

void watch_interpreter() {
  // Any of atexit's functions may still wait for a daemon thread. Their arguments are freed when
  // all have run, just before threads are ended.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) {}),
                                                  nb::capsule(&all_uses, drain));
  Py_AtExit(stop_compiler_threads);
  pthread_atfork(nullptr, nullptr, [] {
    all_uses = own_uses;
    is_draining = false;
  });
}

UsingPython::UsingPython() {
  while (is_draining && own_uses == 0) let_others_run();
  ++own_uses;
  ++all_uses;
}

UsingPython::~UsingPython() {
  --own_uses;
  --all_uses;
}

WithoutGil::WithoutGil() : uses_(std::exchange(own_uses, 0)) {
  all_uses -= uses_;
  thread_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  stop_unwinding([&] { PyEval_RestoreThread(thread_); });
  own_uses = uses_;
  all_uses += uses_;
}

void with_gil(FunctionRef<void()> work) {
  // A thread that forks holds the GIL while it waits for the compiler.
  const SafePoint point;
  if (Py_IsInitialized() == 0 && std::this_thread::get_id() != last_thread) sleep_for_good();
  PyGILState_STATE before = PyGILState_UNLOCKED;
  stop_unwinding([&] { before = PyGILState_Ensure(); });
  std::exception_ptr thrown;
  try {
    const UsingPython using_python;
    stop_unwinding(work);
  } catch (...) {
    thrown = std::current_exception();
  }
  PyGILState_Release(before);
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace tw::python
