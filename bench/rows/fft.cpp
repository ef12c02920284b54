// Fourier transforms of batches of real rows. Each library gives its spectra as pairs of floats, without a copy.
#include <fmt/core.h>

#include "rows/row.h"

namespace bench {

std::vector<Row> fft_rows() {
  std::vector<Row> rows;
  for (const Sizes& shape : {Sizes{3000, 400}, {1024, 1024}, {256, 4096}, {4, 1 << 20}, {1024, 1009}}) {
    rows.push_back({.name = fmt::format("rfft {}x{}", shape[0], shape[1]),
                    .group = "rfft",
                    .job = {"rfft", {{shape}}},
                    .goals = {{.peers = {{"libtorch"}, {"SciPy"}}, .mean = 1}}});
  }
  return rows;
}

}  // namespace bench
