/// \file
/// Batches of data for a training loop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>

#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/random.h"
#include "kiln/tensor.h"

namespace kiln::data {

struct BatchOptions {
  /// The number of items in a batch.
  std::int64_t size = 1;
  bool shuffle = false;
};

/// One pass over the rows of some tensors.
template <class... Tensors>
class Batches {
 public:
  struct Iterator {
    const Batches* batches;
    std::int64_t first;

    std::tuple<Tensors...> operator*() const { return batches->from(first); }
    void operator++() { first += batches->size_; }
    bool operator==(std::int64_t count) const { return first >= count; }
  };

  Batches(std::int64_t size, Tensor<1, Int> order, const Tensors&... tensors)
      : size_(size), order_(std::move(order)), tensors_(tensors...) {}

  Iterator begin() const { return {this, 0}; }
  std::int64_t end() const { return order_.size(); }

 private:
  std::tuple<Tensors...> from(std::int64_t first) const {
    const Tensor<1, Int> rows = order_.slice(Range{first, first + size_});
    return std::apply([&](const Tensors&... x) { return std::tuple<Tensors...>(take(x, 0, rows)...); }, tensors_);
  }

  std::int64_t size_;
  Tensor<1, Int> order_;
  std::tuple<Tensors...> tensors_;
};

/// Batches of the rows of tensors that have equally many.
template <class First, class... Others>
Batches<First, Others...> batches(const BatchOptions& options, const First& first, const Others&... others) {
  const std::int64_t count = first.dim(0);
  return {options.size,
          options.shuffle ? randperm(count, {.device = first.device()}) : arange(count, {.device = first.device()}),
          first, others...};
}

}  // namespace kiln::data
