// Stable argsort and top-k of rows.
//
// Each element is packed into a 64-bit *word*, with its sort key (sort_key.h) in the high bits and its index in the low
// bits. The words are distinct, so even an unstable sort of them (sort_words.cpp) gives the stable order, and the
// result does not depend on the number of threads. Key bits that do not fit in a word break ties in a further pass.
// Top-k first selects a few candidates (sort_kernels.cpp), and sorts only those.
#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/sort/sort_kernels.h"
#include "backend/cpu/sort/sort_words.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

/// Highway 1.0 makes a system call to seed every sort. Rows that are too long for `rank_sort` but shorter than this are
/// therefore sorted several at a time, with the row's number in the highest bits of each word.
constexpr std::int64_t sort_batch = 1024;

/// Top-k of a very long row first takes the top k of each chunk of this size. Chunks fit in cache, and can go to
/// different threads.
constexpr std::int64_t top_k_chunk = 1 << 15;

int bits_for(std::int64_t count) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1))); }

constexpr std::uint64_t low_bits(std::uint64_t word, int count) {
  return count == 0 ? 0 : word << (64 - count) >> (64 - count);
}

/// Computes the stable argsort of rows of keys.
template <class Key>
class ArgSort {
 public:
  ArgSort(const Key* keys, std::int64_t rows, std::int64_t length, bool threaded)
      : keys_(keys), rows_(rows), length_(length), threaded_(threaded), index_bits_(bits_for(length)) {
    if constexpr (sizeof(Key) == 8) {
      Key highest = lowest_ = keys[0];
      for (std::int64_t i = 0; i < rows * length; ++i) {
        lowest_ = std::min(lowest_, keys[i]);
        highest = std::max(highest, keys[i]);
      }
      key_bits_ = static_cast<int>(std::bit_width(above_lowest(highest)));
    }
  }

  /// Writes the sorted indices of each row to `words`.
  void write(std::uint64_t* words) const {
    const int room = 63 - index_bits_ - bits_for(rows_);
    const int left_out = std::max(key_bits_ - room, 0);
    for (std::int64_t row = 0; row < rows_; ++row) {
      const std::uint64_t number = static_cast<std::uint64_t>(row) << (room + index_bits_);
      for_ranges([*this, left_out, number, from = keys_ + row * length_, to = words + row * length_](std::int64_t begin,
                                                                                                     std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
          to[i] = number | above_lowest(from[i]) >> left_out << index_bits_ | static_cast<std::uint64_t>(i);
        }
      });
    }
    sort_words(words, rows_ * length_, threaded_);
    for (std::int64_t row = 0; row < rows_; ++row) {
      std::uint64_t* own = words + row * length_;
      if (left_out > 0) break_ties(keys_ + row * length_, own, length_, left_out);
      for_ranges([own, mask = low_bits(~std::uint64_t{0}, index_bits_)](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) own[i] &= mask;
      });
    }
  }

 private:
  std::uint64_t above_lowest(Key key) const {
    using Unsigned = std::make_unsigned_t<Key>;
    return static_cast<Unsigned>(key) - static_cast<Unsigned>(lowest_);
  }

  template <class Task>
  void for_ranges(const Task& task) const {
    if (!threaded_) return task(0, length_);
    parallel_ranges(length_, reduction_grain, task);
  }

  /// Sorts each run of words that differ only in their index by the lowest `bits` bits of their keys, which did not fit
  /// in the words.
  void break_ties(const Key* keys, std::uint64_t* words, std::int64_t count, int bits) const {
    const int left_out = std::max(bits - (64 - index_bits_), 0);
    for (std::int64_t first = 0, end = 1; first < count; first = end++) {
      while (end < count && (words[end] ^ words[first]) >> index_bits_ == 0) ++end;
      if (end - first == 1) continue;
      for (std::int64_t i = first; i < end; ++i) {
        const std::uint64_t index = low_bits(words[i], index_bits_);
        words[i] = low_bits(above_lowest(keys[index]), bits) >> left_out << index_bits_ | index;
      }
      sort_words(words + first, end - first, threaded_);
      if (left_out > 0) break_ties(keys, words + first, end - first, left_out);
    }
  }

  const Key* keys_;
  std::int64_t rows_;
  std::int64_t length_;
  bool threaded_;
  int index_bits_;
  Key lowest_ = std::numeric_limits<Key>::min();
  int key_bits_ = 8 * sizeof(Key);
};

/// Sorts rows of one length, and keeps the first `count` indices of each. If `threaded`, all threads work on each row.
template <class Key>
class RowSorter {
 public:
  RowSorter(DType dtype, std::int64_t length, bool descending, std::int64_t count, bool threaded)
      : kernels_(key_kernels(dtype)),
        length_(length),
        count_(count),
        descending_(descending),
        threaded_(threaded),
        selects_candidates_(count <= length / 8),
        batch_(selects_candidates_ || length <= rank_sort_limit ? 1 : std::max<std::int64_t>(sort_batch / length, 1)),
        keys_(batch_ * length),
        words_(count < length ? batch_ * length : 0),
        indices_(selects_candidates_ ? length : 0) {}

  void sort(const std::byte* values, std::int64_t rows, std::int64_t* out) const {
    for (std::int64_t row = 0; row < rows; row += batch_) {
      const std::int64_t together = std::min(batch_, rows - row);
      kernels_.encode(values + row * length_ * std::int64_t{sizeof(Key)}, together * length_, descending_,
                      keys_.data());
      if (selects_candidates_) {
        sort_candidates(out + row * count_);
      } else {
        sort_whole(together, reinterpret_cast<std::uint64_t*>(out + row * count_));
      }
    }
  }

 private:
  void sort_whole(std::int64_t rows, std::uint64_t* out) const {
    ArgSort(keys_.data(), rows, length_, threaded_).write(count_ == length_ ? out : words_.data());
    if (count_ == length_) return;
    for (std::int64_t row = 0; row < rows; ++row) std::copy_n(&words_[row * length_], count_, out + row * count_);
  }

  void sort_candidates(std::int64_t* out) const {
    const std::int64_t found =
        kernels_.select_candidates(keys_.data(), length_, count_, words_.data(), indices_.data());
    for (std::int64_t i = 0; i < found; ++i) keys_[i] = keys_[indices_[i]];
    ArgSort(keys_.data(), 1, found, threaded_).write(words_.data());
    for (std::int64_t i = 0; i < count_; ++i) out[i] = indices_.data()[words_[i]];
  }

  KeyKernels kernels_;
  std::int64_t length_;
  std::int64_t count_;
  bool descending_;
  bool threaded_;
  bool selects_candidates_;
  std::int64_t batch_;
  Scratch<Key> keys_;
  Scratch<std::uint64_t> words_;
  Scratch<std::int64_t> indices_;
};

template <class Key>
void sort_rows(const Rows& rows, bool descending, std::int64_t count, std::int64_t* out);

/// Top-k of one long row. Equal candidates stay in the order of their indices, both within a chunk and across chunks.
template <class Key>
void top_k_by_chunks(const Rows& row, bool descending, std::int64_t count, std::int64_t* out) {
  const std::int64_t chunks = row.length / top_k_chunk;
  const std::int64_t rest = row.length % top_k_chunk;
  const std::int64_t candidates = chunks * count + rest;
  const Scratch<std::int64_t> indices(candidates);
  sort_rows<Key>({row.data, row.dtype, chunks, top_k_chunk}, descending, count, indices.data());
  for (std::int64_t i = 0; i < chunks * count; ++i) indices[i] += i / count * top_k_chunk;
  std::iota(indices.data() + chunks * count, indices.data() + candidates, chunks * top_k_chunk);

  constexpr std::int64_t size = sizeof(Key);
  const Scratch<std::byte> values(candidates * size);
  for (std::int64_t i = 0; i < candidates; ++i) std::memcpy(&values[i * size], row.data + indices[i] * size, size);
  sort_rows<Key>({values.data(), row.dtype, 1, candidates}, descending, count, out);
  for (std::int64_t i = 0; i < count; ++i) out[i] = indices[out[i]];
}

template <class Key>
void sort_rows(const Rows& rows, bool descending, std::int64_t count, std::int64_t* out) {
  const std::int64_t row_bytes = rows.length * std::int64_t{sizeof(Key)};
  if (rows.length >= 8 * top_k_chunk && count <= top_k_chunk / 32) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      top_k_by_chunks<Key>({rows.data + row * row_bytes, rows.dtype, 1, rows.length}, descending, count,
                           out + row * count);
    }
  } else if (rows.length >= 2 * top_k_chunk && 2 * rows.count <= thread_count()) {
    RowSorter<Key>(rows.dtype, rows.length, descending, count, true).sort(rows.data, rows.count, out);
  } else {
    parallel_ranges(rows.count, ceil_div(2 * sort_batch, rows.length), [&](std::int64_t begin, std::int64_t end) {
      RowSorter<Key>(rows.dtype, rows.length, descending, count, false)
          .sort(rows.data + begin * row_bytes, end - begin, out + begin * count);
    });
  }
}

}  // namespace

void CpuBackend::sort(const Rows& rows, bool descending, std::int64_t count, std::byte* out) {
  const auto sort_as = rows.dtype == DType::f32 ? sort_rows<std::int32_t> : sort_rows<std::int64_t>;
  sort_as(rows, descending, count, reinterpret_cast<std::int64_t*>(out));
}

}  // namespace kiln::detail::cpu
