// Tests of `KILN_TRACE` and `KILN_INSTRUCTION_SET`. Each variable is read once, so each case runs in its own process.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "backend/cpu/simd/targets.h"
#include "kiln/kiln.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

class Environment : public testing::Test {
 protected:
  // The process of a case runs the test again from its start, so this must not depend on the process.
  Environment()
      : folder(std::filesystem::current_path() /
               (std::string("trace-") + testing::UnitTest::GetInstance()->current_test_info()->name())) {
    // An emulated program cannot start itself. A fork does as well under CTest, where each test has a fresh process.
    GTEST_FLAG_SET(death_test_style, KILN_TEST_EMULATED ? "fast" : "threadsafe");
    std::filesystem::create_directories(folder);
  }
  ~Environment() override { std::filesystem::remove_all(folder); }

  /// Runs `body` in a new process with the variable set. If `error` is given, it must throw one that matches.
  static void run_with(const char* variable, const std::string& value, const std::function<void()>& body,
                       const std::string& error = "") {
    const auto run = [&] {
      setenv(variable, value.c_str(), 1);
      try {
        body();
      } catch (const Error& thrown) {
        std::fputs(thrown.what(), stderr);
        std::exit(1);
      }
      std::exit(0);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(error.empty() ? 0 : 1), error);
  }

  static std::vector<nlohmann::json> events_in(const std::filesystem::path& path, bool with_compilations = false) {
    std::vector<nlohmann::json> events = nlohmann::json::parse(std::ifstream(path));
    std::erase_if(events, [&](const nlohmann::json& event) {
      return event["ph"] != "X" || (event["name"] == "compile" && !with_compilations);
    });
    return events;
  }

  static std::string summary(const nlohmann::json& event) {
    const auto field = [&](const char* name) { return event["args"][name].get<std::string>(); };
    return event["name"].get<std::string>() + " | " + field("inputs") + " | " + field("outputs") + " | " +
           field("operations");
  }

  const std::filesystem::path folder;
  const std::filesystem::path file = folder / "trace.json";
};

TEST_F(Environment, ATraceHasOneEventForEachKernel) {
  std::ofstream(file) << std::string(100'000, 'x');
  run_with("KILN_TRACE", file, [] {
    const auto x = ones({64, 64}).eval();
    const auto bias = ones({64}).eval();
    (bias * 2).eval();
    softmax(gelu(matmul(x, x.transpose()) + bias), 1).eval();
    sum(square(x - 1).to(DType::f64), 0).eval();
    relu(conv2d(x.reshape({1, 1, 64, 64}), x.reshape({1024, 1, 2, 2}), {.stride = 32})).eval();
  });
  const std::vector<std::string> expected = {
      "fill |  | f32[64, 64] | ",
      "fill |  | f32[64] | ",
      "elementwise | f32[64], f32[] | f32[64] | multiply",
      "matmul | f32[64, 64], f32[64, 64] strides [1, 64], f32[64, 64] strides [0, 1] | f32[64, 64] | add, gelu",
      "softmax | f32[64, 64] |  | ",
      "sum | f32[64, 64] | f64[1, 1, 64] | subtract, square, cast to f64",
      "convolution | f32[1, 1, 64, 64], f32[1024, 1, 2, 2] | f32[1, 1024, 2, 2] | relu",
  };
  std::vector<std::string> found;
  double end = 0;
  for (const nlohmann::json& event : events_in(file)) {
    found.push_back(summary(event));
    EXPECT_GE(event["ts"].get<double>(), end);
    end = event["ts"].get<double>() + event["dur"].get<double>();
  }
  EXPECT_EQ(found, expected);
}

/// A root mean square norm of 64 rows.
void normalize_by_hand() {
  const auto x = ones({64, 64}).eval();
  const auto normalized = x / sqrt(mean(square(x), 1, keepdim));
  normalized.eval();
}

TEST_F(Environment, ATraceNamesTheProgramsOfAPipelineAndTimesTheirCompilation) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU runs the stages one by one";
  const CompilerMode always(detail::cpu::jit::Mode::always);
  run_with("KILN_TRACE", file, normalize_by_hand);
  std::vector<nlohmann::json> events = events_in(file, true);
  const nlohmann::json pipeline = events.back();
  EXPECT_EQ(summary(pipeline), "pipeline | f32[64, 64], f32[64, 64] | f32[64, 64] | square, mean, sqrt, divide");
  std::string compiled;
  for (const nlohmann::json& event : events) {
    if (event["name"] != "compile") continue;
    compiled += (compiled.empty() ? "" : ", ") + event["args"]["programs"].get<std::string>();
    EXPECT_GT(event["dur"].get<double>(), 0);
    EXPECT_GE(event["ts"].get<double>(), pipeline["ts"].get<double>());
  }
  EXPECT_EQ(pipeline["args"]["programs"].get<std::string>().size(), 3 * 8 + 2 * 2);
  EXPECT_EQ(compiled, compiler_status() == "on" ? pipeline["args"]["programs"].get<std::string>() : "");
}

TEST_F(Environment, EachFusedProgramIsPrintedOnce) {
  const auto print_twice = [] {
    setenv("KILN_PRINT_PROGRAMS", "1", 1);
    normalize_by_hand();
    normalize_by_hand();
    std::fputs("end", stderr);
    std::exit(0);
  };
  EXPECT_EXIT(print_twice(), testing::ExitedWithCode(0),
              "^program [0-9a-f]{8} over .64, 64.\n%0 = constant 0 : f32\n\n"
              "stage 0: program [0-9a-f]{8} over .64, 64., then mean to .64, 1, 1.\n"
              "input 0: strides .64, 1.\n%0 = load 0 : f32\n%1 = square %0 : f32\n"
              "stage 1: program [0-9a-f]{8} over .64, 1.\n"
              "input 0: strides .1, 1., from stage 0\n%0 = load 0 : f32\n%1 = sqrt %0 : f32\n"
              "stage 2: program [0-9a-f]{8} over .64, 64.\n"
              "input 0: strides .64, 1.\ninput 1: strides .1, 0., from stage 1\n"
              "%0 = load 0 : f32\n%1 = load 1 : f32\n%2 = divide %0, %1 : f32\n\nend$");
}

TEST_F(Environment, TheStatusSaysWhyTheCompilerIsOff) {
  run_with("KILN_JIT", "0", [] {
    if (compiler_status() != "off: KILN_JIT is 0") std::exit(2);
  });
  const CompilerMode always(detail::cpu::jit::Mode::always);
  const std::string target = instruction_set();
  EXPECT_EQ(compiler_status(), target.starts_with("AVX") ? "on" : "off: it needs AVX2 or AVX-512");
}

TEST_F(Environment, EachOptionalKernelIsTracedWithItsInputs) {
  run_with("KILN_TRACE", file, [] {
    const auto x = ones({1, 2, 8, 64}).require_grad();
    const auto weight = ones({3, 2, 1, 1}).require_grad();
    const auto scale = ones({64}).require_grad();
    static_cast<void>(backward(sum(softmax(x, -1))));
    static_cast<void>(backward(sum(layer_norm(x, scale))));
    static_cast<void>(backward(sum(conv2d(x, weight))));
    static_cast<void>(backward(sum(max_pool2d(x, 2))));
    static_cast<void>(backward(attention(x, x, x, {.mask = zeros({8, 8})}), ones({1, 2, 8, 64})));
    rope(x).eval();
    interpolate(x, {.size = {4, 64}, .mode = Interpolation::bilinear}).eval();
    linear(ones({2, 64}), quantize(ones({5, 64}), Scheme::q8_0())).eval();
  });
  const std::string x = "f32[1, 2, 8, 64]";
  const std::string y = "f32[1, 3, 8, 64]";
  const std::string operands = x + ", " + x + ", " + x + ", f32[8, 8]";
  const std::vector<std::string> expected = {
      "softmax | " + x + " |  | ",
      "softmax gradient | " + x + ", " + x + " |  | ",
      "norm | " + x + ", f32[64] |  | ",
      "norm gradient | " + x + ", f32[64], " + x + " |  | ",
      "convolution | " + x + ", f32[3, 2, 1, 1] | " + y + " | ",
      "transposed convolution | " + y + ", f32[3, 2, 1, 1] | " + x + " | ",
      "convolution weight gradient | " + x + ", " + y + " | f32[3, 2, 1, 1] | ",
      "max pool | " + x + " |  | ",
      "max pool gradient | f32[1, 2, 4, 32], i32[1, 2, 4, 32] |  | ",
      "attention | " + operands + " |  | ",
      "attention gradient | " + x + ", " + operands + " |  | ",
      "rope | " + x + " |  | ",
      "resize | " + x + ", i64[1, 2, 4], f32[1, 2, 4] |  | ",
      "encode | f32[320] |  | ",
      "matmul | f32[2, 64], q8_0[5, 64] | f32[2, 5] | ",
  };
  const std::set<std::string> others = {"elementwise", "copy", "fill", "sum", "min", "max"};
  std::vector<std::string> found;
  for (const nlohmann::json& event : events_in(file)) {
    if (!others.contains(event["name"].get<std::string>())) found.push_back(summary(event));
  }
  EXPECT_EQ(found, expected);
}

TEST_F(Environment, ThreadsChildrenAndKernelsDuringExitAreAllTraced) {
  run_with("KILN_TRACE", file, [] {
    std::atexit([] { ones({7}).eval(); });
    in_parallel(3, [](int) {
      for (int i = 0; i < 500; ++i) ones({2}).eval();
    });
    if (fork() == 0) return;
    wait(nullptr);
  });
  const std::vector<nlohmann::json> events = events_in(file);
  ASSERT_EQ(events.size(), 1501U);
  EXPECT_EQ(events.back()["args"]["outputs"], "f32[7]");
  std::set<int> threads;
  for (const nlohmann::json& event : events) threads.insert(event["tid"].get<int>());
  EXPECT_EQ(threads.size(), 4U);

  std::filesystem::remove(file);
  const std::filesystem::path of_child = *std::filesystem::directory_iterator(folder);
  const std::vector<nlohmann::json> child_events = events_in(of_child);
  ASSERT_EQ(child_events.size(), 1U);
  EXPECT_EQ(of_child.filename(), "trace." + child_events[0]["pid"].dump() + ".json");
}

TEST_F(Environment, ATraceThatCannotBeWrittenIsAnError) {
  run_with(
      "KILN_TRACE", folder / "absent/trace.json", [] { ones({2}).eval(); },
      "KILN_TRACE: cannot write .*absent/trace.json.: No such file");
}

TEST_F(Environment, ATraceThatRunsOutOfSpaceKeepsItsFirstEvents) {
  const auto overfill = [] {
    const rlimit limit = {100'000, 100'000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    for (int i = 0; i < 2000; ++i) ones({2}).eval();
  };
  run_with("KILN_TRACE", file, overfill, "KILN_TRACE: cannot write .*: File too large");
  EXPECT_GT(events_in(file).size(), 100U);
}

TEST_F(Environment, TheInstructionSetCanBeCapped) {
  for (const std::string& target : detail::cpu::available_targets()) {
    run_with("KILN_INSTRUCTION_SET", target, [&] {
      if (sum(ones({100}) + 1).item<int>() != 200 || instruction_set() != target) std::exit(2);
    });
  }
  run_with("KILN_INSTRUCTION_SET", "MMX", [] { ones({2}).eval(); }, "KILN_INSTRUCTION_SET: .MMX. is not one of");
}

}  // namespace
}  // namespace kiln::test
