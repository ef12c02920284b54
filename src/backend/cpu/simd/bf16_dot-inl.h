// The dot product of pairs of bf16, and rounding to them. Included once for each target.
//
// A *pair* is two bf16 that are neighbours along the summed axis, with the earlier one in the low half of 32 bits.
// Pairs are stored and moved as `float`, so a kernel of f32 serves for them too: it takes half as many steps, and has
// another `Product` as a template argument.
#if defined(KILN_BF16_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_BF16_DOT_INL_H
#undef KILN_BF16_DOT_INL_H
#else
#define KILN_BF16_DOT_INL_H
#endif

#include <limits>

#include "backend/cpu/simd/bf16_dot.h"
#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

using Words = Vector<std::uint32_t>;

HWY_INLINE Words words_of(Floats x) { return hn::BitCast(Tag<std::uint32_t>(), x); }
HWY_INLINE Floats floats_of(Words x) { return hn::BitCast(Tag<float>(), x); }

HWY_INLINE Floats first_of_pairs(Floats pairs) { return floats_of(hn::ShiftLeft<16>(words_of(pairs))); }
HWY_INLINE Floats second_of_pairs(Floats pairs) { return floats_of(hn::And(words_of(pairs), splat(0xFFFF'0000U))); }

/// The high half of each word is the nearest bf16, with ties to even. The low half is arbitrary.
HWY_INLINE Words rounded_to_high_half(Floats x) {
  const Words bits = words_of(x);
  const Words rounded = bits + splat(0x7FFFU) + hn::And(hn::ShiftRight<16>(bits), splat(1U));
  // Rounding could carry a NaN's payload into its sign, or leave it none.
  return words_of(hn::IfThenElse(hn::IsNaN(x), floats_of(hn::Or(bits, splat(0x0040'0000U))), floats_of(rounded)));
}

/// Rounds the lanes of two vectors, and makes a pair of each two.
HWY_INLINE Floats pairs_of(Floats first, Floats second) {
  return floats_of(hn::Or(hn::ShiftRight<16>(rounded_to_high_half(first)),
                          hn::And(rounded_to_high_half(second), splat(0xFFFF'0000U))));
}

/// Rounds the elements of two consecutive vectors, and makes a pair of each two neighbours.
HWY_INLINE Floats pairs_of_neighbours(Floats earlier, Floats later) {
#if HWY_TARGET == HWY_SCALAR
  return pairs_of(earlier, later);
#else
  return pairs_of(hn::ConcatEven(Tag<float>(), later, earlier), hn::ConcatOdd(Tag<float>(), later, earlier));
#endif
}

/// The product of elements, in f32 or f64.
struct PlainProduct {
  template <class V>
  static HWY_INLINE V add(V sums, V a, V b) {
    return hn::MulAdd(a, b, sums);
  }
};

/// What x86's `vdpbf16ps` computes: it adds the second product and then the first, and flushes every subnormal.
struct EmulatedPairProduct {
  static HWY_INLINE Floats add(Floats sums, Floats a, Floats b) {
    sums = flushed(hn::MulAdd(flushed(second_of_pairs(a)), flushed(second_of_pairs(b)), flushed(sums)));
    return flushed(hn::MulAdd(flushed(first_of_pairs(a)), flushed(first_of_pairs(b)), sums));
  }

 private:
  static HWY_INLINE Floats flushed(Floats x) {
    return hn::IfThenElse(hn::Abs(x) < splat(std::numeric_limits<float>::min()), hn::And(x, splat(-0.0F)), x);
  }
};

// The instruction is inline assembly so that it needs no Highway target of its own. A target that cannot have it is
// never given `Bf16Dot::native`.
#if HWY_TARGET == HWY_AVX3 || (HWY_ARCH_ARM_A64 && HWY_TARGET == HWY_NEON)
struct NativePairProduct {
  static HWY_INLINE Floats add(Floats sums, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm(".arch armv8.2-a+crypto+fp16+dotprod+bf16\n\tbfdot %0.4s, %1.8h, %2.8h"
        : "+w"(sums.raw)
        : "w"(a.raw), "w"(b.raw));
#endif
    return sums;
  }
};
#else
using NativePairProduct = EmulatedPairProduct;
#endif

/// Returns `select(Product())` for the `Product` that `dot` stands for.
template <class Select>
HWY_INLINE auto with_product(Bf16Dot dot, const Select& select) {
  if (dot == Bf16Dot::none) return select(PlainProduct());
  if (dot == Bf16Dot::native) return select(NativePairProduct());
  return select(EmulatedPairProduct());
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
