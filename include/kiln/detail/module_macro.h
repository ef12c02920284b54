// The parts of `KILN_MODULE`.
#pragma once

#include <cstddef>
#include <string_view>

#define KILN_DETAIL_MEMBER_TYPES \
  "a tensor, a struct with its own KILN_MODULE, or a vector, array, optional or map of those, and is not const"

// The macro cannot know whether its function overrides one.
#ifdef __clang__
#define KILN_DETAIL_MAY_OVERRIDE(...)                                                                      \
  _Pragma("clang diagnostic push") _Pragma("clang diagnostic ignored \"-Winconsistent-missing-override\"") \
      __VA_ARGS__ _Pragma("clang diagnostic pop")
#else
#define KILN_DETAIL_MAY_OVERRIDE(...) __VA_ARGS__
#endif

// The assertion stands here, and not in the visitor, so that it can name the member.
#define KILN_DETAIL_VISIT(member)                                                                      \
  static_assert(::kiln::detail::is_member<decltype((member))>(),                                       \
                "kiln: KILN_MODULE cannot list `" #member "`: a member is " KILN_DETAIL_MEMBER_TYPES); \
  kiln_visitor(::kiln::detail::member_name(#member), member);

// A macro cannot call itself, so each step leaves a call of the next, which a later scan of the text expands.
#define KILN_DETAIL_VISIT_EACH(member, ...) \
  KILN_DETAIL_VISIT(member) __VA_OPT__(KILN_DETAIL_VISIT_REST KILN_DETAIL_BRACKETS(__VA_ARGS__))
#define KILN_DETAIL_VISIT_REST() KILN_DETAIL_VISIT_EACH
#define KILN_DETAIL_BRACKETS ()

// These scan their argument more than `max_listed_members` times.
#define KILN_DETAIL_EXPAND(...) \
  KILN_DETAIL_EXPAND_16(KILN_DETAIL_EXPAND_16(KILN_DETAIL_EXPAND_16(KILN_DETAIL_EXPAND_16(__VA_ARGS__))))
#define KILN_DETAIL_EXPAND_16(...) \
  KILN_DETAIL_EXPAND_4(KILN_DETAIL_EXPAND_4(KILN_DETAIL_EXPAND_4(KILN_DETAIL_EXPAND_4(__VA_ARGS__))))
#define KILN_DETAIL_EXPAND_4(...) \
  KILN_DETAIL_EXPAND_1(KILN_DETAIL_EXPAND_1(KILN_DETAIL_EXPAND_1(KILN_DETAIL_EXPAND_1(__VA_ARGS__))))
#define KILN_DETAIL_EXPAND_1(...) __VA_ARGS__

namespace kiln::detail {

inline constexpr int max_listed_members = 64;

constexpr std::string_view member_name(std::string_view variable) {
  if (variable.ends_with('_')) variable.remove_suffix(1);
  return variable;
}

/// Whether `list`, with commas between its entries, holds at most `max_listed_members` identifiers that all differ.
constexpr bool are_member_names(std::string_view list) {
  std::string_view names[max_listed_members] = {};
  for (int count = 0; !list.empty(); ++count) {
    const std::size_t comma = list.find(',');
    std::string_view name = list.substr(0, comma);
    list.remove_prefix(comma == std::string_view::npos ? list.size() : comma + 1);
    if (name.starts_with(' ')) name.remove_prefix(1);
    if (name.ends_with(' ')) name.remove_suffix(1);
    if (count == max_listed_members || name.empty() || name.find_first_of(" \"&(*-.:[") != std::string_view::npos)
      return false;
    names[count] = member_name(name);
    for (int earlier = 0; earlier < count; ++earlier) {
      if (names[earlier] == names[count]) return false;
    }
  }
  return true;
}

}  // namespace kiln::detail
