// Compiled code gives the interpreter's bits, on each instruction set that has an emitter.
//
// `--gtest_random_seed=N` moves the seeds, to search further, and `KILN_TEST_SCALE` multiplies their number.
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "backend/cpu/jit/random_launch.h"
#include "support/engine.h"

namespace kiln::test::jit {
namespace {

class CompiledCode : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu() || detail::cpu::instruction_set() == detail::cpu::InstructionSet::other)
      GTEST_SKIP() << "nothing is compiled for this device";
  }

  static void on_every_emitter(const std::function<void()>& body) {
    on_every_target([&] {
      if (detail::cpu::instruction_set() != detail::cpu::InstructionSet::other) body();
    });
  }

  /// Checks `usual_count` launches on each instruction set. Only the rare program that is too long may be interpreted.
  static void check_random(int usual_count, std::uint64_t salt, const std::function<Launch(model::Dice&)>& make) {
    const int count = model::scaled_count(usual_count);
    std::uint64_t seed = static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed)) << 32U | salt << 24U;
    on_every_emitter([&] {
      int interpreted = 0;
      for (int i = 0; i < count && !HasFailure(); ++i) {
        SCOPED_TRACE("seed " + std::to_string(++seed));
        model::Dice dice(seed);
        const Launch launch = make(dice);
        const bool is_large = detail::count_of(launch.program.shape) > 8000;
        if (!compare_with_interpreter(launch, is_large ? dice.one_of({1, 2, 3, 5}) : 1)) ++interpreted;
      }
      EXPECT_LE(interpreted, (count + 18) / 20);
    });
  }

  static void expect_compiled_alike(Launch launch) {
    launch.out_region = launch.add_blank_region(launch.program.dtype(), detail::count_of(launch.program.shape));
    on_every_emitter([&] { EXPECT_TRUE(compare_with_interpreter(launch)) << launch.program.code.to_string(); });
  }

  static std::int64_t edge_count(DType dtype) { return std::ssize(edge_elements(dtype)) / detail::element_size(dtype); }

  /// Loads the edge values of `dtype` along the launch's last axis, or along its first.
  static detail::ValueId load_edges(Launch& launch, DType dtype, bool along_rows, bool without_zeros = false) {
    const Shape& shape = launch.program.shape;
    const auto size = static_cast<std::size_t>(detail::element_size(dtype));
    const Bytes& edges = edge_elements(dtype);
    const std::int64_t count = edge_count(dtype);
    const std::int64_t columns = shape.back();
    Bytes bytes(static_cast<std::size_t>(detail::count_of(shape)) * size);
    std::byte* element = bytes.data();
    for (std::int64_t i = 0; element != bytes.data() + bytes.size(); ++i, element += size) {
      std::memcpy(element, &edges[static_cast<std::size_t>((along_rows ? i % columns : i / columns) % count) * size],
                  size);
      if (without_zeros && std::memcmp(element, detail::Bits().bytes, size) == 0) *element = std::byte{1};
    }
    return launch.load(dtype, detail::row_major(shape), std::move(bytes));
  }

  /// Applies each operation to every edge value of each dtype of `kind`, or to every pair of them.
  static void sweep_operations(Kind kind) {
    for (const DType dtype : plain_dtypes) {
      if (kind_of(dtype) != kind) continue;
      Launch single({edge_count(dtype) + 67});
      load_edges(single, dtype, true);
      const auto pairs = [&](bool without_zeros) {
        Launch launch({edge_count(dtype), edge_count(dtype) + 67});
        load_edges(launch, dtype, true);
        load_edges(launch, dtype, false, without_zeros);
        return launch;
      };
      const Launch any_pairs = pairs(false);
      const Launch quotients = pairs(true);
      for (std::size_t i = 0; i < std::size(detail::op_infos); ++i) {
        const auto op = static_cast<detail::Op>(i);
        if (!applies_to(op, dtype)) continue;
        Launch launch = detail::arity(op) == 1 ? single : (divides_integers(op, dtype) ? quotients : any_pairs);
        detail::Instruction instruction = {op, detail::is_comparison(op) ? DType::boolean : dtype};
        if (detail::arity(op) == 2) instruction.operands = {0, 1};
        if (op == detail::Op::where) instruction.operands = {load_edges(launch, DType::boolean, true), 0, 1};
        launch.program.emit(instruction);
        expect_compiled_alike(std::move(launch));
      }
    }
  }

  /// Has rows of any length around the widths of the unrolled loops, or else very short ones.
  static Shape shape_of_rows(model::Dice& dice) {
    Shape shape;
    for (int axes = dice.below(4); axes > 0; --axes) shape.push_back(dice.between(1, 5));
    shape.push_back(dice.between(1, dice.one_of({4, 20, 150, 150})));
    return shape;
  }
};

TEST_F(CompiledCode, EveryOperationOnTheEdgesOfFloats) { sweep_operations(Float); }

TEST_F(CompiledCode, EveryOperationOnTheEdgesOfIntegers) { sweep_operations(Int); }

TEST_F(CompiledCode, EveryOperationOnBooleans) { sweep_operations(Bool); }

TEST_F(CompiledCode, EveryCastOfEdges) {
  for (const DType from : plain_dtypes) {
    for (const DType to : plain_dtypes) {
      if (!is_direct_cast(from, to)) continue;
      Launch launch({edge_count(from) + 67});
      const detail::ValueId result = launch.program.emit({detail::Op::cast, to, {load_edges(launch, from, true)}});
      expect_compiled_alike(launch);
      // A store narrows its value, which would hide one that is out of range in its register.
      launch.program.emit({detail::Op::cast, to == DType::f32 ? DType::f64 : DType::f32, {result}});
      expect_compiled_alike(launch);
    }
  }
}

TEST_F(CompiledCode, EveryTailOfEveryDtype) {
  for (const DType dtype : plain_dtypes) {
    for (std::int64_t length = 1; length <= 64 + 16 + 16; length += length < 16 || length >= 80 ? 1 : 16) {
      Launch launch({length});
      const detail::ValueId a = load_edges(launch, dtype, true);
      const detail::ValueId b = launch.program.constant({}, dtype);
      launch.program.emit({detail::Op::where, dtype, {load_edges(launch, DType::boolean, true), a, b}});
      expect_compiled_alike(std::move(launch));
    }
  }
}

// Rounding an integer takes no instruction, so the result is the input itself.
TEST_F(CompiledCode, AValueOutlivesTheInputThatASideOutputReplaces) {
  Launch launch({200});
  const detail::ValueId same =
      launch.program.emit({detail::Op::floor, DType::i32, {load_edges(launch, DType::i32, true)}});
  launch.add_side_output(launch.program.emit({detail::Op::negate, DType::i32, {same}}), launch.input_regions[0]);
  // With this many other values, the input does not stay in a register.
  for (int i = 0; i < 40; ++i) {
    const detail::ValueId other =
        launch.program.emit({detail::Op::negate, DType::i32, {load_edges(launch, DType::i32, true)}});
    launch.add_side_output(other, launch.add_blank_region(DType::i32, 200));
  }
  launch.program.emit({detail::Op::ceil, DType::i32, {same}});
  expect_compiled_alike(std::move(launch));
}

// The transposed input is copied slab by slab, while the broadcast one keeps the axes apart.
TEST_F(CompiledCode, ATransposedInputBesideABroadcastOne) {
  const Shape shape = {130, 20, 30};
  Launch launch(shape);
  const detail::ValueId transposed = load_edges(launch, DType::i32, true);
  const detail::ValueId broadcast = load_edges(launch, DType::i32, false);
  launch.program.inputs[transposed].layout.strides = {1, 130, 2600};
  launch.program.inputs[broadcast].layout.strides = {30, 0, 1};
  launch.program.emit({detail::Op::add, DType::i32, {transposed, broadcast}});
  expect_compiled_alike(std::move(launch));
}

TEST_F(CompiledCode, RandomProgramsOnShortRows) {
  check_random(800, 1,
               [](model::Dice& dice) { return random_elementwise(dice, shape_of_rows(dice), ProgramStyle::mixed); });
}

TEST_F(CompiledCode, RandomProgramsThatRunOutOfRegisters) {
  check_random(100, 2,
               [](model::Dice& dice) { return random_elementwise(dice, shape_of_rows(dice), ProgramStyle::crowded); });
}

TEST_F(CompiledCode, RandomProgramsOnLargeArrays) {
  check_random(150, 3, [](model::Dice& dice) {
    const Shape shape = dice.shape(dice.between(1000, dice.one_of({5000, 50'000})));
    return random_elementwise(dice, shape,
                              shape.rank() < 3 && dice.percent(8) ? ProgramStyle::crowded : ProgramStyle::mixed);
  });
}

TEST_F(CompiledCode, RandomProgramsOnLongRows) {
  check_random(6, 4, [](model::Dice& dice) {
    return random_elementwise(dice, {dice.between(200, 220), dice.between(1000, 1100)}, ProgramStyle::mixed);
  });
}

TEST_F(CompiledCode, RandomReductionsOfShortRows) {
  check_random(500, 5, [](model::Dice& dice) {
    return random_reduction(dice, shape_of_rows(dice), dice.percent(6) ? ProgramStyle::crowded : ProgramStyle::mixed);
  });
}

TEST_F(CompiledCode, RandomReductionsOfLargeArrays) {
  check_random(150, 6, [](model::Dice& dice) {
    const Shape shape = dice.shape(dice.between(1000, dice.one_of({5000, 5000, 80'000})));
    return random_reduction(dice, shape,
                            shape.rank() < 3 && dice.percent(8) ? ProgramStyle::crowded : ProgramStyle::mixed);
  });
}

}  // namespace
}  // namespace kiln::test::jit
