// Decides which loops are compiled and when, and keeps their code.
#include "backend/cpu/jit/compiler.h"

#include <algorithm>
#include <array>
#include <optional>

#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "backend/cpu/jit/emitter.h"
#include "backend/trace.h"
#include "platform/executable_memory.h"

namespace kiln::detail::cpu::jit {

struct MachineCode {
  ExecutableMemory memory;
  /// Null if the loop could not be compiled.
  LoopFunction function = nullptr;
};

namespace {

/// Interpreting this many instructions for one element each takes about as long as compiling a loop does.
constexpr std::int64_t work_worth_compiling = std::int64_t{1} << 20;

/// A launch of the interpreter has a fixed cost, so a small one counts as this much work.
constexpr std::int64_t least_work_per_launch = work_worth_compiling / 128;

constinit CodeCache compiled_code;
constinit std::atomic<std::int64_t> compilation_count{0};

std::unique_ptr<MachineCode> compile(const LoopForm& form) {
  std::optional<TraceEvent> event;
  if (is_tracing()) event.emplace(KernelDescription("compile").program(form.program));
  auto code = std::make_unique<MachineCode>();
#ifdef __x86_64__
  const bool is_avx512 = instruction_set() == InstructionSet::avx512;
  const std::optional<LoopCode> loop = make_loop_code(form, x86_registers(is_avx512));
  if (!loop) return code;
  const EmittedLoop emitted = emit_x86(form, *loop, is_avx512);
  code->memory = make_executable(emitted.bytes);
  if (code->memory == nullptr) return code;
  code->function = reinterpret_cast<LoopFunction>(code->memory.get() + emitted.entry);
  compilation_count.fetch_add(1, std::memory_order_relaxed);
#else
  static_cast<void>(form);
#endif
  return code;
}

/// Compiled code widens every element to 32 bits, so the interpreter's kernels are faster if all are narrower.
bool gains_by_compiling(const Program& program) {
  return std::ranges::any_of(program.instructions,
                             [](const Instruction& each) { return element_size(each.dtype) >= 4; });
}

}  // namespace

std::string status() {
  if (mode() == Mode::off) return "off: KILN_JIT is 0";
  if (instruction_set() == InstructionSet::other) return "off: it needs AVX2 or AVX-512";
  const std::array<std::byte, 1> probe = {};
  return make_executable(probe) != nullptr ? "on" : "off: the system refuses executable memory";
}

CompiledLoop::~CompiledLoop() { delete code_.load(); }

// Threads that compile one loop at the same time do not wait for each other, so `fork` finds no lock held.
LoopFunction CompiledLoop::prepare(const LoopForm& form, std::int64_t count) const {
  const MachineCode* code = code_.load(std::memory_order_acquire);
  if (code != nullptr) return code->function;
  const std::int64_t work =
      std::max(std::min(count, work_worth_compiling) * std::ssize(form.program.instructions), least_work_per_launch);
  const bool is_due = interpreted_work_.fetch_add(work, std::memory_order_relaxed) + work >= work_worth_compiling;
  if (!(is_due || mode() == Mode::always) || is_executable_memory_denied()) return nullptr;
  std::unique_ptr<MachineCode> compiled = or_memory_error([&] { return compile(form); });
  if (!code_.compare_exchange_strong(code, compiled.get(), std::memory_order_acq_rel)) return code->function;
  return compiled.release()->function;
}

CodeCache& code_cache() { return compiled_code; }

bool may_compile(const Program& program) {
  if (mode() == Mode::off || instruction_set() == InstructionSet::other) return false;
  return mode() == Mode::always || gains_by_compiling(program);
}

LoopHandle find_loop(const LoopForm& form, std::int64_t count) {
  ProgramKey key(form.program);
  key.add(instruction_set()).add(form.result);
  for (const InputAccess access : form.inputs) key.add(access);
  Ref<const CodeCache::Entry> entry = compiled_code.find(key);
  if (!entry) entry = compiled_code.insert(key, {});
  return {entry->compiled.prepare(form, count), std::move(entry)};
}

std::int64_t compilations() { return compilation_count.load(std::memory_order_relaxed); }

}  // namespace kiln::detail::cpu::jit
