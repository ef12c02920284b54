// Instruction selection for x86. A target may be the register of any operand, so each sequence writes it last.
#include "backend/cpu/jit/x86/assembler.h"

#include <array>

namespace kiln::detail::cpu::jit {
namespace {

using Xbyak::Operand;
using Xbyak::Xmm;
using Xbyak::Ymm;

/// The immediate of a conversion or a rounding that rounds to nearest, to which a `Rounding` may be added.
constexpr std::uint8_t round_quietly = 8;

bool is_register(const Operand& operand, const Ymm& reg) {
  return !operand.isMEM() && operand.getIdx() == reg.getIdx();
}

std::uint8_t float_predicate(VectorOp op) {
  // These are the quiet predicates, in the order of `VectorOp`: equal, greater, greater or equal, not equal, unordered.
  constexpr std::array<std::uint8_t, 5> predicates = {0x00, 0x1E, 0x1D, 0x04, 0x03};
  return predicates[static_cast<int>(op) - static_cast<int>(VectorOp::equal)];
}

}  // namespace

X86Assembler::X86Assembler(std::span<std::uint8_t> buffer, bool is_avx512)
    : CodeGenerator(buffer.size(), buffer.data()), is_avx512_(is_avx512) {
  setDefaultJmpNEAR(true);
}

void X86Assembler::compute(const Node& node, int target, const Operand& a, const Operand& b, const Operand& c) {
  const VectorOp op = node.op;
  const Ymm first = full(a.getIdx());
  if (is_fused(op)) return fused_multiply(node, full(target), first, b, c);
  if (widens(op)) return widen(node, full(target), a.getIdx());
  if (narrows(op)) return narrow(node, target, first, full(b.getIdx()));
  if (op == VectorOp::select) return select(full(target), first, b, full(c.getIdx()));
  if (op >= VectorOp::equal && op <= VectorOp::unordered) return compare(node, full(target), first, b);
  if (op >= VectorOp::shift_left && op <= VectorOp::shift_right_arithmetic) return shift(node, full(target), first, b);
  arithmetic(node, full(target), first, b);
}

void X86Assembler::arithmetic(const Node& node, const Ymm& target, const Ymm& a, const Operand& b) {
  const bool wide = is_wide(node.lane);
  const bool floats = is_float(node.lane);
  const auto rounding = static_cast<std::uint8_t>(round_quietly + node.immediate);
  switch (node.op) {
    case VectorOp::add:
      if (floats) return wide ? vaddpd(target, a, b) : vaddps(target, a, b);
      return wide ? vpaddq(target, a, b) : vpaddd(target, a, b);
    case VectorOp::subtract:
      if (floats) return wide ? vsubpd(target, a, b) : vsubps(target, a, b);
      return wide ? vpsubq(target, a, b) : vpsubd(target, a, b);
    case VectorOp::multiply:
      if (floats) return wide ? vmulpd(target, a, b) : vmulps(target, a, b);
      return vpmulld(target, a, b);
    case VectorOp::minimum:
      if (floats) return wide ? vminpd(target, a, b) : vminps(target, a, b);
      return vpminsd(target, a, b);
    case VectorOp::maximum:
      if (floats) return wide ? vmaxpd(target, a, b) : vmaxps(target, a, b);
      return vpmaxsd(target, a, b);
    case VectorOp::multiply_low_words:
      return vpmuludq(target, a, b);
    case VectorOp::divide:
      return wide ? vdivpd(target, a, b) : vdivps(target, a, b);
    case VectorOp::sqrt:
      return wide ? vsqrtpd(target, a) : vsqrtps(target, a);
    case VectorOp::round:
      if (is_avx512_) return wide ? vrndscalepd(target, a, rounding) : vrndscaleps(target, a, rounding);
      return wide ? vroundpd(target, a, rounding) : vroundps(target, a, rounding);
    case VectorOp::bit_and:
      return vandps(target, a, b);
    case VectorOp::bit_or:
      return vorps(target, a, b);
    case VectorOp::bit_xor:
      return vxorps(target, a, b);
    case VectorOp::bit_and_not:
      return vandnps(target, a, b);
    case VectorOp::i32_to_f32:
      return vcvtdq2ps(target, a);
    case VectorOp::f32_to_i32:
      return vcvttps2dq(target, a);
    case VectorOp::round_to_f16:
      vcvtps2ph(half(scratch()), a, 0);
      return vcvtph2ps(target, half(scratch()));
    default:
      throw Xbyak::Error(Xbyak::ERR_INTERNAL);
  }
}

void X86Assembler::shift(const Node& node, const Ymm& target, const Ymm& a, const Operand& b) {
  const bool wide = is_wide(node.lane);
  if (node.operands[1] != no_node) {
    if (node.op == VectorOp::shift_left) return wide ? vpsllvq(target, a, b) : vpsllvd(target, a, b);
    if (node.op == VectorOp::shift_right) return wide ? vpsrlvq(target, a, b) : vpsrlvd(target, a, b);
    return vpsravd(target, a, b);
  }
  const auto count = static_cast<std::uint8_t>(node.immediate);
  if (node.op == VectorOp::shift_left) return wide ? vpsllq(target, a, count) : vpslld(target, a, count);
  if (node.op == VectorOp::shift_right) return wide ? vpsrlq(target, a, count) : vpsrld(target, a, count);
  vpsrad(target, a, count);
}

// AVX-512 compares into a mask register. Moving that to a vector costs an instruction, and saves allocating a second
// kind of register.
void X86Assembler::compare(const Node& node, const Ymm& target, const Ymm& a, const Operand& b) {
  const bool wide = is_wide(node.lane);
  const auto compare_into = [&](const auto& result) {
    if (is_float(node.lane)) {
      return wide ? vcmppd(result, a, b, float_predicate(node.op)) : vcmpps(result, a, b, float_predicate(node.op));
    }
    if (node.op == VectorOp::equal) return wide ? vpcmpeqq(result, a, b) : vpcmpeqd(result, a, b);
    return wide ? vpcmpgtq(result, a, b) : vpcmpgtd(result, a, b);
  };
  if (!is_avx512_) return compare_into(target);
  compare_into(k1);
  wide ? vpmovm2q(target, k1) : vpmovm2d(target, k1);
}

void X86Assembler::fused_multiply(const Node& node, const Ymm& target, const Ymm& a, const Operand& b,
                                  const Operand& c) {
  using Instruction = void (CodeGenerator::*)(const Xmm&, const Xmm&, const Operand&);
  using G = CodeGenerator;
  // The digits say which operands are multiplied, and which is added. The first operand is overwritten.
  static constexpr Instruction instructions[2][3][3] = {{{&G::vfmadd132ps, &G::vfmadd213ps, &G::vfmadd231ps},
                                                         {&G::vfmsub132ps, &G::vfmsub213ps, &G::vfmsub231ps},
                                                         {&G::vfnmadd132ps, &G::vfnmadd213ps, &G::vfnmadd231ps}},
                                                        {{&G::vfmadd132pd, &G::vfmadd213pd, &G::vfmadd231pd},
                                                         {&G::vfmsub132pd, &G::vfmsub213pd, &G::vfmsub231pd},
                                                         {&G::vfnmadd132pd, &G::vfnmadd213pd, &G::vfnmadd231pd}}};
  const auto [form132, form213, form231] =
      instructions[is_wide(node.lane) ? 1 : 0][static_cast<int>(node.op) - static_cast<int>(VectorOp::multiply_add)];
  if (is_register(b, target)) return (this->*form213)(target, a, c);
  if (is_register(a, target)) {
    return b.isMEM() ? (this->*form132)(target, full(c.getIdx()), b) : (this->*form213)(target, full(b.getIdx()), c);
  }
  if (!is_register(c, target)) vmovups(target, c);
  (this->*form231)(target, a, b);
}

void X86Assembler::select(const Ymm& target, const Ymm& mask, const Operand& a, const Ymm& b) {
  if (!is_avx512_) return vblendvps(target, b, a, mask);
  // The immediate is the truth table of the three operands, in which they are 0xF0, 0xCC and 0xAA.
  const auto table = [](int is_set, int if_set, int otherwise) {
    return static_cast<std::uint8_t>((is_set & if_set) | (~is_set & otherwise));
  };
  if (is_register(b, target)) return vpternlogd(target, mask, a, table(0xCC, 0xAA, 0xF0));
  if (is_register(a, target)) return vpternlogd(target, mask, b, table(0xCC, 0xF0, 0xAA));
  if (!is_register(mask, target)) vmovups(target, mask);
  vpternlogd(target, b, a, table(0xF0, 0xAA, 0xCC));
}

void X86Assembler::widen(const Node& node, const Ymm& target, int source) {
  if (node.part % 2 == 1) {
    is_avx512_ ? vextractf64x4(half(scratch()), Xbyak::Zmm(source), 1) : vextractf128(half(scratch()), full(source), 1);
    source = scratch();
  }
  if (node.op == VectorOp::f32_to_f64) return vcvtps2pd(target, half(source));
  if (node.op == VectorOp::i32_to_f64) return vcvtdq2pd(target, half(source));
  node.op == VectorOp::sign_extend ? vpmovsxdq(target, half(source)) : vpmovzxdq(target, half(source));
}

void X86Assembler::narrow(const Node& node, int target, const Ymm& low, const Ymm& high) {
  if (node.op == VectorOp::low_words && !is_avx512_) {
    vshufps(full(target), low, high, 0x88);
    return vpermpd(full(target), full(target), 0xD8);
  }
  const auto narrow_half = [&](const Xmm& to, const Ymm& from) {
    if (node.op == VectorOp::low_words) return vpmovqd(to, from);
    node.op == VectorOp::f64_to_f32 ? vcvtpd2ps(to, from) : vcvttpd2dq(to, from);
  };
  narrow_half(half(scratch()), high);
  narrow_half(half(target), low);
  if (!is_avx512_) return vinsertf128(full(target), full(target), half(scratch()), 1);
  vinsertf64x4(Xbyak::Zmm(target), Xbyak::Zmm(target), half(scratch()), 1);
}

void X86Assembler::load_widened(const Ymm& target, const Operand& from, DType stored) {
  switch (stored) {
    case DType::u8:
      return vpmovzxbd(target, from);
    case DType::i8:
      return vpmovsxbd(target, from);
    case DType::u16:
      return vpmovzxwd(target, from);
    case DType::i16:
      return vpmovsxwd(target, from);
    case DType::f16:
      return vcvtph2ps(target, from);
    default:
      return element_size(stored) == 8 ? vmovupd(target, from) : vmovups(target, from);
  }
}

// A widening load can carry the mask itself, but in Bochs, which tests this code, it then faults beyond the row.
void X86Assembler::load_masked(int target, const Xbyak::Address& from, DType stored, const Xbyak::Opmask& mask) {
  const std::int64_t size = element_size(stored);
  if (size >= 4) return load_widened(full(target) | mask | T_z, from, stored);
  const Xmm narrow = size == 2 ? half(scratch()) : Xmm(scratch());
  size == 2 ? vmovdqu16(narrow | mask | T_z, from) : vmovdqu8(narrow | mask | T_z, from);
  load_widened(full(target), narrow, stored);
}

void X86Assembler::store_narrowed(const Xbyak::Address& to, int source, DType stored, bool streams) {
  const std::int64_t size = element_size(stored);
  if (size >= 4) {
    if (streams) return vmovntps(to, full(source));
    return size == 8 ? vmovupd(to, full(source)) : vmovups(to, full(source));
  }
  const Xmm narrow = half(scratch());
  const bool through_register = streams && size == 2;
  const Operand& destination = through_register ? static_cast<const Operand&>(narrow) : to;
  if (stored == DType::f16) {
    vcvtps2ph(destination, full(source), 0);
  } else if (is_avx512_) {
    size == 2 ? vpmovdw(destination, full(source)) : vpmovdb(destination, full(source));
  } else {
    vextracti128(narrow, full(source), 1);
    vpackusdw(narrow, half(source), narrow);
    if (size == 1) {
      vpackuswb(narrow, narrow, narrow);
      vmovq(to, narrow);
    } else if (!through_register) {
      vmovups(to, narrow);
    }
  }
  if (through_register) vmovntps(to, narrow);
}

void X86Assembler::broadcast(int target, const Xbyak::Address& from, DType stored, const Xbyak::Address& staging) {
  const std::int64_t size = element_size(stored);
  if (size >= 4) return size == 8 ? vbroadcastsd(full(target), from) : vbroadcastss(full(target), from);
  size == 2 ? vpbroadcastw(half(target), from) : vpbroadcastb(half(target), from);
  vmovups(staging, half(target));
  load_widened(full(target), staging, stored);
}

void X86Assembler::copy_bytes(const Xbyak::Address& from, const Xbyak::Address& to, int bytes) {
  if (bytes >= 16) {
    const Xmm through = bytes == 32 ? full(scratch()) : half(scratch());
    vmovups(through, from);
    return vmovups(to, through);
  }
  const Xbyak::Reg through = rdx.changeBit(8 * bytes);
  mov(through, from);
  mov(to, through);
}

void X86Assembler::test_mask(int mask) {
  if (!is_avx512_) return vtestps(full(mask), full(mask));
  vpmovd2m(k1, full(mask));
  kortestw(k1, k1);
}

}  // namespace kiln::detail::cpu::jit
