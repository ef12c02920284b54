/// \file
/// Loops over batches of tensors' rows, or of a data set's items.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/data/collate.h"
#include "kiln/data/options.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

/// The items of the batch that is being loaded.
class BatchItems {
 public:
  /// The next item's index, for which the thread now has that item's generator. After the last there is none, and the
  /// thread has the batch's generator. There is also none once the loop has been left.
  virtual std::optional<std::int64_t> next() = 0;
  virtual bool is_cancelled() const = 0;
  /// These rows of `x`.
  virtual AnyTensor take_from(const AnyTensor& x) const = 0;

 protected:
  BatchItems() = default;
  BatchItems(const BatchItems&) = default;
  BatchItems& operator=(const BatchItems&) = default;
  ~BatchItems() = default;
};

/// A batch of the type that its `Batches` knows.
using AnyBatch = std::shared_ptr<void>;

/// The arguments of `data::batches`, without their types.
struct BatchSource {
  data::BatchOptions options;
  /// The tensors whose rows are the items. A data set has none, and has `item_count` instead.
  std::vector<AnyTensor> tensors;
  std::function<std::int64_t()> item_count;
  std::function<AnyBatch(BatchItems&)> load;
  /// How many loops have begun with a seed but neither an epoch nor a position. It is changed atomically.
  mutable std::int64_t loops = 0;
};

/// Throws for any argument that is wrong.
std::int64_t checked_batch_count(const BatchSource& source);

/// The state of one loop, with its workers.
class BatchLoop {
 public:
  explicit BatchLoop(const std::shared_ptr<const BatchSource>& source);
  BatchLoop(BatchLoop&& other) noexcept;
  BatchLoop& operator=(BatchLoop&& other) noexcept;
  ~BatchLoop();

  bool is_done() const;
  /// Loads the current batch, or waits for it.
  void* current() const;
  void advance();

 private:
  class State;

  std::unique_ptr<State> state_;
};

/// Computes the tensors of a batch on the thread that has loaded it.
template <class Batch>
void evaluate_batch(const Batch& batch) {
  if constexpr (TensorHandle<Batch>) {
    if (batch.has_value()) batch.eval();
  } else if constexpr (has_fields<Batch>) {
    std::apply([](const auto&... fields) { (detail::evaluate_batch(fields), ...); }, batch);
  }
}

}  // namespace detail

namespace data {

/// What `batches` returns. Each loop over it is one epoch, and has a new order unless the options fix the epoch.
template <class Batch>
class Batches {
 public:
  /// An input iterator. It owns the workers: they start with it, and its end stops them and waits for them.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(const std::shared_ptr<const detail::BatchSource>& source) : loop_(source) {}

    /// Throws what loading this batch has thrown. The loop can still go on to the next.
    Batch& operator*() const& { return *operator->(); }
    /// A temporary gives its batch away, so that `*batches.begin()` outlives it.
    Batch operator*() && { return std::move(*operator->()); }
    Batch* operator->() const { return static_cast<Batch*>(loop_.current()); }
    Iterator& operator++() {
      loop_.advance();
      return *this;
    }
    void operator++(int) { loop_.advance(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return loop_.is_done(); }

   private:
    detail::BatchLoop loop_;
  };

  explicit Batches(detail::BatchSource source) : source_(std::make_shared<detail::BatchSource>(std::move(source))) {
    detail::checked_batch_count(*source_);
  }
  // Moving copies, so that no range is ever left empty.
  Batches(const Batches&) = default;
  Batches& operator=(const Batches&) = default;
  ~Batches() = default;

  /// Starts a loop. Its batches are loaded in the modes that this thread has now, such as `NoGrad`.
  Iterator begin() const { return Iterator(source_); }
  std::default_sentinel_t end() const { return {}; }

  /// The number of batches in a whole epoch, which is the same on all ranks.
  std::int64_t size() const { return detail::checked_batch_count(*source_); }

 private:
  std::shared_ptr<const detail::BatchSource> source_;
};

/// Anything with `size()` and a const `operator[]`, such as a `std::vector`.
template <class Set>
concept Dataset = requires(const Set& set) {
  { set.size() } -> std::integral;
  set[set.size()];
};

/// A data set of `count` items, of which item `i` is `function(i)`.
template <class Function>
class FunctionDataset {
 public:
  FunctionDataset(std::int64_t count, Function function) : count_(count), function_(std::move(function)) {}

  std::int64_t size() const { return count_; }
  auto operator[](std::int64_t index) const { return function_(index); }

 private:
  std::int64_t count_;
  Function function_;
};

/// Batches of the rows of tensors, which may be on any devices: a tuple with the same rows of each, or for one tensor
/// only its rows. Throws `ShapeError` unless all have equally many rows, and `ValueError` for a wrong option.
template <detail::TensorHandle First, detail::TensorHandle... Others>
[[nodiscard]] auto batches(const BatchOptions& options, const First& first, const Others&... others) {
  static_assert(detail::static_rank<First> != 0 && ((detail::static_rank<Others> != 0) && ...),
                "kiln: batches needs tensors with an axis of items");
  using Batch = std::conditional_t<sizeof...(Others) == 0, First, std::tuple<First, Others...>>;
  const auto load = [first, others...](const detail::BatchItems& items) {
    const auto rows = [&]<int Rank, Kind K>(const Tensor<Rank, K>& x) {
      return detail::typed<Rank, K>(items.take_from(x));
    };
    return std::make_shared<Batch>(rows(first), rows(others)...);
  };
  return Batches<Batch>({options, {first, others...}, {}, load});
}

/// Batches of a data set's items. `function` is given a `std::vector` of them, and returns the batch.
///
/// A temporary data set is moved into the result. Any other is referred to, and must outlive the loop. With several
/// workers, the data set and `function` are called by several threads at once. While an item is loaded,
/// `default_generator()` is a generator of that item's own, which depends on the seed, the epoch and the item's index.
template <class Set, class Collate>
  requires Dataset<std::remove_cvref_t<Set>>
[[nodiscard]] auto batches(const BatchOptions& options, Set&& dataset, Collate function) {
  struct Parts {
    Set set;
    Collate collate;
  };
  const std::remove_cvref_t<Set>& given = dataset;
  using Index = decltype(given.size());
  using Item = std::remove_cvref_t<decltype(given[Index()])>;
  using Batch = std::remove_cvref_t<std::invoke_result_t<const Collate&, std::vector<Item>>>;
  const std::shared_ptr<const Parts> parts(new Parts{std::forward<Set>(dataset), std::move(function)});
  const auto count = [parts] { return static_cast<std::int64_t>(std::as_const(parts->set).size()); };
  const auto load = [parts](detail::BatchItems& indices) -> detail::AnyBatch {
    std::vector<Item> items;
    while (const std::optional<std::int64_t> index = indices.next()) {
      items.push_back(std::as_const(parts->set)[static_cast<Index>(*index)]);
    }
    if (indices.is_cancelled()) return nullptr;
    auto batch = std::make_shared<Batch>(parts->collate(std::move(items)));
    detail::evaluate_batch(*batch);
    return batch;
  };
  return Batches<Batch>({options, {}, count, load});
}

/// The same with `collate`.
template <class Set>
  requires Dataset<std::remove_cvref_t<Set>>
[[nodiscard]] auto batches(const BatchOptions& options, Set&& dataset) {
  return data::batches(options, std::forward<Set>(dataset), [](const auto& items) { return data::collate(items); });
}

}  // namespace data
}  // namespace kiln
