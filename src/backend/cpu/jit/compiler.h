// The compiler of CPU loops, which writes machine code for AVX2 and AVX-512 at run time. A loop passes through these
// steps, of which only the last knows an instruction set:
//
//   vectorize.cpp   Each instruction of the program becomes operations on vectors: see vector_code.h.
//   unroll.cpp      That body is repeated for several vectors, as far as loop_code.cpp decides.
//   registers.cpp   Its values get their registers.
//   x86/            The operations become instructions, inside loops over rows and columns.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "backend/cpu/jit/mode.h"
#include "backend/cpu/loop.h"
#include "backend/program_cache.h"

namespace kiln::detail::cpu::jit {

/// What `kiln::compiler_status` returns.
std::string status();

struct MachineCode;

/// What the cache knows of one form of loop.
class CompiledLoop {
 public:
  CompiledLoop() = default;
  /// Only a new loop is moved, as it enters the cache.
  CompiledLoop(CompiledLoop&& /*other*/) noexcept {}
  ~CompiledLoop();

  /// Counts a launch over `count` elements, and compiles the loop if its time has come. Returns null if the interpreter
  /// is to run it.
  LoopFunction prepare(const LoopForm& form, std::int64_t count) const;

 private:
  mutable std::atomic<const MachineCode*> code_{nullptr};
  mutable std::atomic<std::int64_t> interpreted_work_{0};
};

using CodeCache = ProgramCache<CompiledLoop>;
CodeCache& code_cache();

struct LoopHandle {
  /// Null if the interpreter is to run the loop.
  LoopFunction function = nullptr;
  /// Keeps the function's code in memory.
  Ref<const CodeCache::Entry> entry;
};

/// Whether `find_loop` may ever have code for `program`.
bool may_compile(const Program& program);

/// Finds or compiles the code for a launch over `count` elements.
LoopHandle find_loop(const LoopForm& form, std::int64_t count);

/// How many loops the process has turned into machine code.
std::int64_t compilations();

}  // namespace kiln::detail::cpu::jit
