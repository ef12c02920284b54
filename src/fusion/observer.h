// Watching what one thread's operations take from outside, so that they can be run again and be known to be the same.
#pragma once

#include <cstdint>

#include "kiln/any_tensor.h"
#include "kiln/random.h"

namespace kiln::detail {

class Observer {
 public:
  /// `x` has a new storage.
  virtual void made(const AnyTensor& x) = 0;
  /// An operation is about to use the elements of `x`.
  virtual void read(const AnyTensor& x) = 0;
  /// Stands in for `generator.advance(blocks)`.
  virtual Generator::State draw(Generator& generator, std::uint64_t blocks) = 0;

 protected:
  Observer() = default;
  Observer(const Observer&) = default;
  Observer& operator=(const Observer&) = default;
  ~Observer() = default;
};

/// That of this thread, or null.
inline constinit thread_local Observer* current_observer = nullptr;

/// Whatever makes a storage passes its tensor through this.
inline AnyTensor noted_as_new(AnyTensor x) {
  if (current_observer != nullptr) [[unlikely]] {
    current_observer->made(x);
  }
  return x;
}

/// Whatever takes a tensor's block calls this.
inline void note_read(const AnyTensor& x) {
  if (current_observer != nullptr) [[unlikely]] {
    current_observer->read(x);
  }
}

}  // namespace kiln::detail
