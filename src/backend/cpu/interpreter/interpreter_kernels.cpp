// The register interpreter. It keeps half of the vector registers as one wide accumulator, so the cost of decoding
// an instruction is spread over that many vectors and a chain of operations touches memory only for its operands.
#include "backend/cpu/interpreter/interpreter_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/interpreter/interpreter_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/operations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr int wide_accumulator = vector_registers / 2;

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

  template <class Operation>
  HWY_INLINE void combine(const T* from) {
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) vectors[i] = Operation::apply(vectors[i], operand(from, i));
  }

  template <class Operation>
  HWY_INLINE void combine(T scalar) {
    const Vector<T> repeated = splat(scalar);
    KILN_UNROLLED
    for (int i = 0; i < Vectors; ++i) vectors[i] = Operation::apply(vectors[i], repeated);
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
  KILN_OPCODE(opcode##_scalar, accumulator.template combine<Operation>(*slot))

#define KILN_UNARY_OPCODE(opcode, Operation) KILN_OPCODE(opcode, accumulator.template transform<Operation>())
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
  KILN_OPCODE(store, accumulator.write(slot + at))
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

InstructionSet own_instruction_set() {
  if (HWY_TARGET == HWY_AVX3) return InstructionSet::avx512;
  return HWY_TARGET == HWY_AVX2 ? InstructionSet::avx2 : InstructionSet::other;
}

Interpreter choose_interpreter(DType dtype) {
  return dtype == DType::f32 ? interpret_all<float> : interpret_all<double>;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_interpreter);
HWY_EXPORT(own_instruction_set);

InstructionSet instruction_set() { return HWY_DYNAMIC_DISPATCH(own_instruction_set)(); }

Interpreter interpreter(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_interpreter)(dtype); }

}  // namespace kiln::detail::cpu
#endif
