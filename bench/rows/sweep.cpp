#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "rows/row.h"

namespace bench {
namespace {

using Names = std::initializer_list<const char*>;

constexpr const char* type_names[] = {"f32", "f64", "f16", "bf16", "i64", "i32", "u8"};

// Such as "f16[8,3].permute(1,0)".
std::string describe(const Operand& operand) {
  std::string text = fmt::format("[{}]", fmt::join(operand.shape, ","));
  if (operand.type != Type::f32) text.insert(0, type_names[static_cast<int>(operand.type)]);
  if (!operand.axes.empty()) text += fmt::format(".permute({})", fmt::join(operand.axes, ","));
  if (operand.step != 1) text += fmt::format("[::{}]", operand.step);
  return text;
}

// Positive values suit every function, and keep a sum from cancelling to less than its error.
Operand positive(const Sizes& shape, Type type = Type::f32) {
  if (type >= Type::i64) return {shape, type, Fill::whole, 11};
  return {shape, type, Fill::positive};
}

Operand viewed(const Sizes& shape, const Sizes& axes, std::int64_t step = 1) {
  return {.shape = shape, .fill = Fill::positive, .axes = axes, .step = step};
}

bool takes_axis(std::string_view operation) {
  const Names names = {"sum", "max", "argmax", "var", "norm", "softmax", "cumsum", "cat"};
  return std::ranges::find(names, operation) != names.end();
}

Row sweep_case(const char* group, const Job& job) {
  std::string name = job.operation;
  for (const Operand& operand : job.operands) name += " " + describe(operand);
  if (takes_axis(job.operation)) name += fmt::format(" axis {}", job.setting);
  const Type type = job.operands[0].type;
  const double tolerance = type == Type::bf16 ? 2e-2 : type == Type::f16 ? 3e-3 : 1e-4;
  return {name, group, job, {{.peers = {{"libtorch"}}, .each = 0.8, .mean = 1}}, tolerance};
}

void sweep_sizes(std::vector<Row>& rows) {
  for (const std::int64_t size : {1, 7, 64, 1000, 1 << 12, 20'011, 1 << 16, 300'007, 1 << 20, 5'000'011, 1 << 26}) {
    const Operand x = positive({size});
    for (const Job& job : {Job{"add", {x, x}}, Job{"exp", {x}}, Job{"sum_all", {x}}, Job{"argmax", {x}}}) {
      rows.push_back(sweep_case("sizes", job));
    }
  }
}

void sweep_functions(std::vector<Row>& rows) {
  for (const Type type : {Type::f32, Type::f64, Type::f16, Type::bf16}) {
    const Operand x = positive({1 << 18}, type);
    const Operand signed_x = {x.shape, type};
    for (const char* name : {"log", "sqrt", "rsqrt"}) rows.push_back(sweep_case("functions", {name, {x}}));
    for (const char* name : {"exp", "sin", "cos", "tanh", "erf", "sigmoid", "relu", "gelu", "silu", "floor"}) {
      rows.push_back(sweep_case("functions", {name, {signed_x}}));
    }
    for (const char* name : {"divide", "pow"}) rows.push_back(sweep_case("functions", {name, {x, x}}));
  }
}

void sweep_types(std::vector<Row>& rows) {
  for (const Type type : {Type::f32, Type::f64, Type::f16, Type::bf16, Type::i64, Type::i32, Type::u8}) {
    const Operand x = positive({512, 512}, type);
    const auto add = [&](const Job& job) { rows.push_back(sweep_case("types", job)); };
    for (const char* name : {"add", "multiply", "maximum", "less", "where"}) add({name, {x, x}});
    for (const char* name : {"sum", "max", "argmax", "cumsum"}) add({name, {x}, 1});
    add({"sum", {x}, 0});
    add({"sort", {positive({64, 1024}, type)}});
    add({"copy", {{x.shape, type, x.fill, x.scale, {1, 0}}}});
    add({type == Type::f32 ? "to_f16" : "to_f32", {x}});
    if (type < Type::i64) add({"softmax", {x}, 1});
    if (type < Type::i64) add({"to_i32", {x}});
  }
}

void sweep_reductions(std::vector<Row>& rows) {
  for (const Sizes& shape : std::vector<Sizes>{{1024, 1024}, {300'000, 3}, {3, 300'000}, {60'000, 17}, {63, 129, 65}}) {
    for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      for (const char* name : {"sum", "max", "argmax", "var", "norm", "softmax", "cumsum"}) {
        rows.push_back(sweep_case("reductions", {name, {positive(shape)}, axis}));
        // libtorch adds up these long axes one float at a time.
        if (shape[axis] >= 60'000) rows.back().tolerance = 1e-3;
      }
    }
  }
}

void sweep_layouts(std::vector<Row>& rows) {
  const Operand square = positive({1000, 1000});
  const Operand points = positive({300'000, 3});
  const Operand maps = positive({8, 64, 45, 45});
  const Operand transposed = viewed(square.shape, {1, 0});
  const Operand stepped = viewed({1000, 2000}, {}, 2);
  const std::vector<std::vector<Operand>> pairs = {{square, positive({1000})},
                                                   {square, positive({1000, 1})},
                                                   {square, positive({1})},
                                                   {positive({1000, 1}), positive({1000})},
                                                   {points, points},
                                                   {points, positive({3})},
                                                   {points, positive({300'000, 1})},
                                                   {positive({60'000, 17}), positive({17})},
                                                   {maps, positive({64, 1, 1})},
                                                   {positive({128, 256, 5, 5}), positive({256, 1, 1})},
                                                   {square, transposed},
                                                   {transposed, transposed},
                                                   {points, viewed({3, 300'000}, {1, 0})},
                                                   {square, stepped},
                                                   {stepped, stepped}};
  for (const auto& pair : pairs) rows.push_back(sweep_case("layouts", {"add", pair}));

  for (const Operand& x : {transposed, stepped, viewed({1024, 1024}, {1, 0}), viewed(points.shape, {1, 0}),
                           viewed({3, 300'000}, {1, 0}), viewed({300'000, 4}, {}, 2), viewed({1 << 22}, {}, 7),
                           viewed(maps.shape, {0, 2, 3, 1}), viewed({8, 128, 12, 64}, {0, 2, 1, 3})}) {
    for (const char* name : {"copy", "exp", "sum_all"}) rows.push_back(sweep_case("layouts", {name, {x}}));
    rows.push_back(sweep_case("layouts", {"sum", {x}, -1}));
  }
  for (const Operand& x : {square, points}) {
    for (const int axis : {0, 1}) rows.push_back(sweep_case("layouts", {"cat", {x, x}, axis}));
  }
  rows.push_back(
      sweep_case("layouts", {"resize", {{{1, 1080, 1920, 3}, Type::u8, Fill::whole, 256, {0, 3, 1, 2}}}, 224}));
  // libtorch rounds to bytes after each axis.
  rows.back().tolerance = 1e-2;
}

void sweep_products(std::vector<Row>& rows) {
  const auto add = [&](const Job& job) { rows.push_back(sweep_case("products", job)); };
  for (const int side : {1, 3, 8, 17, 32, 63, 100, 128, 129, 255, 512, 513, 1023}) {
    add(matmul_job(side, side, side, "NN"));
  }
  constexpr std::array<int, 3> skinny[] = {{1, 1024, 1024}, {2, 1024, 1024}, {7, 1023, 1025}, {16, 1024, 1024},
                                           {33, 768, 3072}, {1024, 1024, 1}, {1024, 1024, 3}, {1024, 1024, 10},
                                           {1024, 1, 1024}, {1024, 5, 1024}, {1, 100'000, 1}, {8, 100'000, 8},
                                           {100'000, 3, 3}, {20'000, 32, 32}};
  for (const auto [m, k, n] : skinny) {
    for (const char* layout : {"NN", "NT", "TN"}) add(matmul_job(m, k, n, layout));
  }
  for (const Sizes& batch : std::vector<Sizes>{{10'000, 3, 3}, {1000, 16, 16}, {48, 64, 64}, {5, 201, 201}}) {
    add({"matmul", {{batch}, {batch}}});
  }
  add({"matmul", {{{32, 50, 256}}, {{256, 256}}}});
  add({"matmul", {viewed({256, 512}, {}, 2), viewed({256, 512}, {}, 2)}});
  for (const Type type : {Type::f64, Type::f16, Type::bf16, Type::i64, Type::i32}) {
    add({"matmul", {positive({200, 200}, type), positive({200, 200}, type)}});
    add({"matmul", {positive({1, 1024}, type), positive({1024, 1024}, type)}});
  }
}

// The smaller size is already as large as a last-level cache, so that leaving it does not pass for growth.
void sweep_growth(std::vector<Row>& rows) {
  const auto add = [&](double work_growth, const auto& job_of) {
    for (const Measure measure : {Measure::time, Measure::bytes}) {
      for (const std::int64_t times : {1, 10}) {
        Row row = sweep_case("growth", job_of(times));
        row.measure = measure;
        if (measure == Measure::bytes) {
          row.name += ": peak memory";
          row.goals = {};
          row.threads = Threads::one;
        }
        if (times > 1) {
          row.smaller = rows.back().name;
          row.work_growth = measure == Measure::time ? work_growth : 10;
        }
        rows.push_back(std::move(row));
      }
    }
  };
  const auto tall = [](std::int64_t times) { return positive({8800 * times, 1000}); };
  const auto wide = [](std::int64_t times) { return positive({100, 88'000 * times}); };
  add(10, [&](auto times) { return Job{"relu_chain", {tall(times), tall(times), tall(times)}}; });
  add(10, [&](auto times) { return Job{"copy", {viewed(tall(times).shape, {1, 0})}}; });
  for (const char* name : {"sum", "var", "softmax", "cumsum"}) {
    add(10, [&](auto times) { return Job{name, {tall(times)}, 0}; });
    add(10, [&](auto times) { return Job{name, {wide(times)}, 1}; });
  }
  add(10, [&](auto times) { return Job{"topk", {wide(times)}, 10}; });
  add(12, [&](auto times) { return Job{"sort", {positive({1'000'000 * times})}}; });
  add(10, [&](auto times) { return matmul_job(2000 * times, 256, 256, "NN"); });
  add(10, [&](auto times) { return matmul_job(256, 2000 * times, 256, "TN"); });
  add(10, [&](auto times) { return Job{"conv2d", {{{1, 32, 100 * times, 100}}, {{32, 32, 3, 3}}}, 1}; });
  add(100, [&](auto times) { return Job{"attention", std::vector(3, Operand{{1, 2, 300 * times, 64}})}; });
}

}  // namespace

std::vector<Row> sweep_rows() {
  std::vector<Row> rows;
  for (const auto sweep :
       {sweep_sizes, sweep_functions, sweep_types, sweep_reductions, sweep_layouts, sweep_products, sweep_growth}) {
    sweep(rows);
  }
  return rows;
}

}  // namespace bench
