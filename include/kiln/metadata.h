/// \file
/// What a file says beside its tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kiln/dtype.h"

namespace kiln {

/// The types of metadata values, which are GGUF's.
enum class MetadataType : std::uint8_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// The enumerator's name, but "bool" for `MetadataType::boolean`.
std::string to_string(MetadataType type);

namespace detail {

struct MetadataAccess;

template <class T>
concept MetadataNumber = (std::integral<T> && sizeof(T) <= 8) || OneOf<T, float, double>;

}  // namespace detail

/// A number, a bool, a string, or an array of one of these types or of arrays. It keeps its exact type: `7` is an i32,
/// `7U` a u32 and `0.5F` an f32.
class MetadataValue {
 public:
  /// The empty string.
  MetadataValue() = default;
  MetadataValue(std::string text) : bytes_(std::move(text)) {}
  MetadataValue(std::string_view text) : bytes_(text) {}
  MetadataValue(const char* text) : bytes_(text) {}
  template <detail::MetadataNumber T>
  MetadataValue(T number) : MetadataValue(dtype_of<T>, /*array=*/false) {
    append(&number, sizeof(T));
  }
  template <detail::MetadataNumber T>
  MetadataValue(const std::vector<T>& numbers) : MetadataValue(dtype_of<T>, /*array=*/true) {
    for (const T number : numbers) append(&number, sizeof(T));
  }
  MetadataValue(std::vector<std::string> strings);
  /// An array of arrays. Throws `TypeError` if an item is not an array.
  static MetadataValue nested(std::vector<MetadataValue> arrays);

  MetadataType type() const { return array_ ? MetadataType::array : item_type_; }
  /// The type of an array's items, even if it has none. For any other value, its own type.
  MetadataType item_type() const { return item_type_; }
  /// The number of items of an array. Throws `TypeError` for any other value.
  std::size_t size() const;
  /// An item of an array. Throws `TypeError` or `IndexError`.
  [[nodiscard]] MetadataValue at(std::size_t index) const;

  /// The value as a `std::string`, a `bool`, a number or a `std::vector` of one of them. An integer can be read as any
  /// type of number, and throws `ValueError` if it does not fit. Any other change of kind throws `TypeError`.
  template <class T>
  [[nodiscard]] T as() const {
    T value{};
    if constexpr (detail::MetadataNumber<T>) {
      read_number(dtype_of<T>, &value);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = text();
    } else {
      value.reserve(size());
      for (std::size_t i = 0; i < size(); ++i) value.push_back(at(i).template as<typename T::value_type>());
    }
    return value;
  }

  /// The same type and the same bits.
  bool operator==(const MetadataValue& other) const;

 private:
  friend struct detail::MetadataAccess;

  MetadataValue(DType dtype, bool array);

  void append(const void* number, std::size_t size) { bytes_.append(static_cast<const char*>(number), size); }
  void read_number(DType target, void* destination) const;
  const std::string& text() const;

  MetadataType item_type_ = MetadataType::string;
  bool array_ = false;
  /// One string, or any count of numbers.
  std::string bytes_;
  std::vector<std::string> strings_;
  std::vector<MetadataValue> arrays_;
};

/// A string as it is, a number in the fewest digits that identify it, and an array as in JSON.
std::string to_string(const MetadataValue& value);

std::ostream& operator<<(std::ostream& stream, const MetadataValue& value);

using Metadata = std::map<std::string, MetadataValue>;

}  // namespace kiln
