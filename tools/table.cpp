#include "table.h"

#include <algorithm>
#include <ostream>

#include "text.h"

namespace kiln::command {

void write_table(std::ostream& out, std::string_view alignment, const std::vector<Row>& rows) {
  // A cell wider than this overhangs its column, so that one absurd name does not pad every row.
  constexpr std::size_t widest = 200;
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (const std::size_t width = display_width(row[i]); width <= widest) widths[i] = std::max(widths[i], width);
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::size_t padding = widths[i] - std::min(widths[i], display_width(row[i]));
      const std::size_t before = alignment[i] == '>' ? padding : 0;
      line.append(before, ' ').append(row[i]).append(padding - before + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    out << line << '\n';
  }
}

}  // namespace kiln::command
