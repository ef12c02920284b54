// The training loop that the Fashion-MNIST examples share.
#pragma once

#include <kiln/kiln.h>

#include <functional>

#include "datasets/fashion_mnist.h"

namespace training {

/// From images of bytes, [batch, 28, 28], to one score for each class.
using Model = std::function<kiln::Tensor<2>(const kiln::Tensor<3, kiln::Int>& images)>;

/// Shows the model every training image `epochs` times, and prints a line after each pass.
void train(const Model& model, const kiln::NamedTensors& parameters, const datasets::FashionMnist& images, int epochs);

/// The percentage of images whose best score is that of their label.
double accuracy(const Model& model, const datasets::LabelledImages& test);

}  // namespace training
