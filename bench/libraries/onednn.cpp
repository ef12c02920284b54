// oneDNN as a second peer for matrix products: libtorch's come from MKL, which is slow on AMD processors.
#include <dnnl.h>
#include <omp.h>

#include <stdexcept>

#include "library.h"

namespace bench {
namespace {

class OneDnn final : public Library {
 public:
  std::string name() const override { return "oneDNN"; }
  std::string version() const override {
    return std::to_string(dnnl_version()->major) + "." + std::to_string(dnnl_version()->minor);
  }
  void set_thread_count(int count) const override { omp_set_num_threads(count); }

  Task matrix_product(const Array& a, const Array& b) const override {
    const dnnl_dim_t m = a.shape[0];
    const dnnl_dim_t k = a.shape[1];
    const dnnl_dim_t n = b.shape[1];
    const auto c = std::make_shared<std::vector<float>>(m * n);
    const auto multiply = [=] {
      if (dnnl_sgemm('N', 'N', m, n, k, 1, a.values.data(), k, b.values.data(), n, 0, c->data(), n) != dnnl_success) {
        throw std::runtime_error("dnnl_sgemm failed");
      }
    };
    return {.run = multiply, .result = [multiply, c] {
              multiply();
              return *c;
            }};
  }
};

}  // namespace

std::unique_ptr<Library> make_onednn() { return std::make_unique<OneDnn>(); }

}  // namespace bench
