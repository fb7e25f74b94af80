"""Learns to tell images apart by the folder that each lies in. Paths may be local or gs://."""

import argparse
import os
import tempfile

import numpy
import tensorflow as tf
from PIL import Image

SIZE = (32, 32)


def sample_images() -> str:
    """Writes some dark and some light images, and gives their pattern."""
    folder = tempfile.mkdtemp()
    for name, grey in (("dark", 40), ("light", 200)):
        os.mkdir(f"{folder}/{name}")
        for index in range(16):
            Image.new("L", SIZE, grey + index).save(f"{folder}/{name}/{index}.png")
    return f"{folder}/*/*.png"


def read(path: str) -> Image.Image:
    with tf.io.gfile.GFile(path, "rb") as file:
        return Image.open(file).convert("RGB").resize(SIZE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", help="a pattern such as gs://bucket/images/*/*.png")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    paths = tf.io.gfile.glob(options.images or sample_images())
    classes, labels = numpy.unique([os.path.dirname(path) for path in paths], return_inverse=True)
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Conv2D(8, 3), layers.GlobalAveragePooling2D(), layers.Dense(len(classes))])
    model.compile("adam", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(numpy.array([read(path) for path in paths]) / 255, labels, epochs=options.epochs, verbose=2)
    model.export(os.environ.get("AIP_MODEL_DIR", "/tmp/model"))


if __name__ == "__main__":
    main()
