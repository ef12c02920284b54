// Python's pickle format, protocols 2 to 5, read as data. Nothing is imported or called: where Python would call a
// function, the result here is a record of that call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/common/source.h"

namespace kiln::detail::io::pickle {

/// The most objects in one pickle. A tensor takes about 20.
inline constexpr std::size_t max_objects = std::size_t{1} << 23;

enum class Type : std::uint8_t {
  none,
  boolean,
  integer,
  /// An integer that 64 signed bits do not hold. `text` has its two's complement, least significant byte first.
  wide_integer,
  real,
  text,
  bytes,
  tuple,
  list,
  set,
  /// `items` has each key followed by its value.
  dict,
  /// A class, function or constant. `text` has its dotted name, as Python 3 spells it.
  global,
  /// `text` names the function or class, unless that was itself computed. `items` has the arguments and then any keys
  /// and values that were set on the result.
  call,
  /// A reference to something outside the pickle, which the one item describes.
  persistent,
};

/// A node of a graph, which may have cycles.
struct Object {
  Type type = Type::none;
  /// How many of a call's items are arguments.
  std::uint32_t arguments = 0;
  std::int64_t integer = 0;
  double real = 0;
  std::string_view text = {};
  std::vector<const Object*> items = {};
  /// What Python would give to the `__setstate__` of a call's result, or null.
  const Object* state = nullptr;
  /// The list of what was appended or added to a call's result, or null.
  Object* appended = nullptr;

  bool calls(std::string_view function) const { return type == Type::call && text == function; }
  bool is_tuple(std::size_t least) const { return type == Type::tuple && items.size() >= least; }
};

/// One pickle. Reading it takes time and memory that are linear in its length.
class Pickle {
 public:
  /// Leaves `reader` after the pickle's end, and refers to its bytes. Throws `FileError`.
  explicit Pickle(ByteReader& reader);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Object& root() const { return *root_; }
  /// Every object, in the order of the pickle.
  const std::deque<Object>& objects() const { return objects_; }
  /// In bytes.
  std::uint64_t length() const { return length_; }
  const std::string& path() const { return source_.path(); }

 private:
  class Machine;

  Source source_;
  std::deque<Object> objects_;
  std::set<std::string> globals_;
  const Object* root_ = nullptr;
  std::uint64_t length_ = 0;
};

}  // namespace kiln::detail::io::pickle
