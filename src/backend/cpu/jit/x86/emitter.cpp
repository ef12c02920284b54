// Emits the loops over rows and columns around the operations, for the System V calling convention.
//
//   rdi   the table of operands        rcx             the column
//   r15   the rows that are left       r14             the end of the main loop's columns
//   rbp   the caller's stack           rax, rdx, r11   scratch
//   k6    the lanes of the tail        k7              their upper half, for 64-bit lanes
//
// The other general registers point to the operands' rows, as far as they go. The other pointers stay in the table.
//
// The loops do not prefetch. Each stream has a load of its own, which the hardware follows, and on a Zen 3 asking as
// well cost up to a quarter of the bandwidth.
#include "backend/cpu/jit/emitter.h"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <optional>

#include "backend/cpu/jit/x86/assembler.h"

namespace kiln::detail::cpu::jit {
namespace {

using Xbyak::Address;
using Xbyak::Label;
using Xbyak::Reg64;
using Xbyak::RegExp;

/// The frame on the stack, in slots of a cache line. The invariants and then the spilled values follow these.
enum FrameSlot : std::uint8_t {
  counts_slot,
  staging_slot,
  /// The tail's mask for 32-bit lanes, and its two halves for 64-bit lanes.
  tail_mask_slot,
  /// The four operands of a `redo`.
  redo_slot = tail_mask_slot + 3,
  first_invariant_slot = redo_slot + 4,
};
constexpr int slot_bytes = 64;
constexpr int page_bytes = 4096;

/// The words of `counts_slot`.
enum Count : std::uint8_t { row_end, vectors_end, tail_length, tail_bits, low_tail_length, high_tail_length };

class LoopEmitter : X86Assembler {
 public:
  LoopEmitter(std::span<std::uint8_t> buffer, const LoopForm& form, const LoopCode& loop, bool is_avx512)
      : X86Assembler(buffer, is_avx512), form_(form), loop_(loop), lanes_(vector_bytes() / 4) {
    const VectorCode& nodes = loop.main.nodes;
    invariants_ = {nodes.begin(), std::ranges::find_if_not(nodes, is_invariant, &Node::op)};
    // The operands that are read or written for each column get their registers first.
    const std::array available = {rsi, r8, r9, r10, rbx, r12, r13};
    pointers_.resize(form.result_operand() + 1);
    auto next = available.begin();
    for (const bool for_columns : {true, false}) {
      for (std::size_t i = pointers_.size(); i-- > 0 && next != available.end();) {
        const bool is_input = i < form.inputs.size();
        const bool per_row =
            is_input ? is_repeated(form.inputs[i]) : i == form.result_operand() && loop.accumulators > 0;
        if (per_row != for_columns && !is_scalar(i)) pointers_[i] = *next++;
      }
    }
  }

  EmittedLoop emit() {
    emit_constants();
    const std::size_t entry = getSize();
    enter();
    emit_rows();
    leave_function();
    emit_rest_of_row();
    emit_redo_paths();
    const auto* first = reinterpret_cast<const std::byte*>(getCode());
    return {{first, first + getSize()}, entry};
  }

 private:
  /// The way out of the loop for a vector with rare lanes.
  struct RedoPath {
    const Operation* operation = nullptr;
    Label start;
    Label back;
  };

  Address slot(int index) const { return ptr[rsp + index * slot_bytes]; }
  Address count(Count which) const { return qword[rsp + counts_slot * slot_bytes + 8 * which]; }
  Address table_data(std::size_t operand) const { return qword[rdi + operand * sizeof(LoopOperand)]; }
  Address table_stride(std::size_t operand) const { return qword[rdi + operand * sizeof(LoopOperand) + 8]; }
  bool is_scalar(std::size_t operand) const {
    return operand < form_.inputs.size() && form_.inputs[operand] == InputAccess::scalar;
  }
  int first_spill_slot() const { return first_invariant_slot + static_cast<int>(invariants_.size()); }
  std::array<Reg64, 5> callee_saved() const { return {rbx, r12, r13, r14, r15}; }

  /// A constant is kept in front of the code, and any other invariant in the frame.
  Address invariant_address(NodeId id) const {
    return invariants_[id].op == VectorOp::constant ? ptr[rip + constants_[id]] : slot(first_invariant_slot + id);
  }

  void pad_to(std::size_t alignment) { nop((alignment - getSize() % alignment) % alignment); }

  void emit_constants() {
    // A vector that is read from the right place here has ones in the lanes of the tail.
    for (int i = 0; i < 2 * lanes_; ++i) dd(i < lanes_ ? ~0U : 0U);
    for (const Node& node : invariants_) {
      constants_.push_back(getCurr());
      if (node.op != VectorOp::constant) continue;
      const std::uint64_t bits = is_wide(node.lane) ? node.immediate : node.immediate * 0x1'0000'0001;
      for (int i = 0; i < lanes_ / 2; ++i) dq(bits);
    }
    pad_to(slot_bytes);
  }

  // The arguments arrive in rdi, rsi, rdx and rcx.
  void enter() {
    endbr64();
    for (const Reg64& reg : callee_saved()) push(reg);
    push(rbp);
    mov(rbp, rsp);
    const int spills = std::max({loop_.main.spill_slots, loop_.single.spill_slots, loop_.tail.spill_slots});
    // Each page of a large frame is touched in turn, so that it cannot step over the stack's guard page.
    int frame_bytes = (first_spill_slot() + spills) * slot_bytes;
    for (; frame_bytes > page_bytes; frame_bytes -= page_bytes) {
      sub(rsp, page_bytes);
      mov(ptr[rsp], rax);
    }
    sub(rsp, frame_bytes);
    and_(rsp, -slot_bytes);
    mov(r15, rdx);
    mov(r14, rcx);
    and_(r14, -loop_.main_vectors * lanes_);
    mov(count(row_end), rcx);
    mov(count(vectors_end), rcx);
    and_(count(vectors_end), -lanes_);
    and_(ecx, lanes_ - 1);
    mov(count(tail_length), rcx);
    make_tail_masks();
    set_invariants(false);
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      if (pointers_[i]) mov(*pointers_[i], table_data(i));
    }
  }

  void leave_function() {
    vzeroupper();
    mov(rsp, rbp);
    pop(rbp);
    const auto saved = callee_saved();
    std::for_each(saved.rbegin(), saved.rend(), [&](const Reg64& reg) { pop(reg); });
    ret();
  }

  /// The tail's length is in rcx.
  void make_tail_masks() {
    if (is_avx512()) {
      mov(eax, -1);
      bzhi(eax, eax, ecx);
      mov(count(tail_bits), rax);
      return load_mask_registers();
    }
    lea(rax, ptr[rip + (getCode() + vector_bytes())]);
    mov(edx, lanes_ / 2);
    cmp(ecx, edx);
    cmovb(edx, ecx);
    mov(count(low_tail_length), rdx);
    mov(count(high_tail_length), rcx);
    sub(count(high_tail_length), rdx);
    neg(rcx);
    vmovups(full(scratch()), ptr[rax + rcx * 4]);
    vmovups(slot(tail_mask_slot), full(scratch()));
    for (int part = 0; part < 2; ++part) {
      vpmovsxdq(full(scratch()), ptr[rax + rcx * 4 + 16 * part]);
      vmovups(slot(tail_mask_slot + 1 + part), full(scratch()));
    }
  }

  void load_mask_registers() {
    kmovw(k6, count(tail_bits));
    kshiftrw(k7, k6, 8);
  }

  Xbyak::Opmask tail_mask_register(const Node& node) const {
    return is_wide(node.lane) && node.part % 2 == 1 ? k7 : k6;
  }
  Address tail_mask(const Node& node) const {
    return slot(tail_mask_slot + (is_wide(node.lane) ? 1 + node.part % 2 : 0));
  }

  /// Fills the registers or slots of the invariants that change with each row, or of the others. For the latter, the
  /// scalars' address is still in rsi.
  void set_invariants(bool per_row) {
    for (NodeId id = 0; id < std::ssize(invariants_); ++id) {
      const Node& node = invariants_[id];
      if (per_row != (node.op == VectorOp::repeated && form_.inputs[node.immediate] == InputAccess::per_row)) continue;
      const auto resident = std::ranges::find(loop_.resident, id);
      const bool is_resident = resident != loop_.resident.end();
      const int reg =
          is_resident ? loop_.first_resident + static_cast<int>(resident - loop_.resident.begin()) : scratch();
      if (node.op == VectorOp::constant) {
        if (is_resident) vmovups(full(reg), invariant_address(id));
        continue;
      }
      const RegExp element =
          node.op == VectorOp::repeated ? RegExp(row_of(node.immediate)) : rsi + node.immediate * sizeof(Bits);
      broadcast(reg, ptr[element], node.stored, slot(staging_slot));
      if (!is_resident) vmovups(invariant_address(id), full(reg));
    }
  }

  void emit_rows() {
    Label row;
    L(row);
    set_invariants(true);
    for (int i = 0; i < loop_.accumulators; ++i) {
      const Xbyak::Xmm sums(loop_.first_accumulator + i);
      vxorps(sums, sums, sums);
    }
    xor_(ecx, ecx);
    if (form_.result == ResultUse::stream) {
      // Non-temporal stores need an aligned address. A row without one is left to the single vectors.
      test(*pointers_.back(), vector_bytes() - 1);
      jnz(rest_of_row_);
    }
    emit_columns(loop_.main, loop_.main_vectors, r14, rest_of_row_);
    cmp(rcx, count(row_end));
    jb(rest_of_row_);
    L(row_is_done_);
    for (int i = 0; i < loop_.accumulators; ++i) {
      vmovups(ptr[row_of(form_.result_operand()) + i * vector_bytes()], full(loop_.first_accumulator + i));
    }
    for (std::size_t i = 0; i < pointers_.size(); ++i) {
      if (pointers_[i]) {
        add(*pointers_[i], table_stride(i));
      } else if (!is_scalar(i)) {
        mov(rax, table_stride(i));
        add(table_data(i), rax);
      }
    }
    sub(r15, 1);
    jnz(row);
  }

  /// This is out of line, so that a short row of whole passes takes few jumps.
  void emit_rest_of_row() {
    Label tail;
    L(rest_of_row_);
    if (loop_.main_vectors > 1) emit_columns(loop_.single, 1, count(vectors_end), tail);
    L(tail);
    cmp(count(tail_length), 0);
    jz(row_is_done_);
    emit_operations(loop_.tail);
    jmp(row_is_done_);
  }

  void emit_columns(const AllocatedCode& code, int vectors, const Xbyak::Operand& end, const Label& if_none) {
    Label pass;
    cmp(rcx, end);
    jae(if_none);
    L(pass);
    emit_operations(code);
    add(rcx, vectors * lanes_);
    // Skylake decodes a loop anew on every pass if its branch, with the comparison, touches a 32-byte boundary.
    if (getSize() % 32 >= 32 - 11) pad_to(32);
    cmp(rcx, end);
    jb(pass);
  }

  /// The register that points to an operand's row. It may load r11.
  Reg64 row_of(std::size_t operand) {
    if (!pointers_[operand]) mov(r11, table_data(operand));
    return pointers_[operand].value_or(r11);
  }

  /// The address of the elements that a load or a store has in the current pass.
  RegExp elements(const Node& node) {
    const auto size = static_cast<int>(element_size(node.stored));
    return row_of(node.immediate) + rcx * size + node.part * (is_wide(node.lane) ? lanes_ / 2 : lanes_) * size;
  }

  Address address_of(const Location& location, const AllocatedCode& code) {
    if (location.kind == Location::Kind::invariant) return invariant_address(location.index);
    if (location.kind == Location::Kind::spilled) return slot(first_spill_slot() + location.index);
    return ptr[elements(code.nodes[location.index])];
  }

  void emit_operations(const AllocatedCode& code) {
    for (const Operation& operation : code.operations) {
      const auto& [node, target, sources] = operation;
      const int first = sources[0].index;
      // clang-format off
      switch (node.op) {
        case VectorOp::move: vmovups(full(target), address_of(sources[0], code)); break;
        case VectorOp::spill: vmovups(address_of(sources[1], code), full(first)); break;
        case VectorOp::load: emit_load(node, target, code.is_tail); break;
        case VectorOp::store: case VectorOp::stream: emit_store(node, first, code.is_tail); break;
        case VectorOp::accumulate: emit_accumulation(node, first); break;
        case VectorOp::zero_tail: emit_zero_tail(node, target, first); break;
        case VectorOp::redo: emit_redo(operation); break;
        default: emit_computation(operation, code);
      }
      // clang-format on
    }
  }

  void emit_computation(const Operation& operation, const AllocatedCode& code) {
    const auto& [node, target, sources] = operation;
    const auto is_in_memory = [](const Location& location) { return location.kind > Location::Kind::in_register; };
    const auto reg = [&](int k) { return full(sources[k].index); };
    if (is_in_memory(sources[1])) return compute(node, target, reg(0), address_of(sources[1], code), reg(2));
    if (is_in_memory(sources[2])) return compute(node, target, reg(0), reg(1), address_of(sources[2], code));
    compute(node, target, reg(0), reg(1), reg(2));
  }

  void emit_accumulation(const Node& node, int term) {
    const int sums = loop_.first_accumulator + node.part % loop_.accumulators;
    compute({VectorOp::add, node.lane}, sums, full(sums), full(term), full(term));
  }

  void emit_zero_tail(const Node& node, int target, int source) {
    if (!is_avx512()) return vandps(full(target), full(source), tail_mask(node));
    const Xbyak::Ymm masked = full(target) | tail_mask_register(node) | T_z;
    is_wide(node.lane) ? vmovupd(masked, full(source)) : vmovups(masked, full(source));
  }

  void emit_load(const Node& node, int target, bool is_tail) {
    const RegExp from = elements(node);
    if (!is_tail) return load_widened(full(target), ptr[from], node.stored);
    if (is_avx512()) return load_masked(target, ptr[from], node.stored, tail_mask_register(node));
    if (element_size(node.stored) >= 4) {
      vmovups(full(scratch()), tail_mask(node));
      return vmaskmovps(full(target), full(scratch()), ptr[from]);
    }
    vxorps(half(scratch()), half(scratch()), half(scratch()));
    vmovups(slot(staging_slot), half(scratch()));
    lea(r11, ptr[from]);
    copy_tail(r11, rsp + staging_slot * slot_bytes, node);
    load_widened(full(target), slot(staging_slot), node.stored);
  }

  void emit_store(const Node& node, int source, bool is_tail) {
    const RegExp to = elements(node);
    if (!is_tail) return store_narrowed(ptr[to], source, node.stored, node.op == VectorOp::stream);
    if (is_avx512()) return store_narrowed(ptr[to] | tail_mask_register(node), source, node.stored, false);
    store_narrowed(slot(staging_slot), source, node.stored, false);
    lea(r11, ptr[to]);
    copy_tail(rsp + staging_slot * slot_bytes, r11, node);
  }

  /// AVX2 cannot mask elements of one or two bytes, and AMD's masked stores are slow. So a tail is copied in one piece
  /// for each bit of its length.
  void copy_tail(const RegExp& from, const RegExp& to, const Node& node) {
    const bool wide = is_wide(node.lane);
    const Address length = count(!wide ? tail_length : (node.part % 2 == 0 ? low_tail_length : high_tail_length));
    xor_(eax, eax);
    for (int elements = lanes_ / 2; elements > 0; elements /= 2) {
      const int bytes = elements * static_cast<int>(element_size(node.stored));
      Label next;
      test(length, elements);
      jz(next, T_SHORT);
      copy_bytes(ptr[from + rax], ptr[to + rax], bytes);
      add(eax, bytes);
      L(next);
    }
  }

  void emit_redo(const Operation& operation) {
    RedoPath& path = redo_paths_.emplace_back();
    path.operation = &operation;
    test_mask(operation.sources[1].index);
    jnz(path.start);
    if (operation.target != operation.sources[0].index)
      vmovups(full(operation.target), full(operation.sources[0].index));
    L(path.back);
  }

  void emit_redo_paths() {
    if (redo_paths_.empty()) return;
    Label call_kernel;
    for (RedoPath& path : redo_paths_) {
      const auto& [node, target, sources] = *path.operation;
      L(path.start);
      for (int k = 0; k < 4 && node.operands[k] != no_node; ++k) vmovups(slot(redo_slot + k), full(sources[k].index));
      mov(rax, node.immediate);
      mov(edx, is_wide(node.lane) ? lanes_ / 2 : lanes_);
      call(call_kernel);
      if (is_avx512()) load_mask_registers();
      vmovups(full(target), slot(redo_slot));
      jmp(path.back);
    }

    // Calls the kernel in rax for edx elements, and keeps all registers but the scratch ones and the masks.
    L(call_kernel);
    const std::array saved = {rdi, rsi, rcx, r8, r9, r10, r11};
    for (const Reg64& reg : saved) push(reg);
    const int vector_area = vector_registers() * vector_bytes();
    sub(rsp, vector_area);
    for (int reg = 0; reg < scratch(); ++reg) vmovups(ptr[rsp + reg * vector_bytes()], full(reg));
    vzeroupper();
    // The return address and the seven registers take one slot.
    const auto argument = [&](int k) { return ptr[rsp + vector_area + (1 + redo_slot + k) * slot_bytes]; };
    mov(r8d, edx);
    lea(rdi, argument(0));
    lea(rsi, argument(2));
    lea(rdx, argument(3));
    lea(rcx, argument(1));
    call(rax);
    for (int reg = 0; reg < scratch(); ++reg) vmovups(full(reg), ptr[rsp + reg * vector_bytes()]);
    add(rsp, vector_area);
    std::for_each(saved.rbegin(), saved.rend(), [&](const Reg64& reg) { pop(reg); });
    ret();
  }

  const LoopForm& form_;
  const LoopCode& loop_;
  int lanes_;
  std::span<const Node> invariants_;
  /// For each invariant that is a constant, its address in the buffer.
  std::vector<const std::uint8_t*> constants_;
  /// For each operand, the register that points to its row, if it has one.
  std::vector<std::optional<Reg64>> pointers_;
  Label rest_of_row_;
  Label row_is_done_;
  std::deque<RedoPath> redo_paths_;
};

}  // namespace

EmittedLoop emit_x86(const LoopForm& form, const LoopCode& loop, bool is_avx512) {
  // No operation takes more bytes than this, and neither does an invariant or an operand.
  constexpr std::size_t most_bytes = 192;
  const std::size_t items = loop.main.operations.size() + loop.single.operations.size() + loop.tail.operations.size() +
                            loop.main.nodes.size() + form.result_operand();
  const std::size_t capacity = 2048 + most_bytes * items;
  const auto buffer = std::make_unique_for_overwrite<std::uint8_t[]>(capacity);
  return LoopEmitter({buffer.get(), capacity}, form, loop, is_avx512).emit();
}

}  // namespace kiln::detail::cpu::jit
