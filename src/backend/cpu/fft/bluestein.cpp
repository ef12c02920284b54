#include "backend/cpu/fft/bluestein.h"

#include <algorithm>
#include <limits>

#include "backend/cpu/fft/roots.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// The first length from `least` on that has fast radices and fills all lanes. They are at most a quarter apart.
std::int64_t convolution_length(std::int64_t least, std::int64_t lanes) {
  std::int64_t best = std::numeric_limits<std::int64_t>::max();
  for (const std::int64_t odd_part : {1, 3, 5, 7}) {
    std::int64_t length = odd_part * lanes * lanes;
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

}  // namespace

template <class T>
Bluestein<T>::Bluestein(std::int64_t length, std::int64_t outputs)
    : kernels_(fft_kernels<T>()),
      length_(length),
      outputs_(outputs),
      four_step_(convolution_length(length + outputs - 1, kernels_.lanes)) {
  // The filter is computed in f64 for either precision, which spares f32 the error of one of three transforms.
  const std::int64_t size = four_step_.length();
  PoolVector<std::complex<double>> taps(static_cast<std::size_t>(size));
  const UnitRoots<double> root(2 * length);
  chirp_.reserve(static_cast<std::size_t>(length));
  // The square is kept modulo 2n in integers, since the angle itself would lose its digits.
  for (std::int64_t j = 0, square = 0; j < length; square = (square + 2 * j + 1) % (2 * length), ++j) {
    const std::complex<double> chirp = root(square);
    chirp_.emplace_back(chirp);
    if (j < outputs) taps[static_cast<std::size_t>(j)] = std::conj(chirp);
    if (j > 0) taps[static_cast<std::size_t>(size - j)] = std::conj(chirp);
  }
  const FourStep<double> precise(size);
  auto* parts = reinterpret_cast<double*>(taps.data());
  precise.run(parts, {}, PartFactors<double>::of(1 / static_cast<double>(size), false), parts,
              Scratch<double>(precise.workspace_size()).data());
  filter_ = PoolVector<std::complex<T>>(taps.begin(), taps.end());
}

template <class T>
std::int64_t Bluestein<T>::bytes() const {
  return four_step_.bytes() + table_bytes(chirp_) + table_bytes(filter_);
}

template <class T>
void Bluestein<T>::multiply(const T* x, PartFactors<T> before, const T* weights, PartFactors<T> after,
                            std::int64_t count, T* out) const {
  parallel_ranges(count, long_fft_row / 2, [&](std::int64_t begin, std::int64_t end) {
    kernels_.multiply(x + 2 * begin, before, weights + 2 * begin, after, end - begin, out + 2 * begin);
  });
}

template <class T>
void Bluestein<T>::run(const T* x, PartFactors<T> before, PartFactors<T> after, T* out, T* workspace) const {
  const std::int64_t size = four_step_.length();
  const auto conjugate = PartFactors<T>::of(1, true);
  T* row = workspace;
  multiply(x, before, parts_of(chirp_), {}, length_, row);
  std::fill(row + 2 * length_, row + 2 * size, T{0});
  four_step_.run(row, {}, {}, row, workspace + 2 * size);
  multiply(row, {}, parts_of(filter_), conjugate, size, row);
  four_step_.run(row, {}, {}, row, workspace + 2 * size);
  multiply(row, conjugate, parts_of(chirp_), after, outputs_, out);
}

template class Bluestein<float>;
template class Bluestein<double>;

}  // namespace kiln::detail::cpu
