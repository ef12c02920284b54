#include "io/pytorch/storage.h"

#include <algorithm>
#include <utility>

#include "platform/fork.h"

namespace kiln::detail::io {

void TorchStorage::read_from(Source data, bool compressed) {
  data_ = std::move(data);
  compressed_ = compressed;
}

void TorchStorage::add_tensor() {
  if (failure_) throw FileError(*failure_);
  ++tensors_;
}

Source TorchStorage::bytes(std::uint64_t wanted, std::uint64_t reach) {
  if (tensors_ == 1 || data_->memory() != nullptr) return *data_;
  constexpr std::uint64_t page = 4096;
  const bool wasteful = compressed_ || reach / 2 > std::max(wanted, page);
  if (!wasteful && reach <= size_ / 2) return *data_;
  // Tied weights share one copy. The columns of a matrix would each read all of it, so that copy stays with the file.
  const ForkDelay delay;
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Memory> memory = shared_.lock();
  if (memory == nullptr) shared_ = memory = std::make_shared<const Memory>(data_->copied());
  if (wasteful) kept_ = memory;
  return data_->with_memory(std::move(memory));
}

}  // namespace kiln::detail::io
