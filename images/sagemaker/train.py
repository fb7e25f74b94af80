"""Fits a line to the x,y rows of the `train` channel's data.csv, on all the workers of TF_CONFIG."""

import argparse
import os

import numpy
import tensorflow as tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--learning-rate", type=float, default=0.1)
options = parser.parse_args()

strategy = tf.distribute.MultiWorkerMirroredStrategy()
x, y = numpy.loadtxt(os.path.join(os.environ["SM_CHANNEL_TRAIN"], "data.csv"), "float32", delimiter=",", unpack=True)
with strategy.scope():
    line = tf.Variable([0.0, 0.0])


def gradient() -> tf.Tensor:
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(line[0] * x + line[1] - y))
    return tape.gradient(loss, line)


def step() -> None:
    line.assign_sub(options.learning_rate * strategy.reduce("mean", strategy.run(gradient), axis=None))


compiled = tf.function(step)
for _ in range(options.steps):
    compiled()
slope, offset = line.numpy()
print(f"y = {slope:.2f} x + {offset:.2f}, from {strategy.num_replicas_in_sync} replicas")
if os.environ["SM_CURRENT_HOST"] == "algo-1":
    numpy.save(os.path.join(os.environ["SM_MODEL_DIR"], "line.npy"), line.numpy())
