// The steps that take a view.
#include <fmt/core.h>

#include <algorithm>

#include "fusion/property/author.h"

namespace kiln::test::model {

int Author::view(int name) {
  const Shape shape = program_[name].shape;
  if (shape.empty()) return expand(name);
  switch (dice_.below(9)) {
    case 0:
    case 1:
      return permute(name, dice_.permutation(shape.rank()));
    case 2:
      return flip(name);
    case 3:
      return expand(name);
    case 4:
      return unfold(name);
    case 5:
    case 6:
      return reshape(name, dice_.factors(element_count(shape)));
    default:
      return slice(name);
  }
}

int Author::permute(int name, const Axes& order) {
  return program_.define(
      fmt::format("t{}.permute({})", name, to_string(order)), [=](Variables& v) { return v[name].permute(order); },
      permuted(program_[name], order));
}

int Author::flip(int name) {
  const Array& x = program_[name];
  if (x.shape.empty()) return name;
  const int axis = dice_.below(x.shape.rank());
  return program_.define(
      fmt::format("t{}.flip({})", name, axis), [=](Variables& v) { return v[name].flip(axis); },
      sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1));
}

int Author::slice(int name) {
  const Array& x = program_[name];
  const int axis = dice_.below(x.shape.rank());
  const std::int64_t size = x.shape[axis];
  const std::int64_t step = dice_.one_of({1, 1, 1, 2, 3, -1, -2});
  const std::int64_t skipped = dice_.between(0, dice_.percent(70) ? size / 4 : size - 1);
  const std::int64_t most = (size - skipped - 1) / std::abs(step) + 1;
  const std::int64_t count = dice_.between(dice_.percent(70) ? most - most / 4 : 1, most);
  const std::int64_t start = step > 0 ? skipped : size - 1 - skipped;
  const std::int64_t stop = start + count * step;
  const Range range = {start, stop < 0 ? -size - 1 : stop, step};
  return program_.define(
      fmt::format("t{}.slice(axis {}, {}:{}:{})", name, axis, start, *range.stop, step),
      [=](Variables& v) { return v[name].movedim(axis, 0).slice(range).movedim(0, axis); },
      sliced(x, axis, start, count, step));
}

int Author::expand(int name) {
  const Array& x = program_[name];
  std::int64_t room = 3 * size_ / x.size();
  const auto grown = [&] {
    const std::int64_t size = dice_.between(1, std::max<std::int64_t>(room, 1));
    room /= size;
    return size;
  };
  Shape shape;
  if (x.shape.rank() < most_axes && dice_.percent(50)) shape.push_back(grown());
  for (const std::int64_t size : x.shape) shape.push_back(size == 1 ? grown() : size);
  return program_.define(
      fmt::format("t{}.expand", name), [=](Variables& v) { return v[name].expand(shape); }, expanded(x, shape));
}

int Author::reshape(int name, const Shape& shape) {
  return program_.define(
      fmt::format("t{}.reshape", name), [=](Variables& v) { return v[name].reshape(shape); },
      reshaped(program_[name], shape));
}

int Author::unfold(int name) {
  const Array& x = program_[name];
  if (x.shape.rank() >= most_axes || x.size() > 2 * size_) return name;
  const int axis = dice_.below(x.shape.rank());
  const std::int64_t size = dice_.between(1, std::min<std::int64_t>(x.shape[axis], 5));
  const std::int64_t step = dice_.between((size + 1) / 2, size + 1);
  return program_.define(
      fmt::format("t{}.unfold({}, {}, {})", name, axis, size, step),
      [=](Variables& v) { return v[name].unfold(axis, size, step); }, unfolded(x, axis, size, step));
}

}  // namespace kiln::test::model
