// Sorts 64-bit words, to which sort.cpp reduces every sort.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Sorts distinct words in place. If `threaded` and there are many words, it uses the thread pool.
void sort_words(std::uint64_t* words, std::int64_t count, bool threaded);

}  // namespace kiln::detail::cpu
