// Chooses among a rank sort for few words, Highway's vectorized quicksort, and a parallel sample sort.
#include "backend/cpu/sort/sort_words.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/sort/sort_kernels.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

void vectorized_quicksort(std::uint64_t* words, std::int64_t count) {
  // This header first appeared together with `VQSort`, in Highway 1.0.5.
#if __has_include(<hwy/contrib/sort/order.h>)
  hwy::VQSort(words, static_cast<std::size_t>(count), hwy::SortAscending());
#elif HWY_ARCH_X86
  hwy::Sorter()(words, static_cast<std::size_t>(count), hwy::SortAscending());
#else
  // On other architectures a `Sorter` allocates a buffer, and crashes if that allocation fails.
  std::sort(words, words + count);
#endif
}

/// A bucket of fewer words than this does not pay for moving them into it.
constexpr std::int64_t min_bucket_size = 1 << 15;
constexpr std::int64_t max_buckets = 64;

/// Partitions the words into `buckets` buckets, a power of two, by splitters drawn from a sample. It then sorts the
/// buckets in parallel.
void sample_sort(std::uint64_t* words, std::int64_t count, std::int64_t buckets) {
  constexpr std::int64_t oversampling = 128;
  const std::int64_t samples = buckets * oversampling;
  const std::int64_t spacing = count / samples;
  const Scratch<std::uint64_t> sample(samples);
  // Uneven spacing keeps the sample from following a period of the data.
  for (std::int64_t i = 0; i < samples; ++i) sample[i] = words[i * spacing + i * i % spacing];
  vectorized_quicksort(sample.data(), samples);
  std::uint64_t splitters[max_buckets];
  for (std::int64_t i = 0; i < buckets; ++i) splitters[i] = sample[i * oversampling];

  // The input is divided into as many chunks as there are buckets. Each chunk counts its words by bucket, and then
  // moves them to the ranges that those counts reserve for it.
  const std::int64_t chunk_length = ceil_div(count, buckets);
  const Scratch<std::int64_t> offsets(buckets * max_buckets);
  const auto for_each_word = [&](const auto& visit) {
    parallel_for(buckets, [&](std::int64_t chunk) {
      std::int64_t* own = &offsets[chunk * max_buckets];
      for (std::int64_t i = chunk * chunk_length, end = std::min(count, i + chunk_length); i < end; ++i) {
        const std::uint64_t word = words[i];
        std::int64_t bucket = 0;
        for (std::int64_t step = buckets / 2; step > 0; step /= 2)
          bucket += step & -std::int64_t{word >= splitters[bucket + step]};
        visit(word, own[bucket]++);
      }
    });
  };
  std::fill_n(offsets.data(), buckets * max_buckets, 0);
  for_each_word([](std::uint64_t /*word*/, std::int64_t /*position*/) {});
  std::int64_t starts[max_buckets + 1] = {};
  for (std::int64_t bucket = 0, next = 0; bucket < buckets; starts[++bucket] = next) {
    for (std::int64_t chunk = 0; chunk < buckets; ++chunk)
      next += std::exchange(offsets[chunk * max_buckets + bucket], next);
  }
  const Scratch<std::uint64_t> partitioned(count);
  for_each_word([to = partitioned.data()](std::uint64_t word, std::int64_t position) { to[position] = word; });

  parallel_for(buckets, [&](std::int64_t bucket) {
    const std::int64_t size = starts[bucket + 1] - starts[bucket];
    vectorized_quicksort(partitioned.data() + starts[bucket], size);
    std::copy_n(partitioned.data() + starts[bucket], size, words + starts[bucket]);
  });
}

}  // namespace

void sort_words(std::uint64_t* words, std::int64_t count, bool threaded) {
  if (std::is_sorted(words, words + count)) return;
  const std::int64_t buckets =
      threaded ? std::min({count / min_bucket_size, std::int64_t{thread_count()}, max_buckets}) : 1;
  if (count <= rank_sort_limit) {
    rank_sort_kernel()(words, count);
  } else if (buckets < 2) {
    vectorized_quicksort(words, count);
  } else {
    sample_sort(words, count, static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(buckets))));
  }
}

}  // namespace kiln::detail::cpu
