// The collective operations.
//
// MPI only moves bytes, and Kiln combines them. So every dtype works as it does in a reduction, NaN included, and each
// element is combined once, by one rank, in the order of the ranks.
#include <algorithm>

#include "core/fail.h"
#include "distributed/agreement.h"
#include "distributed/failure.h"
#include "fusion/fusion.h"
#include "kiln/joining.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln {
namespace detail {
namespace {

/// MPI counts in an int.
constexpr std::int64_t most_bytes_at_once = std::int64_t{1} << 30;

/// Calls `transfer(offset, type)` for each part of rows that have `row_bytes`. One `type` is that part of one row, and
/// the next begins a row later.
template <class Transfer>
void for_each_part(const char* operation, std::int64_t row_bytes, const Transfer& transfer) {
  for (std::int64_t done = 0; done < row_bytes; done += most_bytes_at_once) {
    MPI_Datatype part = MPI_DATATYPE_NULL;
    MPI_Datatype spaced = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(static_cast<int>(std::min(most_bytes_at_once, row_bytes - done)), MPI_BYTE, &part);
    MPI_Type_create_resized(part, 0, row_bytes, &spaced);
    MPI_Type_commit(&spaced);
    const int code = transfer(done, spaced);
    MPI_Type_free(&spaced);
    MPI_Type_free(&part);
    check_mpi(operation, code);
  }
}

AnyTensor on_host(const AnyTensor& x) { return on_device(plain(x), Device::cpu()); }

/// [ranks, elements of `x`], on the host as `x` is.
AnyTensor gathered_rows(const Communicator& group, const char* operation, const AnyTensor& x) {
  AnyTensor rows = fusion::allocated({group.size(), x.size()}, x.dtype(), Device::cpu());
  const AnyTensor own = in_row_major(x, x.dtype());
  for_each_part(operation, x.byte_size(), [&](std::int64_t offset, MPI_Datatype part) {
    return MPI_Allgather(first_element(own) + offset, 1, part, first_element(rows) + offset, 1, part,
                         native_handle(group));
  });
  return rows;
}

/// This rank's share of the reduction of `x`, which is on the host and has a multiple of the ranks' number of elements.
AnyTensor reduced_share(const Communicator& group, const char* operation, const AnyTensor& x, Reduction reduction) {
  const AnyTensor rows = fusion::allocated({group.size(), x.size() / group.size()}, x.dtype(), Device::cpu());
  const AnyTensor own = in_row_major(x, x.dtype());
  for_each_part(operation, x.byte_size() / group.size(), [&](std::int64_t offset, MPI_Datatype part) {
    return MPI_Alltoall(first_element(own) + offset, 1, part, first_element(rows) + offset, 1, part,
                        native_handle(group));
  });
  // Element-wise steps keep integers narrow, and fuse into one pass.
  constexpr Op combinations[] = {Op::add, Op::add, Op::multiply, Op::maximum, Op::minimum};
  Op op = combinations[static_cast<int>(reduction)];
  if (x.kind() == Bool) op = reduction == Reduction::max ? Op::bit_or : Op::bit_and;
  AnyTensor total = widened(rows.slice(0));
  for (int rank = 1; rank < group.size(); ++rank) total = binary(op, total, widened(rows.slice(rank)));
  return in_dtype(reduction == Reduction::mean ? total / group.size() : total, x.dtype());
}

void check_reduction(const Communicator& group, const char* operation, const AnyTensor& x, Reduction reduction) {
  check_agreement(group, operation, static_cast<std::int64_t>(reduction), {&x, 1});
  if (reduction > Reduction::min) fail<ValueError>("{}: {} is no Reduction", operation, static_cast<int>(reduction));
  if (x.kind() == Int && reduction == Reduction::mean) {
    fail<TypeError>("{}: {} has no mean; convert it with to<Float>()", operation, x.dtype());
  }
  if (x.kind() == Complex && (reduction == Reduction::max || reduction == Reduction::min)) {
    fail<TypeError>("{}: {} has no order, and so no max or min; take abs(z), real(z) or imag(z)", operation, x.dtype());
  }
  if (x.kind() == Bool && reduction != Reduction::max && reduction != Reduction::min) {
    fail<TypeError>("{}: Bool tensors take only max and min; convert it with to<Int>()", operation);
  }
}

void check_root(const Communicator& group, int root) {
  if (root < 0 || root >= group.size()) {
    fail<ValueError>("broadcast: the root {} is not one of the {} ranks", root, group.size());
  }
}

/// The `x` of `root`, on the host.
AnyTensor from_root(const Communicator& group, const AnyTensor& x, int root) {
  const AnyTensor result = fusion::allocated(x.shape(), plain_dtype(x.dtype()), Device::cpu());
  auto* bytes = first_element(result);
  if (group.rank() == root && x.size() > 0) read_to_host(plain(x), result.dtype(), bytes);
  for_each_part("broadcast", result.byte_size(), [&](std::int64_t offset, MPI_Datatype part) {
    return MPI_Bcast(bytes + offset, 1, part, root, native_handle(group));
  });
  return result;
}

}  // namespace

AnyTensor all_reduce(const Communicator& group, const AnyTensor& x, Reduction reduction) {
  const char* operation = "all_reduce";
  check_reduction(group, operation, x, reduction);
  AnyTensor line = on_host(x).flatten();
  if (const std::int64_t missing = (group.size() - x.size() % group.size()) % group.size(); missing > 0) {
    line = cat({line, fusion::converted(false, {missing}, line.dtype(), Device::cpu())}, 0);
  }
  const AnyTensor rows = gathered_rows(group, operation, reduced_share(group, operation, line, reduction));
  return on_device(rows.flatten().narrow(0, 0, x.size()).reshape(x.shape()), x.device());
}

AnyTensor reduce_scatter(const Communicator& group, const AnyTensor& x, Reduction reduction) {
  check_reduction(group, "reduce_scatter", x, reduction);
  if (x.rank() == 0 || x.dim(0) % group.size() != 0) {
    fail<ShapeError>("reduce_scatter: {} has no first axis that {} ranks can share evenly", x.shape(), group.size());
  }
  Shape shape = x.shape();
  shape[0] /= group.size();
  const AnyTensor share = reduced_share(group, "reduce_scatter", on_host(x), reduction);
  return on_device(share.reshape(shape), x.device());
}

AnyTensor broadcast(const Communicator& group, const AnyTensor& x, int root) {
  check_agreement(group, "broadcast", root, {&x, 1});
  check_root(group, root);
  return on_device(from_root(group, x, root), x.device());
}

AnyTensor all_gather(const Communicator& group, const AnyTensor& x) {
  check_agreement(group, "all_gather", 0, {&x, 1});
  Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  shape[0] *= group.size();
  return on_device(gathered_rows(group, "all_gather", on_host(x)).reshape(shape), x.device());
}

}  // namespace detail

NamedTensors broadcast(const Communicator& group, const NamedTensors& tensors, int root) {
  using namespace detail;
  const TensorArguments list(tensors);
  check_agreement(group, "broadcast", root, list.tensors, Expects::values, list.names);
  check_root(group, root);
  const NoGrad untracked;
  SharedFailure failure;
  NamedTensors results;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const AnyTensor& own = list.tensors[i];
    const AnyTensor value = from_root(group, own, root);
    const bool is_quantized = own.dtype() == DType::qfloat;
    failure.attempt([&] {
      if (is_quantized && !reduce_all(ReduceOp::all, value == on_host(own)).item<bool>()) {
        fail<ValueError>(
            "broadcast: {} is quantized, and differs from the root's; load it from the same file on all "
            "ranks, or quantize after the broadcast",
            label_of(i, list.names));
      }
      // On the root, a copy of the tensor itself takes no memory.
      results.emplace_back(list.names[i],
                           is_quantized || group.rank() == root ? own.detach() : on_device(value, own.device()));
    });
  }
  failure.throw_on_all_ranks(group, "broadcast");
  return results;
}

}  // namespace kiln
