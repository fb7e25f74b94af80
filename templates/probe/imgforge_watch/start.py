"""Starts the watch when it is imported. A .pth file does that in the trial, and in no image."""

import os
import sys

from . import DEPTH, DEPTH_VARIABLE, deaths, hooks, steps, wants

os.environ[DEPTH_VARIABLE] = str(DEPTH + 1)
sys.meta_path.insert(0, hooks.Finder())
deaths.start()
steps.start()
wants.start()
