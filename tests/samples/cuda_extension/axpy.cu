#include <torch/extension.h>

__global__ void kernel(float a, const float* x, const float* y, float* out, int64_t count) {
  int64_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = a * x[i] + y[i];
}

// Returns a * x + y.
torch::Tensor axpy(double a, torch::Tensor x, torch::Tensor y) {
  auto out = torch::empty_like(x);
  kernel<<<(x.numel() + 255) / 256, 256>>>(
      a, x.data_ptr<float>(), y.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("axpy", &axpy); }
