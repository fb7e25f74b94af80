"""The checks that call the driver, cuBLAS and cuDNN themselves, without TensorFlow."""

import ctypes
import glob
import os
import re

from . import Fault, Inapplicable

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# The driver's attributes.
CLOCK_KHZ, MULTIPROCESSORS, MAJOR, MINOR = 13, 16, 75, 76
# Single-precision units in a multiprocessor, where that is not 128.
UNITS = {"3.0": 192, "3.5": 192, "3.7": 192, "6.0": 64, "7.0": 64, "7.5": 64, "8.0": 64}
# TensorFlow passes over a card with fewer multiprocessors, if there is a larger one.
LEAST_MULTIPROCESSORS = 8
# Each makes cuDNN 8 or 9 open one of its parts, as the first convolution would. It aborts if it cannot.
CUDNN_PARTS = ["OpsInfer", "OpsTrain", "CnnInfer", "CnnTrain", "AdvInfer", "AdvTrain", "Graph", "Ops", "Cnn", "Adv"]
TO_DEVICE, TO_HOST = 1, 2
# What cuInit answers where there is no GPU: the library is a toolkit's stub, or it sees no device.
NO_GPU = (34, 100)


def simulated_cards(capability, count):
    # type: (str, int) -> dict[str, str]
    """The variables that tell the stand-in what cards it has."""
    return {"IMGFORGE_CARD": str(capability.replace(".", "")), "IMGFORGE_CARD_COUNT": str(count)}


def load(name):
    # type: (str) -> ctypes.CDLL
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise Fault("cannot load {0}: {1}".format(os.path.basename(name), error))


def library(settings, name):
    # type: (dict[str, Any], str) -> ctypes.CDLL
    return load(settings["cuda"]["libraries"][name])


def call(library, function, *arguments):
    # type: (ctypes.CDLL, str, *Any) -> None
    status = getattr(library, function)(*arguments)
    if status != 0:
        raise Fault("{0} failed with status {1}".format(function, status))


def number(library, function, *arguments):
    # type: (ctypes.CDLL, str, *Any) -> int
    value = ctypes.c_int()
    call(library, function, ctypes.byref(value), *arguments)
    return value.value


def load_cublas(settings):
    # type: (dict[str, Any]) -> str
    cublas = library(settings, "cublas")
    for function in ("cublasCreate_v2", "cublasSgemm_v2"):
        if not hasattr(cublas, function):
            raise Fault("the library that has cuBLAS's name lacks " + function)
    return "loaded {0}".format(os.path.basename(settings["cuda"]["libraries"]["cublas"]))


def load_cudnn(settings):
    # type: (dict[str, Any]) -> str
    cuda, cudnn = settings["cuda"], library(settings, "cudnn")
    cudnn.cudnnGetVersion.restype = ctypes.c_size_t
    version = cudnn.cudnnGetVersion()
    # cuDNN 9 gave the minor a second digit.
    major, rest = divmod(version, 10000 if version >= 90000 else 1000)
    minor, patch = divmod(rest, 100)
    least, below = settings["cudnn-range"]
    if not least <= [major, minor] < below:
        message = "the library is cuDNN {0}.{1}.{2}, and TensorFlow was compiled with {3}"
        raise Fault(message.format(major, minor, patch, cuda["cudnn"]))
    loaded = "loaded cuDNN {0}.{1}.{2}".format(major, minor, patch)
    if major < 8:
        return loaded + ", which has no parts"
    try:
        load("libcuda.so.1")
    except Fault:
        return loaded + "; its parts need a driver"
    return "{0} and its {1} parts".format(loaded, load_cudnn_parts(cudnn, major))


def load_cudnn_parts(cudnn, major):
    # type: (ctypes.CDLL, int) -> int
    for function in ("cudnn{0}VersionCheck".format(part) for part in CUDNN_PARTS):
        if hasattr(cudnn, function):
            call(cudnn, function)
    # No call opens the engines without a GPU. They lie beside the library.
    with open("/proc/self/maps") as maps:
        folders = set(re.findall(r"(?m)(/.*)/libcudnn\.so[.\d]*$", maps.read()))
    parts = [path for folder in folders for path in glob.glob("{0}/libcudnn_*.so.{1}".format(folder, major))]
    for path in parts:
        load(path)
    return len(parts)


def fit(targets, capability):
    # type: (list[str], str) -> str | None
    """Whether targets such as sm_80 and compute_90 give a card "machine code", "PTX" or nothing."""
    card = tuple(int(part) for part in capability.split("."))
    numbered = [(divmod(int(re.sub(r"\D", "", target)), 10), target) for target in targets]
    older = [(number, target) for number, target in numbered if number <= card]
    if any(number[0] == card[0] for number, _ in older):
        return "machine code"
    return "PTX" if any(target.startswith("compute") for _, target in older) else None


def devices():
    # type: () -> list[dict[str, Any]]
    """The cards that TensorFlow should take, each with its index in the driver."""
    driver = load("libcuda.so.1")
    call(driver, "cuInit", 0)
    found = []  # type: list[dict[str, Any]]
    for index in range(number(driver, "cuDeviceGetCount")):
        device, name = number(driver, "cuDeviceGet", index), ctypes.create_string_buffer(256)
        call(driver, "cuDeviceGetName", name, len(name), device)
        attributes = [CLOCK_KHZ, MULTIPROCESSORS, MAJOR, MINOR]
        clock, processors, major, minor = (number(driver, "cuDeviceGetAttribute", it, device) for it in attributes)
        capability = "{0}.{1}".format(major, minor)
        peak = 2.0 * processors * UNITS.get(capability, 128) * clock / 1e9
        card = {"name": name.value.decode(), "capability": capability, "peak_tflops": round(peak, 1)}
        found.append(dict(card, index=index, multiprocessors=processors))
    if not found:
        raise Fault("the driver lists no GPU")
    least = min(LEAST_MULTIPROCESSORS, max(card["multiprocessors"] for card in found))
    least = int(os.environ.get("TF_MIN_GPU_MULTIPROCESSOR_COUNT") or least)
    return [card for card in found if card["multiprocessors"] >= least] or found


def describe_devices(settings):
    # type: (dict[str, Any]) -> dict[str, Any]
    """Any other fault than the lack of a driver or a card is a GPU that cannot be used."""
    try:
        started = load("libcuda.so.1").cuInit(0)
    except Fault as fault:
        raise Inapplicable(fault.args[0])
    if started in NO_GPU or (started == 0 and not number(load("libcuda.so.1"), "cuDeviceGetCount")):
        raise Inapplicable("the driver lists no GPU")
    gpus, version = devices(), ctypes.create_string_buffer(96)
    try:
        management = load("libnvidia-ml.so.1")
        call(management, "nvmlInit_v2")
        call(management, "nvmlSystemGetDriverVersion", version, len(version))
        driver = version.value.decode()
    except Fault:
        # A container without the `utility` capability has only libcuda, which knows its CUDA and not its own number.
        cuda = number(load("libcuda.so.1"), "cuDriverGetVersion")
        driver = "for CUDA {0}.{1}".format(cuda // 1000, cuda % 1000 // 10)
    return {"gpus": gpus, "driver": driver}


def cublas_gemm(settings):
    # type: (dict[str, Any]) -> str
    runtime, cublas = library(settings, "cudart"), library(settings, "cublas")
    size, cards = 16, devices()
    cells = range(size * size)
    # Small whole numbers, whose products are exact in any precision that a card may choose.
    left, right = [cell % 7 - 3 for cell in cells], [cell % 5 - 2 for cell in cells]
    wanted = [sum(left[k * size + c % size] * right[c // size * size + k] for k in range(size)) for c in cells]
    matrix, length = ctypes.c_float * len(cells), ctypes.c_size_t(4 * len(cells))
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    for index in (card["index"] for card in cards):
        call(runtime, "cudaSetDevice", index)
        handle, a, b, c = (ctypes.c_void_p() for _ in range(4))
        call(cublas, "cublasCreate_v2", ctypes.byref(handle))
        for pointer, values in ((a, left), (b, right), (c, [0] * len(cells))):
            call(runtime, "cudaMalloc", ctypes.byref(pointer), length)
            call(runtime, "cudaMemcpy", pointer, matrix(*values), length, TO_DEVICE)
        call(cublas, "cublasSgemm_v2", handle, 0, 0, size, size, size, one, a, size, b, size, zero, c, size)
        product = matrix()
        call(runtime, "cudaMemcpy", product, c, length, TO_HOST)
        if list(product) != wanted:
            raise Fault("cublasSgemm gave wrong numbers on GPU {0}".format(index))
    return "a handle and a right GEMM on each of {0} GPUs".format(len(cards))
