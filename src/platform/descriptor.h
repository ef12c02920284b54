// A file descriptor that closes itself.
#pragma once

#include <unistd.h>

#include <utility>

namespace kiln::detail::io {

class Descriptor {
 public:
  /// Takes the result of `open`, which is negative after a failure.
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace kiln::detail::io
