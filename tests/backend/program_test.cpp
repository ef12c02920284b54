// Programs as values, and the cache that finds compiled code by them.
#include "backend/program.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "backend/program_cache.h"
#include "support/engine.h"

namespace kiln::detail {
namespace {

/// `op(x, scalar) * x`.
BoundProgram example(Op op, DType dtype, const Shape& shape, int scalar, std::byte* x = nullptr) {
  BoundProgram program(shape);
  const ValueId loaded = program.load({x, row_major(shape), dtype}, dtype);
  const ValueId inner = program.emit({op, dtype, {loaded, program.constant(to_bits(scalar, dtype), dtype)}});
  program.emit({Op::multiply, dtype, {inner, loaded}});
  return program;
}

TEST(Program, HoldsNoShapeAddressOrScalar) {
  std::byte memory[24];
  const Program one = example(Op::add, DType::f32, {5000}, 1).code;
  const Program other = example(Op::add, DType::f32, {2, 3}, 7, memory).code;
  EXPECT_TRUE(one == other);
  EXPECT_EQ(one.hash(), other.hash());
}

TEST(Program, DiffersByOperationDTypeOperandAndSideOutput) {
  std::vector<Program> programs(5, example(Op::add, DType::f32, {8}, 1).code);
  programs[1] = example(Op::subtract, DType::f32, {8}, 1).code;
  programs[2] = example(Op::add, DType::f64, {8}, 1).code;
  programs[3].instructions.back().operands = {2, 2};
  programs[4].side_outputs.push_back(2);
  std::set<std::uint64_t> hashes;
  for (const Program& one : programs) {
    hashes.insert(one.hash());
    for (const Program& other : programs) EXPECT_EQ(one == other, &one == &other);
  }
  EXPECT_EQ(hashes.size(), programs.size());
}

TEST(Program, PrintsOneInstructionOnEachLine) {
  BoundProgram program = example(Op::add, DType::f32, {8}, 1);
  program.add_side_output(2, nullptr);
  EXPECT_EQ(program.code.to_string(),
            "%0 = load 0 : f32\n"
            "%1 = constant 0 : f32\n"
            "%2 = add %0, %1 : f32, side output\n"
            "%3 = multiply %2, %0 : f32\n");
}

TEST(ProgramCache, KeysWithOneHashAreToldApart) {
  static ProgramCache<int> cache;
  const Program program = example(Op::add, DType::f32, {8}, 1).code;
  const auto key_of = [&](int first) {
    ProgramKey key(program);
    key.add(first);
    // This option cancels the hash so far.
    return key.add(key.hash() ^ (key.hash() >> 32));
  };
  ASSERT_EQ(key_of(1).hash(), key_of(2).hash());
  cache.insert(key_of(1), 10);
  EXPECT_FALSE(cache.find(key_of(2)));
  cache.insert(key_of(2), 20);
  EXPECT_EQ(cache.find(key_of(1))->compiled, 10);
  EXPECT_EQ(cache.find(key_of(2))->compiled, 20);
}

TEST(ProgramCache, AnEntryOutlivesItsEvictionByOtherThreads) {
  static ProgramCache<int> cache;
  const Program program = example(Op::add, DType::f32, {8}, 1).code;
  const auto held = cache.insert(ProgramKey(program).add(-1), -1);
  constexpr int keys = 4 * ProgramCache<int>::capacity;
  test::in_parallel(4, [&](int /*thread*/) {
    for (int i = 0; i < keys; ++i) {
      ProgramKey key(program);
      const auto entry = cache.find(key.add(i));
      ASSERT_EQ((entry ? entry : cache.insert(key, i))->compiled, i);
    }
  });
  EXPECT_FALSE(cache.find(ProgramKey(program).add(-1)));
  EXPECT_TRUE(held->unique());
  EXPECT_EQ(held->compiled, -1);
}

}  // namespace
}  // namespace kiln::detail
