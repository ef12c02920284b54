// The rule that a term with a factor of zero is zero, even if its other factor is infinite or NaN. A sum that comes out
// as NaN is computed again without such terms, in the same order, so that a value that meets only zeros cannot affect
// any bit of the result. Included once for each target.
#if defined(KILN_TERMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_TERMS_INL_H
#undef KILN_TERMS_INL_H
#else
#define KILN_TERMS_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/bf16_dot-inl.h"
#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// All bits are set in each bf16 of `pairs` that the dot product does not take as zero.
HWY_INLINE Floats nonzero_halves(Floats pairs) {
  const auto half = [&](std::uint32_t exponent, std::uint32_t bits) HWY_ATTR {
    return hn::IfThenZeroElse(hn::And(words_of(pairs), splat(exponent)) == splat(0U), splat(bits));
  };
  return floats_of(hn::Or(half(0x7F80U, 0xFFFFU), half(0x7F80'0000U, 0xFFFF'0000U)));
}

template <bool SkipsZeros, class T, class Product = PlainProduct>
HWY_INLINE Vector<T> add_term(Vector<T> a, Vector<T> b, Vector<T> sum) {
  if constexpr (!SkipsZeros) {
    return Product::add(sum, a, b);
  } else if constexpr (std::is_same_v<Product, PlainProduct>) {
    return hn::IfThenElse(hn::Or(a == splat(T{0}), b == splat(T{0})), sum, hn::MulAdd(a, b, sum));
  } else {
    return Product::add(sum, hn::And(a, nonzero_halves(b)), hn::And(b, nonzero_halves(a)));
  }
}

/// The sum of `Count` vectors, which is NaN if any of them is, or if one lane holds infinities of both signs.
template <class T, std::size_t Count>
HWY_INLINE Vector<T> total_of(const Vector<T>* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    return total_of<T, Count / 2>(vectors) + total_of<T, Count - Count / 2>(vectors + Count / 2);
  }
}

template <class T, std::size_t Count>
HWY_INLINE bool has_nan(const Vector<T> (&vectors)[Count]) {
  return !hn::AllFalse(Tag<T>(), hn::IsNaN(total_of<T, Count>(vectors)));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
