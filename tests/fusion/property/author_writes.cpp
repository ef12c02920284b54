// The steps that write: through tensors, through buffers, and to external memory that a tensor borrows.
#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

#include "fusion/property/author.h"
#include "kiln/native.h"

namespace kiln::test::model {
namespace {

std::int64_t element_offset(const AnyTensor& x, const Indices& i) {
  static_assert(most_axes == 5);
  switch (i.rank()) {
    case 0:
      return detail::element_offset(x, {});
    case 1:
      return detail::element_offset(x, {i[0]});
    case 2:
      return detail::element_offset(x, {i[0], i[1]});
    case 3:
      return detail::element_offset(x, {i[0], i[1], i[2]});
    case 4:
      return detail::element_offset(x, {i[0], i[1], i[2], i[3]});
    default:
      return detail::element_offset(x, {i[0], i[1], i[2], i[3], i[4]});
  }
}

}  // namespace

void Author::write(int name) {
  if (program_[name].dtype == DType::qfloat) return;
  const int target = dice_.percent(40) ? view(name) : name;
  const Array x = program_[target];
  const int roll = dice_.below(10);
  if (roll < 1) {
    const Argument value = number(x.dtype);
    write_all(
        target, fmt::format("t{}.fill({})", target, value.text),
        [target, content = value.number](Variables& v) { detail::fill(v[target], content); },
        model::cast(expanded(value.array, x.shape), x.dtype));
  } else if (roll < 3) {
    write_element(target);
  } else if (roll < 6) {
    const int source = partner(target, x.kind(), false);
    write_all(
        target, fmt::format("t{}.assign(t{})", target, source), [=](Variables& v) { v[target].assign(v[source]); },
        model::cast(expanded(program_[source], x.shape), x.dtype));
  } else {
    update(target);
  }
}

void Author::write_all(int name, const std::string& text, const Action& action, const Result& expected) {
  if (overlaps_itself(program_[name])) {
    program_.refuse(text, action);
  } else {
    program_.write(text, action, name, expected);
  }
}

void Author::write_element(int name) {
  const Array& x = program_[name];
  Indices index;
  for (const std::int64_t size : x.shape) index.push_back(dice_.between(0, size - 1));
  const Argument value = number(x.dtype);
  Result expected = model::cast(x, x.dtype);
  expected.elements[static_cast<std::size_t>(flat_index(strides_for(x.shape), index))] = {cells_of(value.array)[0]};
  const auto action = [name, index, content = value.number](Variables& v) {
    detail::write_element(v[name], element_offset(v[name], index), content);
  };
  write_all(name, fmt::format("t{}{} = {}", name, to_string(index), value.text), action, expected);
}

void Author::update(int name) {
  using enum Op;
  const Array x = program_[name];
  const bool bitwise = x.kind() == Bool || (x.kind() == Int && dice_.percent(25));
  const Op op = bitwise ? dice_.one_of({bit_and, bit_or, bit_xor})
                        : dice_.one_of({add, add, subtract, subtract, Op::multiply, divide, remainder});
  const Argument value = second_operand(name, working(x.dtype), false);
  const DType dtype = value.name < 0 ? x.dtype : promoted(x.dtype, value.array.dtype);
  const std::string text = fmt::format("t{} {}= {}", name, name_of(op), value.text);
  const auto action = [=](Variables& v) { detail::update(op, v[name], value.in(v)); };
  if (divides_by_zero(op, value.array)) {
    program_.refuse(text, action);
  } else {
    write_all(name, text, action, stored_as(model::binary(op, dtype, x, value.array), x.dtype));
  }
}

int Author::borrow(const Shape& shape) {
  const Array x = dice_.array(DType::f32, shape);
  const int pointer = next_pointer_++;
  const bool read_only = dice_.percent(25);
  const bool immutable = dice_.percent(25);
  const bool shared = !read_only && !immutable;
  memory_.emplace(pointer, Memory{shared ? x : array_of(x.dtype, shape, cells_of(x)), shared});
  const auto borrow_memory = [=, cells = cells_of(x)](Variables& v) {
    const auto owner = std::make_shared<std::vector<float>>();
    for (const Cell cell : cells) owner->push_back(static_cast<float>(cell.real));
    v.pointers[pointer] = {owner, owner->data()};
    return detail::borrow(owner->data(), shape, DType::f32, read_only, {.owner = owner, .immutable = immutable});
  };
  return program_.define(
      fmt::format("borrow p{}{}{}", pointer, read_only ? ", const" : "", immutable ? ", immutable" : ""), borrow_memory,
      x);
}

void Author::open_buffer(int name) {
  const Array& x = program_[name];
  if (x.dtype != DType::f32 || !is_contiguous(x)) return;
  const int pointer = next_pointer_++;
  memory_.emplace(pointer, Memory{x, true});
  program_.run(fmt::format("p{} = t{}.buffer", pointer, name), [=](Variables& v) {
    const auto buffer = std::make_shared<Buffer<float>>(v[name].buffer<float>());
    v.pointers[pointer] = {buffer, buffer->data()};
  });
}

void Author::read_pointer(int pointer) {
  const Cells expected = cells_of(memory_.at(pointer).array);
  program_.run(fmt::format("read p{}", pointer), [=](Variables& v) {
    const float* data = v.pointers.at(pointer).get();
    Cells found(expected.size());
    for (Cell& cell : found) cell = {.real = *data++};
    require_identical(found, expected, DType::f32);
  });
}

void Author::use_pointer() {
  if (memory_.empty()) return;
  const auto entry = std::next(memory_.begin(), dice_.below(static_cast<int>(memory_.size())));
  const int pointer = entry->first;
  const Array& x = entry->second.array;
  if (entry->second.writable && dice_.percent(70)) {
    const std::int64_t start = dice_.between(0, x.size() - 1);
    const std::int64_t count = dice_.between(1, x.size() - start);
    const auto value = static_cast<float>(dice_.between(-9, 9));
    model::write(sliced(reshaped(x, {x.size()}), 0, start, count, 1),
                 Cells(static_cast<std::size_t>(count), {.real = value}));
    program_.run(fmt::format("p{}[{}:{}] = {}", pointer, start, start + count, value),
                 [=](Variables& v) { std::fill_n(v.pointers.at(pointer).get() + start, count, value); });
    return;
  }
  read_pointer(pointer);
  if (dice_.percent(50)) {
    program_.run(fmt::format("drop p{}", pointer), [=](Variables& v) { v.pointers.erase(pointer); });
    memory_.erase(entry);
  }
}

}  // namespace kiln::test::model
