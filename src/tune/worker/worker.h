// The process in which candidates run, so that a crash or a hang costs only one trial.
#pragma once

namespace tw {

/// Serves the tuner that started this process, until it goes away. Returns an exit status.
/// A worker program's `main` does nothing else.
int worker_main();

}  // namespace tw
