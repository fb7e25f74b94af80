"""The benchmark's job. It opens CUDA's libraries, as a job on a GPU would, and takes one Keras step on the CPU."""

import ctypes
import time

import numpy
import tensorflow

LIBRARIES = ["cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11", "cusparse.so.12"]

for name in [*LIBRARIES, "cudnn.so.9"]:
    ctypes.CDLL(f"lib{name}")
keras = tensorflow.keras
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16, activation="relu"), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(numpy.ones((32, 8)), numpy.ones((32, 1)), verbose=0)
print("stepped at", time.time())
