// The instructions of AVX2 and AVX-512 for each operation of vector code, assembled by Xbyak.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// A program may hold another version of Xbyak, as oneDNN does, whose inline functions must not be merged with these.
#define Xbyak KilnXbyak  // NOLINT(readability-identifier-naming)
#include <xbyak/xbyak.h>

#include "backend/cpu/jit/vector_code.h"
#include "core/dtype/dtype.h"

namespace kiln::detail::cpu::jit {

/// Vector registers are given by their numbers. The last register and the mask `k1` are the assembler's own.
class X86Assembler : public Xbyak::CodeGenerator {
 public:
  /// The code goes to `buffer`, which need not be executable.
  X86Assembler(std::span<std::uint8_t> buffer, bool is_avx512);

  bool is_avx512() const { return is_avx512_; }
  int vector_bytes() const { return is_avx512_ ? 64 : 32; }
  int vector_registers() const { return is_avx512_ ? 32 : 16; }
  int scratch() const { return vector_registers() - 1; }

  Xbyak::Ymm full(int reg) const { return is_avx512_ ? Xbyak::Ymm(reg, Xbyak::Operand::ZMM, 512) : Xbyak::Ymm(reg); }
  Xbyak::Xmm half(int reg) const { return {is_avx512_ ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, reg}; }

  /// An operation that only computes. Operands that it does not have may be anything.
  void compute(const Node& node, int target, const Xbyak::Operand& a, const Xbyak::Operand& b, const Xbyak::Operand& c);

  /// Loads elements of `stored` and widens them to lanes.
  void load_widened(const Xbyak::Ymm& target, const Xbyak::Operand& from, DType stored);
  /// The same on AVX-512, for the lanes of `mask`. The others become zero.
  void load_masked(int target, const Xbyak::Address& from, DType stored, const Xbyak::Opmask& mask);
  /// Narrows lanes to `stored` and stores them. On AVX-512, `to` may carry a mask unless the store `streams`.
  void store_narrowed(const Xbyak::Address& to, int source, DType stored, bool streams);
  /// Fills all lanes with one element of `stored`, widened. `staging` has room for a vector.
  void broadcast(int target, const Xbyak::Address& from, DType stored, const Xbyak::Address& staging);
  /// `bytes` is a power of two up to 32. It is only for AVX2.
  void copy_bytes(const Xbyak::Address& from, const Xbyak::Address& to, int bytes);
  /// Clears the zero flag if a lane of the mask is set.
  void test_mask(int mask);

 private:
  void arithmetic(const Node& node, const Xbyak::Ymm& target, const Xbyak::Ymm& a, const Xbyak::Operand& b);
  void shift(const Node& node, const Xbyak::Ymm& target, const Xbyak::Ymm& a, const Xbyak::Operand& b);
  void compare(const Node& node, const Xbyak::Ymm& target, const Xbyak::Ymm& a, const Xbyak::Operand& b);
  void fused_multiply(const Node& node, const Xbyak::Ymm& target, const Xbyak::Ymm& a, const Xbyak::Operand& b,
                      const Xbyak::Operand& c);
  void select(const Xbyak::Ymm& target, const Xbyak::Ymm& mask, const Xbyak::Operand& a, const Xbyak::Ymm& b);
  void widen(const Node& node, const Xbyak::Ymm& target, int source);
  void narrow(const Node& node, int target, const Xbyak::Ymm& low, const Xbyak::Ymm& high);

  bool is_avx512_;
};

}  // namespace kiln::detail::cpu::jit
