#include "support/data.h"

#include <cmath>
#include <random>

#include "kiln/native.h"

namespace kiln::test {
namespace {

AnyTensor evaluated(const Values& values, const Shape& shape, DType dtype) {
  return AnyTensor(from_span(values, shape)).to(dtype).eval();
}

}  // namespace

Values sequence(std::int64_t count, double start, double step) {
  Values values(static_cast<std::size_t>(count));
  double* data = values.data();
  for (std::int64_t i = 0; i < count; ++i) data[i] = start + step * static_cast<double>(i);
  return values;
}

Values repeated(const Values& pattern, std::int64_t times) {
  Values values;
  for (std::int64_t i = 0; i < times; ++i) values.insert(values.end(), pattern.begin(), pattern.end());
  return values;
}

Values uniform(std::int64_t count, std::uint64_t seed, double low, double high) {
  std::mt19937_64 bits(seed);
  Values values(static_cast<std::size_t>(count));
  for (double& value : values) {
    value = static_cast<float>(low + (high - low) * 0x1p-20 * static_cast<double>(bits() >> 44U));
  }
  return values;
}

Values whole_numbers(std::int64_t count, std::uint64_t seed, int low, int high) {
  Values values = uniform(count, seed, 0, 1);
  for (double& value : values) value = low + std::floor(value * (high - low + 1));
  return values;
}

Tensor<dynamic> floats(const Values& values, const Shape& shape, DType dtype) {
  return evaluated(values, shape, dtype).as<dynamic>();
}

Tensor<dynamic, Int> ints(const Values& values, const Shape& shape, DType dtype) {
  return evaluated(values, shape, dtype).as<dynamic, Int>();
}

Tensor<dynamic> counting(const Shape& shape, DType dtype) {
  return floats(sequence(element_count(shape)), shape, dtype);
}

bool advance(Indices& index, const Shape& shape) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace kiln::test
