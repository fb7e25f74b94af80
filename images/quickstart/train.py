"""Trains a small network to tell two spirals apart, on data that it makes itself."""

import argparse

import keras
import numpy
import tensorflow


def spirals(count: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    random = numpy.random.default_rng(0)
    labels, turn = random.integers(0, 2, count), random.uniform(0.5, 5, count)
    angle = turn + numpy.pi * labels
    points = numpy.stack([turn * numpy.cos(angle), turn * numpy.sin(angle)], axis=1)
    return points + random.normal(0, 0.1, points.shape), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="/tmp/spirals.keras")
    options = parser.parse_args()
    print("GPUs:", len(tensorflow.config.list_physical_devices("GPU")))

    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(64, activation="relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(1, activation="sigmoid")])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"])
    model.fit(*spirals(4096), epochs=options.epochs, verbose=2)
    model.save(options.output)
    print("saved", options.output)


if __name__ == "__main__":
    main()
