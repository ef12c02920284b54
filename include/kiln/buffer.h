/// \file
/// Direct access to a tensor's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include "kiln/any_tensor.h"

namespace kiln {

namespace detail {

/// The first element of `x` in memory. The pointer keeps that memory alive and, if `writable`, the storage pinned.
std::shared_ptr<void> open_buffer(const AnyTensor& x, DType dtype, bool writable);

}  // namespace detail

/// A contiguous range of a tensor's elements in row-major order, which keeps them alive after every tensor is gone.
/// `Buffer<T>` is the live storage; `Buffer<const T>` is a snapshot. Copies refer to the same elements.
template <class T>
class Buffer {
 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;
  using iterator = T*;
  using const_iterator = T*;

  Buffer() = default;

  T* data() const { return static_cast<T*>(memory_.get()); }
  std::size_t size() const { return memory_.use_count() > 0 ? size_ : 0; }
  bool empty() const { return size() == 0; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  /// The index is not checked.
  T& operator[](std::integral auto index) const { return data()[index]; }

 private:
  friend AnyTensor;

  Buffer(std::shared_ptr<void> memory, std::size_t size) : memory_(std::move(memory)), size_(size) {}

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

template <class T>
Buffer<T> AnyTensor::buffer() const {
  return {detail::open_buffer(*this, dtype_of<T>, !std::is_const_v<T>), static_cast<std::size_t>(size())};
}

}  // namespace kiln
