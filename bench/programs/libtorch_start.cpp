// The program whose start is timed.
#include <ATen/ops/add.h>
#include <ATen/ops/ones.h>

int main() { return *at::add(at::ones({4, 4}), at::ones({4, 4})).const_data_ptr<float>() == 2 ? 0 : 1; }
