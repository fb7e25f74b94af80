/* The answers that TensorFlow needs from cuBLAS, cuDNN, cuSOLVER and NCCL. Each offers one algorithm, which needs no
 * workspace and computes nothing. */

#include "stand_in.h"

/* From cudnnBackendAttributeName_t and cudnnBackendAttributeType_t. */
enum { HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, PLAN_CONFIG = 401, GRAPH_ENGINE_COUNT = 802, ENGINE_GRAPH = 1300 };
enum { TYPE_INT64 = 3 };
/* The sizes of cublasLtMatmulHeuristicResult_t and cudnnConvolutionFwdAlgoPerf_t. */
enum { MATMUL_RESULT_SIZE = 96, CONVOLUTION_RESULT_SIZE = 48 };

int cublasGetVersion_v2(void *handle, int *version) { GIVE(version, CUDA_VERSION * 10); }
int cublasGetMathMode(void *handle, int *mode) { GIVE(mode, 0); }
ALIAS(cublasGetPointerMode_v2, cublasGetMathMode)

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, void *results, int *count) {
  memset(results, 0, MATMUL_RESULT_SIZE);
  GIVE(count, 1);
}

/* cuDNN 8 and later. */
int cudnnBackendCreateDescriptor(int kind, void **descriptor) { GIVE(descriptor, new_handle()); }

int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t wanted, int64_t *count, void *values) {
  int is_descriptor = name == HEURISTIC_RESULTS || name == CONFIG_ENGINE || name == PLAN_CONFIG || name == ENGINE_GRAPH;
  if (count) *count = is_descriptor || type == TYPE_INT64;
  if (values && wanted && type == TYPE_INT64) *(int64_t *)values = name == GRAPH_ENGINE_COUNT;
  return SUCCESS;
}

/* cuDNN's earlier interface. The four descriptors are those of a convolution and of its tensors. */
int cudnnGetConvolutionForwardAlgorithm(void *handle, void *a, void *b, void *c, void *d, int preference, size_t limit,
                                        int *algorithm) {
  GIVE(algorithm, 0);
}
ALIAS(cudnnGetConvolutionBackwardDataAlgorithm, cudnnGetConvolutionForwardAlgorithm)
ALIAS(cudnnGetConvolutionBackwardFilterAlgorithm, cudnnGetConvolutionForwardAlgorithm)

int cudnnGetConvolutionForwardAlgorithm_v7(void *handle, void *a, void *b, void *c, void *d, int wanted, int *count,
                                           void *results) {
  memset(results, 0, CONVOLUTION_RESULT_SIZE);
  GIVE(count, 1);
}
ALIAS(cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionForwardAlgorithm_v7)
ALIAS(cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnGetConvolutionForwardAlgorithm_v7)

int cudnnGetConvolutionForwardWorkspaceSize(void *handle, void *a, void *b, void *c, void *d, int algorithm,
                                            size_t *bytes) {
  GIVE(bytes, 0);
}
ALIAS(cudnnGetConvolutionBackwardDataWorkspaceSize, cudnnGetConvolutionForwardWorkspaceSize)
ALIAS(cudnnGetConvolutionBackwardFilterWorkspaceSize, cudnnGetConvolutionForwardWorkspaceSize)

int cusolverDnSpotrf_bufferSize(void *handle, int half, int size, void *matrix, int stride, int *length) {
  GIVE(length, 1);
}

int ncclCommInitAll(void **communicators, int count) {
  for (int index = 0; index < count; index++) communicators[index] = new_handle();
  return SUCCESS;
}

CREATE(ncclCommInitRank)

/* Some releases have NCCL built in and export it. They look nothing up, so what they call is defined. */
SUCCEED(ncclAllGather)
SUCCEED(ncclAllReduce)
SUCCEED(ncclBcast)
SUCCEED(ncclBroadcast)
SUCCEED(ncclCommDestroy)
SUCCEED(ncclGetUniqueId)
SUCCEED(ncclGroupEnd)
SUCCEED(ncclGroupStart)
SUCCEED(ncclReduce)
