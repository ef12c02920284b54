// The register interpreter. It keeps half of the vector registers as one wide accumulator, so the cost of decoding
// an instruction is spread over that many vectors and a chain of operations touches memory only for its operands.
#include "backend/cpu/interpreter/interpreter_kernels.h"

#include <cstdint>
#include <type_traits>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/interpreter/interpreter_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/interpreter/conversion-inl.h"
#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int wide_accumulator = vector_registers / 2;

/// Prefetches 2 KiB ahead of vector `index` of an operand. The hardware's prefetcher stops at every page and
/// is confused by one instruction that reads several operands. Requests that are spread among the loads, rather than
/// made together, are worth a third of the bandwidth.
template <class T, class Stored>
HWY_INLINE void prefetch_for(const Stored* operand, int index) {
  constexpr std::int64_t size = sizeof(Stored);
  if (index * lanes<T> * size % cache_line == 0) prefetch(operand, index * lanes<T> + 2048 / size);
}

/// The accumulator. If `Partial`, it is one vector of which only the first `count` lanes exist in memory.
template <class T, int Vectors, bool Partial>
struct Accumulator {
  HWY_INLINE Vector<T> operand(const T* from, int i) const {
    return Partial ? load_first(from, count, T{1}) : load(from + i * lanes<T>);
  }

  template <class Operation>
  HWY_INLINE void transform() {
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) vectors[i] = Operation::apply(vectors[i]);
  }

  template <class Operation, bool Prefetch = false>
  HWY_INLINE void combine(const T* from) {
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) {
      vectors[i] = Operation::apply(vectors[i], operand(from, i));
      if constexpr (Prefetch && Vectors == wide_accumulator) prefetch_for<T>(from, i);
    }
  }

  template <class Operation>
  HWY_INLINE void combine(T scalar) {
    const Vector<T> repeated = splat(scalar);
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) vectors[i] = Operation::apply(vectors[i], repeated);
  }

  template <class Format>
  HWY_INLINE void widen(const void* slot, std::int64_t at) {
    if constexpr (std::is_same_v<typename Format::Wide, T>) {
      const auto* from = static_cast<const typename Format::Stored*>(slot) + at;
      KILN_UNROLLED
      for (int i = 0; i < Vectors; ++i) {
        vectors[i] = Partial ? widen_first<Format>(from, count) : Format::widen(from + i * lanes<T>);
        if constexpr (Vectors == wide_accumulator) prefetch_for<T>(from, i);
      }
    }
  }

  template <class Format>
  HWY_INLINE void narrow(void* slot, std::int64_t at) const {
    if constexpr (std::is_same_v<typename Format::Wide, T>) {
      auto* to = static_cast<typename Format::Stored*>(slot) + at;
      if constexpr (Partial) return narrow_first<Format>(vectors[0], to, count);
      KILN_UNROLLED
      for (int i = 0; i < Vectors; ++i) Format::narrow(vectors[i], to + i * lanes<T>);
    }
  }

  template <int First = 0, int Count = Vectors>
  HWY_INLINE Vector<T> total() const {
    if constexpr (Count == 1) {
      return vectors[First];
    } else {
      return total<First, Count / 2>() + total<First + Count / 2, Count / 2>();
    }
  }

  HWY_INLINE void stream(T* to) const {
    if (Partial || reinterpret_cast<std::uintptr_t>(to) % cache_line != 0) return write(to);
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) hn::Stream(vectors[i], Tag<T>(), to + i * lanes<T>);
  }

  HWY_INLINE void write(T* to) const {
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) {
      if constexpr (Partial) {
        store_first<T>(vectors[i], to, count);
      } else {
        store<T>(vectors[i], to + i * lanes<T>);
      }
    }
  }

  Vector<T> vectors[Vectors];
  std::int64_t count;
};

struct Second {
  template <class V>
  static HWY_INLINE V apply(V /*a*/, V b) {
    return b;
  }
};

template <class Operation>
struct Reversed {
  template <class V>
  static HWY_INLINE V apply(V a, V b) {
    return Operation::apply(b, a);
  }
};

// This is threaded code: each opcode ends with a jump of its own to the next one. With the single jump of a `switch`, a
// Zen 3 took up to four times as long, depending on the address that the linker gave the function.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"

// clang-format off
#define KILN_LABEL_ADDRESS(opcode) &&on_##opcode,

#define KILN_OPCODE(opcode, ...) \
  on_##opcode: __VA_ARGS__;      \
  KILN_NEXT_OPCODE

#define KILN_NEXT_OPCODE                          \
  slot = reinterpret_cast<T*>(slots[next->slot]); \
  goto* labels[static_cast<int>(next++->opcode)];

#define KILN_BINARY_OPCODE(opcode, Operation)                                \
  KILN_OPCODE(opcode, accumulator.template combine<Operation>(slot + at))    \
  KILN_OPCODE(opcode##_scalar, accumulator.template combine<Operation>(*slot)) \
  KILN_OPCODE(opcode##_prefetch, accumulator.template combine<Operation, true>(slot + at))

#define KILN_UNARY_OPCODE(opcode, Operation) KILN_OPCODE(opcode, accumulator.template transform<Operation>())

#define KILN_MEMORY_OPCODE(opcode, member) KILN_OPCODE(opcode, accumulator.template member(slot, at))
// clang-format on

/// Runs whole accumulators from `at` while they fit before `end`, and returns where it stopped. It calls nothing, for
/// a call would spill every register.
template <class T, int Vectors, bool Partial>
HWY_NOINLINE std::int64_t interpret(const Bytecode* start, std::byte* const* slots, std::int64_t at, std::int64_t end) {
  static const void* const labels[] = {KILN_OPCODES(KILN_LABEL_ADDRESS)};
  const std::int64_t width = Partial ? end - at : Vectors * lanes<T>;
  Accumulator<T, Vectors, Partial> accumulator = {};  // GCC would compile a constructor without the target.
  accumulator.count = width;
  KILN_UNROLLED
  for (int i = 0; i < Vectors; ++i) accumulator.vectors[i] = splat(T{0});
  const Bytecode* next = start;
  T* slot = nullptr;

  KILN_NEXT_OPCODE
  KILN_BINARY_OPCODE(load, Second)
  KILN_BINARY_OPCODE(add, Add)
  KILN_BINARY_OPCODE(multiply, Multiply)
  KILN_BINARY_OPCODE(subtract, Subtract)
  KILN_BINARY_OPCODE(subtract_reversed, Reversed<Subtract>)
  KILN_BINARY_OPCODE(divide, Divide)
  KILN_BINARY_OPCODE(divide_reversed, Reversed<Divide>)
  KILN_BINARY_OPCODE(maximum, Maximum)
  KILN_BINARY_OPCODE(maximum_reversed, Reversed<Maximum>)
  KILN_BINARY_OPCODE(minimum, Minimum)
  KILN_BINARY_OPCODE(minimum_reversed, Reversed<Minimum>)
  KILN_UNARY_OPCODE(negate, Negate)
  KILN_UNARY_OPCODE(abs, Abs)
  KILN_UNARY_OPCODE(square, Square)
  KILN_UNARY_OPCODE(sqrt, Sqrt)
  KILN_UNARY_OPCODE(relu, Relu)
  KILN_MEMORY_OPCODE(load_f16, widen<F16Format>)
  KILN_MEMORY_OPCODE(load_bf16, widen<BF16Format>)
  KILN_MEMORY_OPCODE(load_u8, widen<U8Format>)
  KILN_MEMORY_OPCODE(load_f32, widen<F32Format>)
  KILN_MEMORY_OPCODE(store_f16, narrow<F16Format>)
  KILN_MEMORY_OPCODE(store_bf16, narrow<BF16Format>)
  KILN_OPCODE(stream, accumulator.stream(slot + at))
  KILN_OPCODE(store, accumulator.write(slot + at))
on_partial_sums:
  if constexpr (Vectors == wide_accumulator) store<T>(accumulator.total(), slot + at / Vectors);
  KILN_NEXT_OPCODE
on_stop:
  at += width;
  if (at + width > end) return at;
  next = start;
  KILN_NEXT_OPCODE
}

#undef KILN_LABEL_ADDRESS
#undef KILN_OPCODE
#undef KILN_NEXT_OPCODE
#undef KILN_BINARY_OPCODE
#undef KILN_UNARY_OPCODE
#undef KILN_MEMORY_OPCODE
#pragma GCC diagnostic pop

template <class T>
void interpret_all(const Bytecode* code, std::byte* const* slots, std::int64_t count) {
  constexpr int wide = wide_accumulator;
  constexpr int narrow = wide / 4;
  std::int64_t at = 0;
  if (count >= wide * lanes<T>) at = interpret<T, wide, false>(code, slots, at, count);
  if (count - at >= narrow * lanes<T>) at = interpret<T, narrow, false>(code, slots, at, count);
  if (count - at >= lanes<T>) at = interpret<T, 1, false>(code, slots, at, count);
  if (at < count) interpret<T, 1, true>(code, slots, at, count);
}

Interpreter choose_interpreter(DType dtype) {
  return dtype == DType::f32 ? interpret_all<float> : interpret_all<double>;
}

template <class T>
void partial_sums_of_memory(const std::byte* from, std::int64_t count, std::byte* to) {
  Accumulator<T, wide_accumulator, false> accumulator = {};
  for (std::int64_t i = 0; i * wide_accumulator < count; i += lanes<T>) {
    accumulator.template combine<Second, true>(reinterpret_cast<const T*>(from) + i * wide_accumulator);
    store<T>(accumulator.total(), reinterpret_cast<T*>(to) + i);
  }
}

PartialSumKernel choose_partial_sum_kernel(DType dtype) {
  return {wide_accumulator, dtype == DType::f32 ? partial_sums_of_memory<float> : partial_sums_of_memory<double>};
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_interpreter);
HWY_EXPORT(choose_partial_sum_kernel);

Interpreter interpreter(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_interpreter)(dtype); }

PartialSumKernel partial_sum_kernel(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_partial_sum_kernel)(dtype); }

}  // namespace kiln::detail::cpu
#endif
