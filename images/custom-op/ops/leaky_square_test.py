"""Runs on every release, so it uses a graph and a session."""

import imgforge_ops
import tensorflow

tf = getattr(getattr(tensorflow, "compat", None), "v1", tensorflow)
with tf.Graph().as_default(), tf.Session() as session:
    found = session.run(imgforge_ops.load("leaky_square").leaky_square([-2.0, 0.5, 3.0])).tolist()
assert found == [-2.0, 0.25, 9.0], found
