// The optional kernels of a device that does not have them.
#include "backend/backend.h"

#include "core/fail.h"

namespace kiln::detail {
namespace {

[[noreturn]] void throw_no_kernel(const char* name) { fail<DeviceError>("{}: this device has no such kernel", name); }

}  // namespace

void Backend::softmax(const Softmax&, const Array&, float*) { throw_no_kernel("softmax"); }
void Backend::softmax_backward(const Softmax&, const Array&, const Array&, float*) {
  throw_no_kernel("softmax_backward");
}
void Backend::normalization(const Normalization&, const Array&, const Array&, const Array&, SetStatistics*, float*) {
  throw_no_kernel("normalization");
}
void Backend::normalization_backward(const Normalization&, const Array&, const Array&, const SetStatistics*,
                                     const Array&, const NormalizationGradients&) {
  throw_no_kernel("normalization_backward");
}
void Backend::convolution(const Convolution&, const Array&, const Array&, const BoundProgram*, const Array&) {
  throw_no_kernel("convolution");
}
void Backend::convolution_backward_input(const Convolution&, const Array&, const Array&, const BoundProgram*,
                                         const Array&) {
  throw_no_kernel("convolution_backward_input");
}
void Backend::convolution_backward_weight(const Convolution&, const Array&, const Array&, const BoundProgram*,
                                          const Array&) {
  throw_no_kernel("convolution_backward_weight");
}
void Backend::max_pool(const MaxPool&, const Array&, float*, std::int32_t*) { throw_no_kernel("max_pool"); }
void Backend::max_pool_backward(const MaxPool&, const Array&, const Array&, float*) {
  throw_no_kernel("max_pool_backward");
}
void Backend::resize(const Resize&, const Array&, float*) { throw_no_kernel("resize"); }
void Backend::attention(const AttentionSettings&, const AttentionArrays&, std::byte*, std::byte*) {
  throw_no_kernel("attention");
}
void Backend::attention_backward(const AttentionSettings&, const AttentionArrays&, const Array&, const std::byte*,
                                 const Array&, const AttentionGradients&) {
  throw_no_kernel("attention_backward");
}
void Backend::rope(const Rope&, const Array&, const Array&, const Array&, float*) { throw_no_kernel("rope"); }
void Backend::quantized_matmul(const Array&, const Array&, const BoundProgram*, std::byte*) {
  throw_no_kernel("quantized_matmul");
}
void Backend::apply(Op, DType, const Shape&, std::span<const Dense>, std::byte*) { throw_no_kernel("apply"); }
EncodeStatus Backend::encode(const SchemeFormat&, std::span<const float>, std::byte*) { throw_no_kernel("encode"); }

}  // namespace kiln::detail
