// Sorting plain integers, to which every other sort is reduced.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// Sorts distinct words in place. If `threaded`, and they are many, it uses the pool.
void sort_words(std::uint64_t* words, std::int64_t count, bool threaded);

}  // namespace kiln::detail::cpu
