// The vector interface of simd/math/interface-inl.h, implemented by vectors that record each operation as vector code.
//
// To the functions of simd/math/ this is one more of Highway's targets, so it has Highway's names. Include it before
// them, in a source that does not include Highway itself. Each operation rounds as Highway's does on AVX2 and AVX-512.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "backend/cpu/jit/vector_code.h"

#define KILN_RECORDS_MATH
#define HWY_NAMESPACE recorded
#define HWY_BEFORE_NAMESPACE() static_assert(true)
#define HWY_AFTER_NAMESPACE() static_assert(true)
#define HWY_INLINE inline

namespace kiln::detail::cpu::recorded {

using jit::NodeId;
using jit::VectorOp;

/// Where this thread's vectors record their operations.
inline constinit thread_local jit::CodeBuilder* builder = nullptr;

template <class T>
inline constexpr jit::Lane lane_for = std::is_floating_point_v<T> ? (sizeof(T) == 4 ? jit::Lane::f32 : jit::Lane::f64)
                                                                  : (sizeof(T) == 4 ? jit::Lane::i32 : jit::Lane::i64);

template <class T>
struct Tag {};

template <class T>
struct Vector {
  using Element = T;
  NodeId id;
};

using Floats = Vector<float>;
using Doubles = Vector<double>;
using Integers = Vector<std::int32_t>;

template <class T, class... Operands>
Vector<T> record(VectorOp op, Vector<T> first, Operands... others) {
  return {builder->add(op, lane_for<T>, first.id, others.id...)};
}

template <class T, class Immediate>
Vector<T> record_with(VectorOp op, Vector<T> x, Immediate immediate) {
  return {builder->with_immediate(op, lane_for<T>, x.id, static_cast<std::uint64_t>(immediate))};
}

template <class T>
Vector<T> splat(T value) {
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  return {builder->constant(lane_for<T>, std::bit_cast<Word>(value))};
}

// clang-format off
template <class T> Vector<T> operator+(Vector<T> a, Vector<T> b) { return record(VectorOp::add, a, b); }
template <class T> Vector<T> operator-(Vector<T> a, Vector<T> b) { return record(VectorOp::subtract, a, b); }
template <class T> Vector<T> operator*(Vector<T> a, Vector<T> b) { return record(VectorOp::multiply, a, b); }
template <class T> Vector<T> operator/(Vector<T> a, Vector<T> b) { return record(VectorOp::divide, a, b); }
template <class T> Vector<T> operator==(Vector<T> a, Vector<T> b) { return record(VectorOp::equal, a, b); }
template <class T> Vector<T> operator>(Vector<T> a, Vector<T> b) { return record(VectorOp::greater, a, b); }
template <class T> Vector<T> operator>=(Vector<T> a, Vector<T> b) { return record(VectorOp::greater_equal, a, b); }
template <class T> Vector<T> operator<(Vector<T> a, Vector<T> b) { return b > a; }
template <class T> Vector<T> operator<=(Vector<T> a, Vector<T> b) { return b >= a; }

// NOLINTBEGIN(readability-identifier-naming): the names are Highway's.
namespace hn {

template <class V> using TFromV = typename V::Element;
template <class V> using DFromV = Tag<TFromV<V>>;
template <class D> struct VectorFor;
template <class T> struct VectorFor<Tag<T>> { using Type = Vector<T>; };
template <class D> using Mask = typename VectorFor<D>::Type;

template <class To, class V> Vector<To> BitCast(Tag<To> /*to*/, V x) { return {x.id}; }
template <class To, class V> Vector<To> RebindMask(Tag<To> /*to*/, V x) { return {x.id}; }
template <class T> Vector<T> Zero(Tag<T> /*of*/) { return splat(T{0}); }
inline Floats ConvertTo(Tag<float> /*to*/, Integers x) { return record(VectorOp::i32_to_f32, Floats{x.id}); }

template <class V> V MulAdd(V a, V b, V c) { return record(VectorOp::multiply_add, a, b, c); }
template <class V> V MulSub(V a, V b, V c) { return record(VectorOp::multiply_subtract, a, b, c); }
template <class V> V NegMulAdd(V a, V b, V c) { return record(VectorOp::negated_multiply_add, a, b, c); }
template <class V> V Min(V a, V b) { return record(VectorOp::minimum, a, b); }
template <class V> V Max(V a, V b) { return record(VectorOp::maximum, a, b); }
template <class V> V Sqrt(V x) { return record(VectorOp::sqrt, x); }
template <class V> V Round(V x) { return record_with(VectorOp::round, x, jit::Rounding::nearest); }
template <class V> V Floor(V x) { return record_with(VectorOp::round, x, jit::Rounding::down); }
template <class V> V Ceil(V x) { return record_with(VectorOp::round, x, jit::Rounding::up); }
template <class V> V Trunc(V x) { return record_with(VectorOp::round, x, jit::Rounding::towards_zero); }

template <class V> V And(V a, V b) { return record(VectorOp::bit_and, a, b); }
template <class V> V Or(V a, V b) { return record(VectorOp::bit_or, a, b); }
template <class V> V Xor(V a, V b) { return record(VectorOp::bit_xor, a, b); }
template <class V> V AndNot(V a, V b) { return record(VectorOp::bit_and_not, a, b); }
template <class T> Vector<T> Not(Vector<T> x) { return Xor(x, {builder->constant(lane_for<T>, ~std::uint64_t{0})}); }
template <class V> V TestBit(V x, V bit) { return And(x, bit) == bit; }
template <int Count, class V> V ShiftLeft(V x) { return record_with(VectorOp::shift_left, x, Count); }
template <int Count> Integers ShiftRight(Integers x) { return record_with(VectorOp::shift_right_arithmetic, x, Count); }
template <int Count> Vector<std::uint64_t> ShiftRight(Vector<std::uint64_t> x) { return record_with(VectorOp::shift_right, x, Count); }

template <class V> V IfThenElse(V mask, V a, V b) { return record(VectorOp::select, mask, a, b); }
template <class V> V IfThenElseZero(V mask, V a) { return And(mask, a); }
template <class V> V IfThenZeroElse(V mask, V b) { return AndNot(mask, b); }

template <class V> V IsNaN(V x) { return record(VectorOp::unordered, x, x); }
template <std::floating_point T> Vector<T> SignBit(Tag<T> /*of*/) { return splat(-T{0}); }
template <class V> V Neg(V x) { return Xor(x, SignBit(DFromV<V>())); }
template <std::floating_point T> Vector<T> Abs(Vector<T> x) { return And(x, {builder->constant(lane_for<T>, ~std::uint64_t{0} >> (65 - 8 * sizeof(T)))}); }
template <class V> V CopySignToAbs(V magnitude, V sign) { return Or(magnitude, And(sign, SignBit(DFromV<V>()))); }
template <class V> V CopySign(V magnitude, V sign) { return CopySignToAbs(Abs(magnitude), sign); }

}  // namespace hn
// NOLINTEND(readability-identifier-naming)

inline constexpr bool has_fused_multiply_add = true;

template <class T> Vector<T> at_most(Vector<T> x, T bound) { return hn::Min(splat(bound), x); }
template <class T> Vector<T> at_least(Vector<T> x, T bound) { return hn::Max(splat(bound), x); }
template <class V> V divided(V a, V b) { return a / b; }
// clang-format on

template <class Function, class... Operands>
Floats in_doubles(Operands... operands) {
  const Doubles result = Function::apply(record(VectorOp::f32_to_f64, Doubles{operands.id})...);
  return record(VectorOp::f64_to_f32, Floats{result.id});
}

/// The block kernel that compiled code calls for `redo_where`.
template <auto Exact, class T>
void redo_lanes(void* results, const void* a, const void* b, const void* mask, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    if (static_cast<const std::uint8_t*>(mask)[i * sizeof(T)] == 0) continue;
    if constexpr (std::is_invocable_v<decltype(Exact), T>) {
      static_cast<T*>(results)[i] = static_cast<T>(Exact(static_cast<const T*>(a)[i]));
    } else {
      static_cast<T*>(results)[i] = static_cast<T>(Exact(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i]));
    }
  }
}

template <auto Exact, class T>
Vector<T> redo_where(Vector<T> rare, Vector<T> result, Vector<T> a, Vector<T> b = {jit::no_node}) {
  const auto kernel = reinterpret_cast<std::uintptr_t>(&redo_lanes<Exact, T>);
  return {builder->add({VectorOp::redo, lane_for<T>, {result.id, rare.id, a.id, b.id}, kernel})};
}

}  // namespace kiln::detail::cpu::recorded
