// Comparing sums of products with their reference in f64, on data that shortcuts get wrong. Each result is judged by
// the magnitudes of its own terms.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/context.h"
#include "kiln/autodiff.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"

namespace kiln::test {

/// An operation that is linear in each of its inputs.
struct SumOfProducts {
  TestOperation operation;
  std::vector<Shape> shapes;
  /// The error that a result may have, in epsilons of f32 times the sum of the magnitudes of its terms.
  double bound;
  /// Gives that sum from the magnitudes of the inputs, if `operation` does not.
  TestOperation magnitudes = nullptr;

  Shape result_shape() const {
    TestInputs inputs;
    for (const Shape& shape : shapes) inputs.push_back(counting(shape));
    return operation(inputs).shape();
  }

  /// `data` holds each input, and then the result's gradient. This gives the result, and then each input's gradient.
  std::vector<Values> run(const TestOperation& function, const std::vector<Values>& data, DType dtype) const {
    TestInputs leaves;
    for (const Shape& shape : shapes) leaves.push_back(floats(data[leaves.size()], shape, dtype).require_grad());
    const Tensor<dynamic> result = function(leaves);
    std::vector<Values> all = {result.to_vector<double>()};
    const Gradients gradients = backward(result, floats(data.back(), result.shape(), dtype));
    for (const Tensor<dynamic>& leaf : leaves) all.push_back(gradients[leaf].to_vector<double>());
    return all;
  }

  /// A result whose terms are all zero must be zero, and infinities and NaN must be those of the reference.
  void expect_accurate(std::vector<Values> data) const {
    std::vector<Values> absolute;
    for (Values& values : data) {
      for (double& value : values) value = static_cast<float>(value);
      for (double& value : absolute.emplace_back(values)) value = std::isfinite(value) ? std::abs(value) : 0;
    }
    const auto reference = [&](const TestOperation& function, const std::vector<Values>& inputs) {
      const detail::ReferenceOnly reference_only;
      return run(function, inputs, DType::f64);
    };
    const std::vector<Values> expected = reference(operation, data);
    const std::vector<Values> sizes = reference(magnitudes ? magnitudes : operation, absolute);
    on_every_target([&] {
      const std::vector<Values> found = run(operation, data, DType::f32);
      for (std::size_t part = 0; part < found.size(); ++part) {
        EXPECT_LE(largest_error(found[part], expected[part], sizes[part]), bound) << "array " << part;
      }
    });
  }

  static double largest_error(const Values& found, const Values& expected, const Values& sizes) {
    double largest = 0;
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i] == expected[i] || (std::isnan(found[i]) && std::isnan(expected[i]))) continue;
      // Subnormal numbers are as far apart as the smallest normal ones.
      const double size = sizes[i] == 0 ? 0 : std::max(sizes[i], 0x1p-126);
      const double error = std::abs(found[i] - expected[i]) / (0x1p-23 * size);
      if (std::isnan(error)) return inf;
      largest = std::max(largest, error);
    }
    return largest;
  }

  /// Uniform from `low` to 1.
  std::vector<Values> plain_data(double low, std::uint64_t seed = 0) const {
    std::vector<Values> data;
    data.reserve(shapes.size() + 1);
    for (const Shape& shape : shapes) data.push_back(uniform(element_count(shape), seed + data.size(), low, 1));
    data.push_back(uniform(element_count(result_shape()), seed + data.size(), low, 1));
    return data;
  }

  /// Makes each array hard in each way, with both signs or with one. Beside what is not finite, the others have zeros.
  void expect_accurate_on_hard_data() const {
    using Change = double (*)(double value, double chance, std::size_t index);
    constexpr std::pair<std::string_view, Change> changes[] = {
        {"outliers of 1e3", [](double x, double chance, std::size_t) { return chance < 0.004 ? x * 1e3 : x; }},
        {"outliers of 1e9", [](double x, double chance, std::size_t) { return chance < 0.004 ? x * 1e9 : x; }},
        {"any scale", [](double x, double chance, std::size_t) { return x * std::exp2(60 * chance - 30); }},
        {"huge", [](double x, double chance, std::size_t) { return x * (chance < 0.02 ? 1e33 : 1e25); }},
        {"tiny", [](double x, double chance, std::size_t) { return x * (chance < 0.02 ? 1e-24 : 1e-32); }},
        {"sparse", [](double x, double chance, std::size_t) { return chance < 0.01 ? x : 0; }},
        {"not finite", [](double x, double chance, std::size_t i) {
           return chance > 0.004 && i != 1 ? x : (i % 3 == 0 ? not_a_number : std::copysign(inf, x));
         }}};
    std::uint64_t seed = 0;
    for (const auto& [name, change] : changes) {
      for (std::size_t part = 0; part <= shapes.size(); ++part, seed += 8) {
        SCOPED_TRACE(std::string(name) + " in array " + std::to_string(part));
        std::vector<Values> data = plain_data(seed % 16 == 0 ? 0 : -1, seed);
        if (name == "not finite") {
          for (Values& values : data) std::ranges::replace_if(values, [](double x) { return x > 0.5; }, 0);
        }
        const Values chances = uniform(std::ssize(data[part]), seed + 7, 0, 1);
        for (std::size_t i = 0; i < chances.size(); ++i) data[part][i] = change(data[part][i], chances[i], i);
        expect_accurate(data);
      }
    }
  }
};

}  // namespace kiln::test
