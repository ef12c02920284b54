// Sends the type and the message of an exception to the other ranks.
#include "distributed/failure.h"

#include <algorithm>
#include <iterator>
#include <string_view>

#include "core/fail.h"
#include "distributed/agreement.h"

namespace kiln::detail {
namespace {

struct ErrorType {
  bool (*matches)(const std::exception& error);
  void (*raise)(const std::string& message);
};

template <class E>
constexpr ErrorType error_type = {
    [](const std::exception& error) { return dynamic_cast<const E*>(&error) != nullptr; },
    [](const std::string& message) { throw E(message); },
};

/// Each comes before its base, and the last also stands for exceptions that are not Kiln's.
constexpr ErrorType error_types[] = {
    error_type<ContractError>, error_type<ShapeError>,   error_type<IndexError>,    error_type<TypeError>,
    error_type<ValueError>,    error_type<PatternError>, error_type<GradientError>, error_type<FileError>,
    error_type<DeviceError>,   error_type<MemoryError>,  error_type<Error>,
};

/// Its size is fixed, since the rank that makes it may be out of memory.
struct Report {
  std::size_t type = std::size(error_types) - 1;
  char message[1024] = {};
};

Report report_of(const std::exception_ptr& thrown) {
  Report report;
  const auto set_message = [&](std::string_view text) { text.copy(report.message, sizeof report.message - 1); };
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    const auto* type = std::find_if(error_types, error_types + report.type,
                                    [&](const ErrorType& candidate) { return candidate.matches(error); });
    report.type = static_cast<std::size_t>(type - error_types);
    set_message(error.what());
  } catch (...) {
    set_message("it has thrown something that is no std::exception");
  }
  return report;
}

}  // namespace

void SharedFailure::attempt(FunctionRef<void()> work) {
  if (error_) return;
  try {
    work();
  } catch (...) {
    error_ = std::current_exception();
  }
}

void SharedFailure::throw_on_all_ranks(const Communicator& group, const char* operation) const {
  int first = error_ ? group.rank() : group.size();
  check_mpi(operation, MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, native_handle(group)));
  if (first == group.size()) return;
  Report report = error_ ? report_of(error_) : Report();
  check_mpi(operation, MPI_Bcast(&report, sizeof report, MPI_BYTE, first, native_handle(group)));
  if (error_) std::rethrow_exception(error_);
  error_types[report.type].raise(
      fmt::format("{}: rank {} has failed: {}", operation, first, std::string_view(report.message)));
}

}  // namespace kiln::detail
