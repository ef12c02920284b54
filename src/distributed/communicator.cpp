// Starting MPI, and sharing out a machine's cores.
#include <algorithm>
#include <atomic>
#include <cstdint>

#include "backend/cpu/parallel/thread_count.h"
#include "core/fail.h"
#include "distributed/agreement.h"
#include "kiln/threads.h"
#include "platform/process.h"
#include "platform/processor.h"

namespace kiln {
namespace detail {
namespace {

/// The process that first used MPI through Kiln. Its children inherit MPI's state, but not its threads or its rank.
constinit std::atomic<std::int64_t> rank_process = 0;

bool is_child_of_rank() { return rank_process != 0 && rank_process != process_id(); }

bool mpi_is_running() {
  if (is_child_of_rank()) return false;
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  return started != 0 && ended == 0;
}

// After a failure the other ranks may be waiting for this one. Leaving without a word makes the launcher end them.
void end_mpi(int status) {
  if (status == 0 && mpi_is_running()) MPI_Finalize();
}

void start_mpi() {
  rank_process = process_id();
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;
  int provided = 0;
  check_mpi("Communicator::world", MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  call_at_exit(end_mpi);
}

/// The number of ranks that share this rank's cores, itself included. It is 1 if each has cores of its own.
int ranks_on_these_cores(const Communicator& group) {
  const char* operation = "Communicator::world";
  MPI_Comm machine = MPI_COMM_NULL;
  check_mpi(operation, MPI_Comm_split_type(native_handle(group), MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
  int count = 0;
  MPI_Comm_size(machine, &count);
  const CpuSet own = cpu_affinity();
  std::vector<CpuSet> all(static_cast<std::size_t>(count));
  const int code = MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine);
  MPI_Comm_free(&machine);
  check_mpi(operation, code);
  const auto overlaps = [&](const CpuSet& other) { return (other & own).any(); };
  return std::max(static_cast<int>(std::ranges::count_if(all, overlaps)), 1);
}

}  // namespace

void check_is_rank(const char* operation) {
  if (!is_child_of_rank()) return;
  fail<DeviceError>("{}: MPI cannot be used in a child of fork, since the rank is its parent's", operation);
}

}  // namespace detail

Communicator::Communicator(MPI_Comm communicator) {
  detail::check_is_rank("Communicator");
  if (!detail::mpi_is_running())
    detail::fail<ValueError>("Communicator: MPI is not running; call Communicator::world()");
  if (communicator == MPI_COMM_NULL) detail::fail<ValueError>("Communicator: it is MPI_COMM_NULL");
  detail::rank_process = detail::process_id();
  const std::shared_ptr<MPI_Comm> copy(new MPI_Comm(MPI_COMM_NULL), [](MPI_Comm* handle) {
    if (*handle != MPI_COMM_NULL && detail::mpi_is_running()) MPI_Comm_free(handle);
    delete handle;
  });
  detail::check_mpi("Communicator", MPI_Comm_dup(communicator, copy.get()));
  MPI_Comm_set_errhandler(*copy, MPI_ERRORS_RETURN);
  MPI_Comm_rank(*copy, &rank_);
  MPI_Comm_size(*copy, &size_);
  handle_ = copy;
}

Communicator Communicator::world() {
  detail::check_is_rank("Communicator::world");
  // Never destroyed, since freeing it is collective too.
  static const Communicator* const all = [] {
    detail::start_mpi();
    const auto* group = new Communicator(MPI_COMM_WORLD);
    detail::cpu::share_default_threads(detail::ranks_on_these_cores(*group));
    return group;
  }();
  return *all;
}

}  // namespace kiln
