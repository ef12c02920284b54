// Random programs of complex operations, views and writes, against a model that computes one element at a time.
//
// The model does the same real arithmetic in the same order, so every element must be equal, whatever was pending,
// shared or borrowed when it was read or written.
#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>

#include "fusion/property/dice.h"
#include "ops/complex/complex_values.h"

namespace kiln::test {
namespace {

template <class T>
class ComplexProgram {
 public:
  ComplexProgram(std::uint64_t seed, std::int64_t side) : dice_(seed), side_(side) {}

  void run(int steps) {
    for (int i = 0; i < 3; ++i) variables_.push_back(fresh());
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      if (dice_.percent(35)) {
        write(some_variable());
      } else {
        variables_.push_back(dice_.percent(25) ? view(some_variable()) : computed());
      }
      if (dice_.percent(10)) some_variable().tensor.eval();
      if (dice_.percent(10)) check(view(some_variable()));
      if (variables_.size() > 6) variables_.erase(variables_.begin() + dice_.below(6));
    }
    for (; !variables_.empty(); variables_.pop_back()) check(variables_.back());
  }

 private:
  using Value = std::complex<T>;
  using Elements = std::vector<Value>;

  /// A square matrix. The model of it is the positions of its elements in a storage that its views share.
  struct Variable {
    AnyTensor tensor;
    std::shared_ptr<Elements> storage;
    std::int64_t offset = 0;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 1;

    Value& at(std::int64_t i) const {
      const std::int64_t columns = tensor.dim(1);
      return (*storage)[static_cast<std::size_t>(offset + i / columns * row_stride + i % columns * column_stride)];
    }

    Elements elements() const {
      Elements values;
      for (std::int64_t i = 0; i < tensor.size(); ++i) values.push_back(at(i));
      return values;
    }

    Variable transposed() const { return {tensor.transpose(), storage, offset, column_stride, row_stride}; }

    Variable rows(std::int64_t start, std::int64_t count, std::int64_t step = 1) const {
      return {tensor.slice(Range{start, start + (count - 1) * step + 1, step}), storage, offset + start * row_stride,
              row_stride * step, column_stride};
    }
  };

  static Value times(Value a, Value b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }

  static Variable owning(const AnyTensor& tensor, Elements values) {
    return {tensor, std::make_shared<Elements>(std::move(values)), 0, tensor.dim(1)};
  }

  static Variable mapped(const AnyTensor& tensor, const Variable& a, const Variable& b,
                         const std::function<Value(Value, Value)>& function) {
    Elements values;
    for (std::int64_t i = 0; i < a.tensor.size(); ++i) values.push_back(function(a.at(i), b.at(i)));
    return owning(tensor, std::move(values));
  }

  static void check(const Variable& x) {
    const auto is_same = [](T a, T b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    EXPECT_TRUE(std::ranges::equal(x.tensor.template to_vector<Value>(), x.elements(), [&](Value a, Value b) {
      return is_same(a.real(), b.real()) && is_same(a.imag(), b.imag());
    }));
  }

  Value number() {
    return {static_cast<T>(dice_.between(-99, 99)) / 100, static_cast<T>(dice_.between(-99, 99)) / 100};
  }

  Variable some_variable() {
    return variables_[static_cast<std::size_t>(dice_.below(static_cast<int>(variables_.size())))];
  }

  /// In Kiln's memory or borrowed, and sometimes a part of a larger storage.
  Variable fresh() {
    const std::int64_t rows = side_ * dice_.one_of({1, 1, 2, 5});
    Elements values(static_cast<std::size_t>(rows * side_));
    for (Value& value : values) value = number();
    const AnyTensor tensor = on_cpu() && dice_.percent(30)
                                 ? AnyTensor(borrow(lent_.emplace_back(values).data(), {rows, side_}))
                                 : AnyTensor(from_span(values, {rows, side_})).to(default_device());
    return part_of(owning(tensor, std::move(values)), side_, side_);
  }

  Variable view(Variable x) {
    if (dice_.percent(30))
      x = {x.tensor.flip(0), x.storage, x.offset + (side_ - 1) * x.row_stride, -x.row_stride, x.column_stride};
    return dice_.percent(30) ? x.transposed() : x;
  }

  Variable part_of(Variable x, std::int64_t rows, std::int64_t columns) {
    for (const std::int64_t count : {rows, columns}) {
      const std::int64_t step = x.tensor.dim(0) >= 2 * count && dice_.percent(50) ? 2 : 1;
      x = x.rows(dice_.between(0, x.tensor.dim(0) - (count - 1) * step - 1), count, step).transposed();
    }
    return x;
  }

  Variable computed() {
    const Variable a = view(some_variable());
    const Variable b = view(some_variable());
    const AnyTensor& z = a.tensor;
    const AnyTensor& w = b.tensor;
    const Value c = number();
    const auto result = [&](const AnyTensor& tensor, const std::function<Value(Value, Value)>& function) {
      return mapped(tensor, a, b, function);
    };
    switch (dice_.below(12)) {
      case 0:
        return fresh();
      case 1:
        return result(z - w, std::minus());
      case 2:
        return result(z * w, times);
      case 3:
        return result(z * c + w, [&](Value p, Value q) { return times(p, c) + q; });
      case 4:
        return result(conj(z), [](Value p, Value) { return std::conj(p); });
      case 5:
        return result(make_complex(imag(z), real(w)), [](Value p, Value q) { return Value(p.imag(), q.real()); });
      case 6:
        return result(where(real(z) > imag(w), z, w), [](Value p, Value q) { return p.real() > q.imag() ? p : q; });
      case 7:
        return result(as_complex(as_real(z) + as_real(w)), std::plus());
      case 8:
        return result(as_complex(as_real(z).flip(2)), [](Value p, Value) { return Value(p.imag(), p.real()); });
      case 9:
        return result(z * real(w), [](Value p, Value q) { return p * q.real(); });
      default:
        return owning(dice_.one_of({z.clone(), as_complex(as_real(z)), z.to(DType::c128).to(z.dtype())}), a.elements());
    }
  }

  /// The value may overlap the target, and may be pending on it.
  void write(const Variable& whole) {
    const auto some_count = [&] { return dice_.one_of<std::int64_t>({side_, side_, side_, side_ - 1, side_ / 2, 1}); };
    const std::int64_t rows = some_count();
    const std::int64_t columns = some_count();
    const Variable target = part_of(view(whole), rows, columns);
    const Variable source = dice_.percent(30) ? computed() : (dice_.percent(50) ? whole : some_variable());
    const Variable value = part_of(view(source), rows, columns);
    const Value c = number();
    const auto expect = [&](const std::function<Value(Value, Value)>& function) {
      const Variable written = mapped(target.tensor, target, value, function);
      for (std::int64_t i = 0; i < rows * columns; ++i) target.at(i) = written.at(i);
    };
    switch (dice_.below(8)) {
      case 0:
        target.tensor.fill(c);
        return expect([&](Value, Value) { return c; });
      case 1:
        target.tensor += value.tensor;
        return expect(std::plus());
      case 2:
        target.tensor *= value.tensor;
        return expect(times);
      case 3:
        target.tensor.assign(conj(value.tensor));
        return expect([](Value, Value q) { return std::conj(q); });
      case 4:
        target.tensor.assign(imag(value.tensor));
        return expect([](Value, Value q) { return Value(q.imag()); });
      case 5:
        return write_first_element(target, c);
      default:
        target.tensor.assign(value.tensor);
        return expect([](Value, Value q) { return q; });
    }
  }

  /// Through a buffer, if there can be one. What is computed while that is open must not see the write.
  void write_first_element(const Variable& target, Value value) {
    if (on_cpu() && target.tensor.is_contiguous()) {
      const Buffer<Value> buffer = target.tensor.template buffer<Value>();
      variables_.push_back(computed());
      buffer[0] = value;
    } else {
      target.tensor.template as<2, Complex>()(0, 0) = value;
    }
    target.at(0) = value;
  }

  model::Dice dice_;
  std::int64_t side_;
  std::vector<Elements> lent_;
  std::vector<Variable> variables_;
};

void run_complex_programs(std::int64_t side, int count) {
  for (int seed = 0; seed < model::scaled_count(count) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const ThreadCount threads(3 - seed % 3);
    const auto bits = static_cast<std::uint64_t>(seed);
    seed % 2 == 0 ? ComplexProgram<float>(bits, side).run(30) : ComplexProgram<double>(bits, side).run(30);
  }
}

TEST(ComplexProperty, TinyProgramsMatchTheModel) { run_complex_programs(3, 40); }

// Results of this size stay pending.
TEST(ComplexProperty, PendingProgramsMatchTheModel) { run_complex_programs(47, 6); }

// Threads share results of this size.
TEST(ComplexProperty, LargeProgramsMatchTheModel) { run_complex_programs(131, 2); }

}  // namespace
}  // namespace kiln::test
