#if GOOGLE_CUDA
#define EIGEN_USE_GPU
#endif

#include "leaky_square.h"

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

using namespace tensorflow;

REGISTER_OP("LeakySquare").Input("x: float").Output("y: float").SetShapeFn(shape_inference::UnchangedShape);

template <bool on_gpu>
class LeakySquareOp : public OpKernel {
 public:
  explicit LeakySquareOp(OpKernelConstruction* context) : OpKernel(context) {}

  void Compute(OpKernelContext* context) override {
    const Tensor& input = context->input(0);
    Tensor* output = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, input.shape(), &output));
    const float* in = input.flat<float>().data();
    float* out = output->flat<float>().data();
#if GOOGLE_CUDA
    if (on_gpu) {
      const char* error = LaunchLeakySquare(context->eigen_gpu_device().stream(), in, out, input.NumElements());
      OP_REQUIRES(context, error == nullptr, errors::Internal(error));
      return;
    }
#endif
    for (std::int64_t index = 0; index < input.NumElements(); ++index) out[index] = LeakySquare(in[index]);
  }
};

REGISTER_KERNEL_BUILDER(Name("LeakySquare").Device(DEVICE_CPU), LeakySquareOp<false>);
#if GOOGLE_CUDA
REGISTER_KERNEL_BUILDER(Name("LeakySquare").Device(DEVICE_GPU), LeakySquareOp<true>);
#endif
