// Lets `checkpoint` watch which tensors and random numbers a function uses, so that it can check and repeat the run.
#pragma once

#include <cstdint>
#include <utility>

#include "core/context.h"
#include "core/tensor/view.h"
#include "kiln/any_tensor.h"
#include "kiln/generator.h"

namespace kiln::detail {

/// The thread's observer, if it has one, is `current_context.observer`.
class Observer {
 public:
  /// Called when `x` has been made with a new storage.
  virtual void made(const AnyTensor& x) = 0;
  /// Called before an operation uses the elements of `x`.
  virtual void read(const AnyTensor& x) = 0;
  /// Called instead of `generator.advance(blocks)`.
  virtual Generator::State draw(Generator& generator, std::uint64_t blocks) = 0;
  /// Whether the function has run before, so that its effects should not happen again.
  virtual bool is_replaying() const = 0;

 protected:
  Observer() = default;
  Observer(const Observer&) = default;
  Observer& operator=(const Observer&) = default;
  ~Observer() = default;
};

inline AnyTensor noted_as_new(AnyTensor x) {
  if (current_context.observer != nullptr) [[unlikely]] {
    current_context.observer->made(x);
  }
  return x;
}

/// These two make a tensor with a storage of its own. They make every storage, so the observer knows of all.
inline AnyTensor tensor_over(Ref<Block> block, const Layout& layout, DType dtype) {
  return noted_as_new(Access::adopt(new View(make_ref<Storage>(std::move(block)), layout, dtype)));
}

inline AnyTensor row_major_over(Ref<Block> block, const Shape& shape, DType dtype) {
  return noted_as_new(Access::adopt(new View(make_ref<Storage>(std::move(block)), shape, dtype)));
}

/// Every function that takes a tensor's block must call this.
inline void note_read(const AnyTensor& x) {
  if (current_context.observer != nullptr) [[unlikely]] {
    current_context.observer->read(x);
  }
}

}  // namespace kiln::detail
