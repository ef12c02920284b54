// UTF-8 in the names and strings of files.
#include "io/common/utf8.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace kiln::test {
namespace {

TEST(Utf8, CodesAtTheEndsOfEachLengthReadBack) {
  std::string text;
  const std::u32string_view codes(U"\0\x7f\x80\x7ff\x800\xd7ff\xe000\xffff\x10000\x10ffff", 10);
  for (const char32_t code : codes) detail::io::append_utf8(text, code);
  ASSERT_EQ(text.size(), 2 * 1 + 2 * 2 + 4 * 3 + 2 * 4U);
  EXPECT_TRUE(detail::io::is_utf8(text));
  for (const char32_t code : codes) {
    const detail::io::Utf8Character first = detail::io::first_character(text);
    EXPECT_TRUE(first.code == code);
    text.erase(0, first.length);
  }
}

TEST(Utf8, WhatIsNoCharacterIsWrittenAsTheReplacement) {
  for (const char32_t code : {0xD800U, 0xDFFFU, 0x110000U, 0xFFFF'FFFFU}) {
    std::string text;
    detail::io::append_utf8(text, code);
    EXPECT_EQ(text, "\xef\xbf\xbd");
  }
}

TEST(Utf8, StrayOverlongAndCutOffBytesAreRefused) {
  for (const char* text : {"\x80", "a\xff", "\xc0\x80", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xc3("}) {
    EXPECT_FALSE(detail::io::is_utf8(text)) << text;
  }
  // The byte that would complete the character lies just past the end.
  EXPECT_FALSE(detail::io::is_utf8(std::string_view("\xe2\x82\xac", 2)));
}

}  // namespace
}  // namespace kiln::test
