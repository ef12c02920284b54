// The table on the terminal.
#pragma once

#include <vector>

#include "record.h"
#include "results.h"
#include "rows/row.h"

namespace bench {

class Report {
 public:
  /// Prints the heading of a table that is wide enough for `rows`.
  Report(const Conditions& conditions, const std::vector<Row>& rows);

  void print(const Result& result) const;
  /// The means, the versions, and again whatever failed or missed its goal.
  void finish(const Record& record, const std::vector<Row>& rows) const;

 private:
  std::size_t name_width_ = 36;
};

}  // namespace bench
