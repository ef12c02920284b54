#include "backend/cpu/fft/roots.h"

#include <bit>
#include <numbers>
#include <utility>

namespace kiln::detail::cpu {

// Angles are counted in steps of which `order` make an eighth of a turn. The tables cover that eighth.
template <class T>
UnitRoots<T>::UnitRoots(std::int64_t order)
    : order_(order), fine_bits_(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(order)) / 2)) {
  const auto at = [&](std::int64_t steps) {
    return std::polar(Wide{1}, std::numbers::pi_v<Wide> * static_cast<Wide>(steps) / static_cast<Wide>(4 * order));
  };
  const std::int64_t coarse_step = std::int64_t{1} << fine_bits_;
  for (std::int64_t steps = 0; steps < coarse_step; ++steps) fine_.push_back(at(steps));
  for (std::int64_t steps = 0; steps <= order; steps += coarse_step) coarse_.push_back(at(steps));
}

template <class T>
std::complex<T> UnitRoots<T>::operator()(std::int64_t k) const {
  std::int64_t steps = 8 * k;
  const auto mirror = [&](std::int64_t eighths) {
    const bool is_beyond = steps > eighths * order_;
    if (is_beyond) steps = 2 * eighths * order_ - steps;
    return is_beyond;
  };
  const bool is_upper = mirror(4);
  const bool is_left = mirror(2);
  const bool is_steep = mirror(1);
  const auto index = static_cast<std::size_t>(steps);
  const std::complex<Wide>& a = coarse_[index >> fine_bits_];
  const std::complex<Wide>& b = fine_[index & (fine_.size() - 1)];
  auto cosine = static_cast<T>(a.real() * b.real() - a.imag() * b.imag());
  auto sine = static_cast<T>(a.real() * b.imag() + a.imag() * b.real());
  if (is_steep) std::swap(cosine, sine);
  return {is_left ? -cosine : cosine, is_upper ? sine : -sine};
}

template class UnitRoots<float>;
template class UnitRoots<double>;

}  // namespace kiln::detail::cpu
