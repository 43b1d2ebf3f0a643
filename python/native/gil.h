// The GIL, in threads that may outlive the interpreter.
//
// Once Python is shutting down, it ends any daemon thread that asks for the GIL by unwinding its
// stack. Through C++ frames that aborts the process, or runs destructors that need the GIL. So
// shutdown first waits for the threads that are using Python from here, and a thread that comes
// for the GIL too late sleeps until the process ends.
#pragma once

#include "bindings.h"
#include "support/function_ref.h"

namespace tw::python {

/// Registers what must happen at shutdown and after a fork.
void watch_interpreter();

/// Marks code that holds the GIL and may lose it for a moment: any that runs Python, or has NumPy
/// copy an array.
class UsingPython {
 public:
  UsingPython();
  UsingPython(const UsingPython&) = delete;
  UsingPython& operator=(const UsingPython&) = delete;
  ~UsingPython();
};

class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  int uses_;
  PyThreadState* thread_ = nullptr;
};

/// If Python ends this thread within `work`, it sleeps there, and no frame outside is unwound.
void stop_unwinding(FunctionRef<void()> work);

/// From any thread, also from within the compiler.
void with_gil(FunctionRef<void()> work);

}  // namespace tw::python
