// When loops are compiled, what their code costs, and how the compiler behaves in unusual processes.
#include "backend/cpu/jit/compiler.h"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/interpreter/interpreted_loop.h"
#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "fusion/property/dice.h"
#include "kiln/kiln.h"
#include "platform/executable_memory.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/process.h"

namespace kiln::test::jit {
namespace {

using detail::cpu::jit::CodeCache;
using detail::cpu::jit::compilations;
using detail::cpu::jit::Mode;

class Compiler : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu() || detail::cpu::instruction_set() == detail::cpu::InstructionSet::other)
      GTEST_SKIP() << "nothing is compiled for this device";
  }

  /// Returns the first of `count` numbers whose programs this process has not run.
  static std::uint32_t unused_numbers(int count) {
    // Other tests may have run the short programs of lower numbers.
    static std::atomic<std::uint32_t> next = 1 << 14;
    return next.fetch_add(static_cast<std::uint32_t>(count));
  }

  /// Runs a program that no other number has, with one operation for each of its digits in base 4. Returns whether the
  /// results are those of scalar code.
  static bool runs_correctly(std::uint32_t number, std::int64_t length = 19, float scalar = 1.25F) {
    using detail::Op;
    std::vector<float> in(static_cast<std::size_t>(length));
    std::vector<float> out(in.size());
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = static_cast<float>(i % 3);
    const auto array = [&](std::vector<float>& elements) {
      return detail::Array{reinterpret_cast<std::byte*>(elements.data()), detail::row_major({length}), DType::f32};
    };
    detail::BoundProgram program = detail::BoundProgram::identity(array(in));
    const detail::ValueId other = program.constant(detail::to_bits(scalar, DType::f32), DType::f32);
    detail::ValueId value = 0;
    std::array expected = {0.0F, 1.0F, 2.0F};
    for (; number > 0; number /= 4) {
      const Op op = std::array{Op::add, Op::subtract, Op::multiply, Op::divide}[number % 4];
      value = program.emit({op, DType::f32, {value, other}});
      for (float& x : expected) x = std::array{x + scalar, x - scalar, x * scalar, x / scalar}[number % 4];
    }
    detail::cpu::CpuBackend().run(program, array(out));
    for (std::size_t i = 0; i < out.size(); ++i) {
      if (out[i] != expected[i % 3]) return false;
    }
    return true;
  }

  static bool all_run_correctly(std::uint32_t first, int count) {
    for (int i = 0; i < count; ++i) {
      if (!runs_correctly(first + static_cast<std::uint32_t>(i))) return false;
    }
    return true;
  }

  /// The size of the process's mappings that have these permissions and no file.
  static std::int64_t anonymous_bytes(const std::string& wanted) {
    std::int64_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      std::string range;
      std::string permissions;
      std::string ignored;
      std::string name;
      std::istringstream(line) >> range >> permissions >> ignored >> ignored >> ignored >> name;
      if (permissions != wanted || !name.empty()) continue;
      bytes += std::stoll(range.substr(range.find('-') + 1), nullptr, 16) - std::stoll(range, nullptr, 16);
    }
    return bytes;
  }

  /// From now on, the kernel takes `action` whenever this thread asks for memory with all of `protections`.
  static bool filter_mappings(std::uint32_t protections, std::uint32_t action) {
    std::array<sock_filter, 8> steps = {{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args) + 2 * sizeof(std::uint64_t)),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, protections),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, protections, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog filter = {static_cast<std::uint16_t>(steps.size()), steps.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
  }

  static bool has_seccomp() {
    return succeeds_in_a_child([] { return filter_mappings(PROT_EXEC, SECCOMP_RET_ALLOW); });
  }
};

TEST_F(Compiler, LeavesColdLoopsToTheInterpreterAndCompilesHotOnes) {
  const CompilerMode usual(Mode::when_worthwhile);
  const std::int64_t before = compilations();
  const std::uint32_t number = unused_numbers(1);
  for (int launch = 0; launch < 3; ++launch) EXPECT_TRUE(runs_correctly(number));
  EXPECT_EQ(compilations(), before);
  for (int launch = 0; launch < 1000; ++launch) EXPECT_TRUE(runs_correctly(number));
  EXPECT_EQ(compilations(), before + 1);
}

TEST_F(Compiler, CompilesALargeLoopAtOnceUnlessItIsOff) {
  for (const Mode mode : {Mode::off, Mode::when_worthwhile}) {
    const CompilerMode scope(mode);
    const std::int64_t before = compilations();
    EXPECT_TRUE(runs_correctly(unused_numbers(1), 1 << 20));
    EXPECT_EQ(compilations() - before, mode == Mode::off ? 0 : 1);
  }
}

TEST_F(Compiler, NeedsNoNewCodeForOtherSizesAndScalars) {
  const CompilerMode always(Mode::always);
  const std::uint32_t number = unused_numbers(1);
  const auto normalize = [](std::int64_t rows, std::int64_t columns, double epsilon) {
    const auto x = floats(uniform(rows * columns, 1), {rows, columns});
    (x * rsqrt(mean(x * x, 1, keepdim) + epsilon)).eval();
  };
  const ThreadCount one(1);
  const std::int64_t before = compilations();
  EXPECT_TRUE(runs_correctly(number));
  EXPECT_EQ(compilations(), before + 1);
  normalize(40, 100, 1e-5);
  const std::int64_t warm = compilations();
  for (std::int64_t length = 2; length < 20'000; length += length / 2) {
    EXPECT_TRUE(runs_correctly(number, length, static_cast<float>(length)));
  }
  for (const std::int64_t columns : {77, 128, 301}) normalize(columns / 2, columns, 1.0 / static_cast<double>(columns));
  EXPECT_EQ(compilations(), warm);
}

TEST_F(Compiler, KeepsItsMemoryBoundedOverAHundredThousandExpressions) {
  const int count = model::scaled_count(100'000);
  const std::uint32_t first = unused_numbers(count);
  const Meter meter;
  const std::int64_t before = compilations();
  const std::int64_t mapped = anonymous_bytes("r-xp");
  constexpr int batch = 100;
  for (int done = 0; done + batch <= count; done += batch) {
    const CompilerMode scope(done % (16 * batch) == 0 ? Mode::always : Mode::when_worthwhile);
    ASSERT_TRUE(all_run_correctly(first + static_cast<std::uint32_t>(done), batch));
  }
  EXPECT_GE(compilations() - before, count / batch / 16 * batch);
  EXPECT_LE(detail::cpu::jit::code_cache().size(), CodeCache::capacity);
  EXPECT_LE(detail::cpu::interpreter_cache().size(), detail::cpu::InterpreterCache::capacity);
  // Each of these loops takes one page.
  EXPECT_LE(anonymous_bytes("r-xp") - mapped, std::int64_t{CodeCache::capacity} * 4096);
  EXPECT_EQ(meter.live_bytes(), 0);
}

// Each thread's programs push those that the others are running out of the cache.
TEST_F(Compiler, ServesManyThreadsAtOnce) {
  const CompilerMode always(Mode::always);
  const int count = model::scaled_count(300);
  const std::uint32_t shared = unused_numbers(count);
  const std::int64_t before = compilations();
  in_parallel(8, [&](int /*thread*/) {
    for (int i = 0; i < count; ++i) {
      ASSERT_TRUE(runs_correctly(shared + static_cast<std::uint32_t>(i)) && runs_correctly(unused_numbers(1)));
    }
  });
  EXPECT_GE(compilations() - before, 9 * count);
}

TEST_F(Compiler, WorksInAChildThatWasForkedWhileOtherThreadsCompiled) {
  const CompilerMode always(Mode::always);
  const ThreadCount one(1);
  const std::uint32_t inherited = unused_numbers(10);
  ASSERT_TRUE(all_run_correctly(inherited, 10));
  const auto keep_compiling = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(runs_correctly(unused_numbers(1)));
  };
  const std::array others = {std::jthread(keep_compiling), std::jthread(keep_compiling)};
  for (int round = 0; round < model::scaled_count(20); ++round) {
    EXPECT_TRUE(succeeds_in_a_child([&] {
      const std::int64_t before = compilations();
      // These begin with the programs that the other threads were compiling.
      return all_run_correctly(unused_numbers(30) - 2, 32) && all_run_correctly(inherited, 10) &&
             compilations() >= before + 30;
    }));
  }
}

TEST_F(Compiler, YieldsToTheInterpreterWhereExecutableMemoryIsDenied) {
  if (!has_seccomp()) GTEST_SKIP() << "this system has no seccomp filters";
  const CompilerMode always(Mode::always);
  const ThreadCount one(1);
  const auto x = floats(uniform(60 * 100, 1), {60, 100});
  const auto compute = [&] { return (erf(x) / sum(cosh(x * 3), 1, keepdim)).to_vector<float>(); };
  const std::vector<float> interpreted = [&] {
    const CompilerMode off(Mode::off);
    return compute();
  }();
  for (const int error : {EACCES, EPERM, ENOMEM}) {
    EXPECT_TRUE(succeeds_in_a_child([&] {
      const std::int64_t before = compilations();
      return filter_mappings(PROT_EXEC, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error)) &&
             all_run_correctly(unused_numbers(5), 5) && compute() == interpreted && compilations() == before &&
             detail::is_executable_memory_denied() == (error != ENOMEM);
    })) << error;
  }
  EXPECT_EQ(compute(), interpreted);
}

TEST_F(Compiler, NeverAsksForMemoryThatIsWritableAndExecutable) {
  if (!has_seccomp()) GTEST_SKIP() << "this system has no seccomp filters";
  const CompilerMode always(Mode::always);
  EXPECT_TRUE(succeeds_in_a_child([] {
    const std::int64_t before = compilations();
    const std::int64_t others = anonymous_bytes("rwxp");
    return filter_mappings(PROT_WRITE | PROT_EXEC, SECCOMP_RET_KILL_PROCESS) &&
           all_run_correctly(unused_numbers(20), 20) && compilations() == before + 20 && anonymous_bytes("r-xp") > 0 &&
           anonymous_bytes("rwxp") == others;
  }));
}

TEST_F(Compiler, TakesItsModeFromTheEnvironment) {
  // The variable is read once, so each case needs a new process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // NOLINTBEGIN(concurrency-mt-unsafe): that process has one thread
  const auto exit_with_compilations = [](const char* setting) {
    setenv("KILN_JIT", setting, 1);
    try {
      const auto x = floats(sequence(deferred_length));
      (x * x + 1).eval();
    } catch (const ValueError& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(9);
    }
    std::_Exit(compilations() > 0 ? 1 : 0);
  };
  // NOLINTEND(concurrency-mt-unsafe)
  EXPECT_EXIT(exit_with_compilations("0"), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(exit_with_compilations("always"), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(exit_with_compilations("yes"), testing::ExitedWithCode(9), "KILN_JIT: \"yes\" is not 0, 1 or always");
}

}  // namespace
}  // namespace kiln::test::jit
