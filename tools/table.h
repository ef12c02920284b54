// Writing text in aligned columns.
#pragma once

#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::command {

using Row = std::vector<std::string>;

/// Writes printable cells in columns, each of which has a `<` or a `>` in `alignment`. A row may end early.
void write_table(std::ostream& out, std::string_view alignment, const std::vector<Row>& rows);

}  // namespace kiln::command
