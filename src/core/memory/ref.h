// Intrusive reference counting for the engine's objects.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <utility>

#include "core/memory/allocator.h"
#include "core/memory/free_lists.h"

namespace kiln::detail {

/// An object that starts with one reference and lives in the caching allocator.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;
  virtual ~RefCounted() = default;

  // NOLINTNEXTLINE(misc-new-delete-overloads): only the sized form can find the size class
  static void* operator new(std::size_t bytes) { return free_lists::take(bytes); }
  static void operator delete(void* memory, std::size_t bytes) { free_lists::give(memory, bytes); }

  /// Whether the caller's reference is the only one. If so, no other thread can get another.
  bool unique() const { return references() == 1; }
  int references() const { return references_.load(std::memory_order_acquire); }

  void retain() const { references_.fetch_add(1, std::memory_order_relaxed); }

  /// Gives up a reference, and destroys the object if that was the last.
  template <class T>
  static void release(const T* object) {
    const RefCounted* counted = object;
    // Most objects die with one owner, and a load is far cheaper than an atomic subtraction.
    if (!counted->unique() && counted->references_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
    if constexpr (T::is_deleted_directly) {
      delete object;
    } else {
      counted->destroy();
    }
  }

  /// A final class may hide this with true, which lets the compiler inline its destruction.
  static constexpr bool is_deleted_directly = false;

 private:
  virtual void destroy() const { delete this; }

  mutable std::atomic<int> references_{1};
};

/// One reference to a `RefCounted`, or none.
template <class T>
class Ref {
 public:
  Ref() = default;
  Ref(std::nullptr_t) {}
  /// Takes a new reference.
  explicit Ref(T* object) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.leak()) {}
  template <class Other>
    requires std::convertible_to<Other*, T*>
  Ref(Ref<Other> other) : object_(other.leak()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) RefCounted::release(object_);
  }

  /// Takes over an existing reference.
  static Ref adopt(T* object) {
    Ref result;
    result.object_ = object;
    return result;
  }

  /// Hands the reference to the caller.
  T* leak() { return std::exchange(object_, nullptr); }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

template <class T, class... Args>
Ref<T> make_ref(Args&&... args) {
  return Ref<T>::adopt(new T(std::forward<Args>(args)...));
}

}  // namespace kiln::detail
