/// \file
/// Collate functions, which make one batch of a vector of items.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/detail/named_only.h"
#include "kiln/native.h"
#include "kiln/tensor.h"

namespace kiln {

namespace data {

/// How the first axis of a field is padded.
struct Padding {
  detail::NamedOnly named = {};
  /// A number that the field's dtype holds. The default is 0, or false.
  detail::Scalar value = false;
  /// Puts the padding before the items, as generating text needs.
  bool left = false;
  /// Rounds the padded length up to a multiple of this.
  std::int64_t multiple = 1;
};

/// Items of unequal length, in a tensor of type `Values`.
template <class Values>
struct Padded {
  /// [items, padded length, ...]
  Values values;
  /// [items]
  Tensor<1, Int> lengths;
  /// [items, padded length], and false at the padding.
  Tensor<2, Bool> mask;
};

/// The type of `unpadded`.
struct Unpadded {};
/// Stands in `pad` for a field that is only stacked.
inline constexpr Unpadded unpadded;

}  // namespace data

namespace detail {

AnyTensor stack_items(const TensorList& items);
data::Padded<AnyTensor> pad_sequence(const TensorList& items, const data::Padding& padding);

template <class T>
inline constexpr bool has_fields = false;
template <class... Fields>
inline constexpr bool has_fields<std::tuple<Fields...>> = true;
template <class First, class Second>
inline constexpr bool has_fields<std::pair<First, Second>> = true;

template <std::size_t Index, class Item>
auto field_of_each(const std::vector<Item>& items) {
  std::vector<std::remove_cvref_t<std::tuple_element_t<Index, Item>>> fields;
  fields.reserve(items.size());
  for (const Item& item : items) fields.push_back(std::get<Index>(item));
  return fields;
}

/// A number keeps its type, but an element of a tensor gets the default dtype of its kind.
template <Number T>
auto stack_numbers(const std::vector<T>& numbers) {
  if constexpr (Native<T>) {
    return to_tensor(numbers);
  } else {
    constexpr Kind kind = NumberTraits<T>::kind;
    using Wide = std::conditional_t<kind == Float, double, std::conditional_t<kind == Int, std::int64_t, bool>>;
    PoolVector<Scalar> values;
    values.reserve(numbers.size());
    for (const T& number : numbers) {
      if constexpr (kind == Complex) {
        values.push_back(NumberTraits<T>::scalar(number));
      } else {
        values.emplace_back(static_cast<Wide>(number));
      }
    }
    return typed<1, kind>(from_scalars(values, {numbers.size()}, kind, {}));
  }
}

}  // namespace detail

namespace data {

/// The default collate function. Tensors are stacked along a new first axis, numbers become a vector as with
/// `to_tensor`, and tuples or pairs become a tuple with that for each field. Throws `ShapeError` if shapes differ.
template <class Item>
[[nodiscard]] auto collate(const std::vector<Item>& items) {
  if constexpr (detail::TensorHandle<Item>) {
    return detail::typed<detail::changed_rank<detail::static_rank<Item>, 1>(), detail::static_kind<Item>>(
        detail::stack_items({items.begin(), items.end()}));
  } else if constexpr (detail::Number<Item>) {
    return detail::stack_numbers(items);
  } else if constexpr (detail::has_fields<Item>) {
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::tuple<decltype(data::collate(detail::field_of_each<Index>(items)))...>{
          data::collate(detail::field_of_each<Index>(items))...};
    }(std::make_index_sequence<std::tuple_size_v<Item>>());
  } else {
    static_assert(sizeof(Item) == 0,
                  "kiln: an item is a tensor, a number, or a tuple or pair of them; others need a collate function");
    return Tensor<1>();
  }
}

/// Pads the first axis of each item to the length of the longest, and stacks them. Throws `ShapeError` if their other
/// sizes differ, and `TypeError` or `ValueError` if their dtype cannot hold the value.
template <int Rank, Kind K>
[[nodiscard]] auto pad_sequence(const std::vector<Tensor<Rank, K>>& items, const Padding& padding = {}) {
  static_assert(Rank != 0, "kiln: a tensor of rank 0 has no axis to pad; give data::unpadded for its field");
  constexpr int rank = detail::changed_rank<Rank, 1>();
  Padded<AnyTensor> padded = detail::pad_sequence({items.begin(), items.end()}, padding);
  return Padded<detail::ResultTensor<rank, K>>{detail::typed<rank, K>(std::move(padded.values)),
                                               std::move(padded.lengths), std::move(padded.mask)};
}

}  // namespace data

namespace detail {

template <class Field, class Rule>
auto pad_field(const std::vector<Field>& fields, const Rule& rule) {
  if constexpr (std::is_same_v<Rule, data::Unpadded>) {
    return data::collate(fields);
  } else if constexpr (!TensorHandle<Field>) {
    static_assert(sizeof(Field) == 0, "kiln: only a tensor can be padded; give data::unpadded for any other field");
    return data::Padded<Tensor<2>>();
  } else if constexpr (std::is_same_v<Rule, data::Padding>) {
    return data::pad_sequence(fields, rule);
  } else {
    return data::pad_sequence(fields, {.value = scalar_for<static_kind<Field>>(rule)});
  }
}

}  // namespace detail

namespace data {

/// A collate function that pads. It takes one argument for each field of an item: a number to pad with, a `Padding`, or
/// `unpadded`. Each padded field of the batch is a `Padded`.
template <class... Rules>
[[nodiscard]] auto pad(Rules... rules) {
  static_assert(((detail::Number<Rules> || detail::OneOf<Rules, Padding, Unpadded>) && ...),
                "kiln: each argument of data::pad is a number, a data::Padding or data::unpadded");
  return [rules...]<class Item>(const std::vector<Item>& items) {
    if constexpr (detail::has_fields<Item>) {
      static_assert(std::tuple_size_v<Item> == sizeof...(Rules), "kiln: data::pad needs one argument for each field");
      return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
        return std::make_tuple(detail::pad_field(detail::field_of_each<Index>(items), rules)...);
      }(std::index_sequence_for<Rules...>());
    } else {
      static_assert(detail::has_fields<Item> || sizeof...(Rules) == 1,
                    "kiln: data::pad needs one argument for each field");
      return detail::pad_field(items, rules...);
    }
  };
}

}  // namespace data
}  // namespace kiln
