// What a model keeps from one call to the next.
#pragma once

#include <cstdint>
#include <memory>

struct tilewright_state;

namespace tw {

class KernelImpl;

/// The tensors that a model's calls hand on to one another, such as a cache of keys and values. It
/// comes from `Kernel::new_state`, and keeps that kernel alive.
///
/// A method or a call that throws an `Error` leaves it as it was. So does a call that is
/// refused because another thread has changed its length meanwhile.
class State {
 public:
  State(State&&) noexcept = default;
  State& operator=(State&& other) noexcept;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() = default;

  /// The extent of the axes that grow, as the tokens so far; 0 if none does.
  std::int64_t length() const;
  /// Forgets all but the first `length` positions. It needs a model that only appends.
  void rewind(std::int64_t length);
  /// Makes it as a new one, and gives back its memory.
  void reset();
  /// One that goes on apart from this.
  State copy() const;

 private:
  friend class Kernel;
  State(std::shared_ptr<const KernelImpl> kernel, tilewright_state* handle);
  /// Throws an `Error` if this has been moved from.
  tilewright_state* handle() const;

  std::shared_ptr<const KernelImpl> kernel_;
  std::shared_ptr<tilewright_state> handle_;
};

}  // namespace tw
