// Watching what one thread's operations take from outside, so that they can be run again and be known to be the same.
#pragma once

#include <cstdint>
#include <utility>

#include "core/context.h"
#include "core/tensor/view.h"
#include "kiln/any_tensor.h"
#include "kiln/generator.h"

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

inline AnyTensor noted_as_new(AnyTensor x) {
  if (current_context.observer != nullptr) [[unlikely]] {
    current_context.observer->made(x);
  }
  return x;
}

/// A tensor with a storage of its own. Every storage is made by one of these two, so that the observer knows it.
inline AnyTensor tensor_over(Ref<Block> block, const Layout& layout, DType dtype) {
  return noted_as_new(Access::adopt(new View(make_ref<Storage>(std::move(block)), layout, dtype)));
}

inline AnyTensor row_major_over(Ref<Block> block, const Shape& shape, DType dtype) {
  return noted_as_new(Access::adopt(new View(make_ref<Storage>(std::move(block)), shape, dtype)));
}

/// Whatever takes a tensor's block calls this.
inline void note_read(const AnyTensor& x) {
  if (current_context.observer != nullptr) [[unlikely]] {
    current_context.observer->read(x);
  }
}

}  // namespace kiln::detail
