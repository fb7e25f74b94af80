"""Builds the op that op.json describes against the installed TensorFlow, and writes it to stdout as a tar stream.

TensorFlow is not imported: an old GPU build cannot be without a driver. Runs on Python 2.7 and later.
"""

import glob
import json
import os
import subprocess
import sys
import tarfile

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

SITE = os.path.join(os.path.dirname(os.__file__), "site-packages")
WORK = "/tmp/op"
CUDA_HOMES = ["/opt/compiler/targets/x86_64-linux", "/usr/local/cuda"]


def installed(path):
    # type: (str) -> list[str]
    """1.15 to 2.1 keep their files in tensorflow_core."""
    return [it for top in ("tensorflow", "tensorflow_core") for it in sorted(glob.glob(os.path.join(SITE, top, path)))]


def has_new_abi():
    # type: () -> bool
    library = (installed("libtensorflow_framework.so*") + installed("python/_pywrap_tensorflow*.so"))[0]
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library]).splitlines()
    return any(b"_ZN10tensorflow" in symbol and b"cxx11" in symbol for symbol in symbols)


def compile_flags(op):
    # type: (dict[str, Any]) -> list[str]
    """What tf.sysconfig gives. Without NDEBUG, some of TensorFlow's classes have another layout than in the wheel."""
    flags = ["-std=c++{0}".format(op["standard"]), "-O2", "-DNDEBUG"]
    flags.append("-D_GLIBCXX_USE_CXX11_ABI={0:d}".format(has_new_abi()))
    flags += ["-DEIGEN_MAX_ALIGN_BYTES=64"] * (op["standard"] >= 14)
    for folder in installed("include") + installed("include/external/nsync/public"):
        flags += ["-isystem", folder]
    return flags


def link_flags():
    # type: () -> list[str]
    """Before 1.4 there is no library to link: Python loads TensorFlow's symbols for all to see."""
    libraries = installed("libtensorflow_framework.so*")[:1]
    return [flag for it in libraries for flag in ("-L" + os.path.dirname(it), "-l:" + os.path.basename(it))]


def cuda_flags(home):
    # type: (str) -> list[str]
    """TensorFlow's headers name CUDA's by their place in its own source tree, which not every wheel holds."""
    for folder in ("third_party/gpus", "cuda-headers"):
        os.makedirs(os.path.join(WORK, folder))
    os.symlink(home, os.path.join(WORK, "third_party/gpus/cuda"))
    os.symlink(home, os.path.join(WORK, "cuda-headers/cuda"))
    folders = [WORK, WORK + "/cuda-headers", home + "/include"]
    return ["-DGOOGLE_CUDA=1"] + [flag for folder in folders for flag in ("-isystem", folder)]


def nvcc_flags(targets):
    # type: (list[str]) -> list[str]
    flags = ["-x", "cu", "-Xcompiler", "-fPIC", "--expt-relaxed-constexpr", "-w"]
    for kind, number in (target.split("_") for target in targets):
        for code in sorted({"sm", kind}):
            flags.append("-gencode=arch=compute_{0},code={1}_{0}".format(number, code))
    return flags


def run(command):
    # type: (list[str]) -> None
    if subprocess.call([word.encode("utf-8") for word in command], stdout=2) != 0:
        sys.exit(1)


def main():
    # type: () -> None
    with open(os.path.join(os.path.dirname(__file__), "op.json"), "rb") as file:
        op = json.loads(file.read().decode("utf-8"))
    os.makedirs(WORK)
    library, flags, links = op["name"] + ".so", compile_flags(op), link_flags()
    os.environ["PATH"] += ":/usr/local/cuda/bin"
    homes = [home for home in CUDA_HOMES if os.path.exists(home + "/include/cuda_runtime.h")]
    if op["kernels"] and not homes:
        sys.exit("the op has CUDA sources, and there is no CUDA toolkit in /usr/local/cuda")
    if homes and op["targets"] and (op["kernels"] or op["build"]):
        flags += cuda_flags(homes[0])
        links += ["-L" + homes[0] + "/lib", "-L" + homes[0] + "/lib64", "-lcudart_static", "-ldl", "-lrt", "-lpthread"]
    flags += ["-I" + folder for folder in ["."] + op["include"]] + op["flags"]
    if op["build"]:
        settings = {
            "TF_CFLAGS": flags + ["-fPIC"],
            "TF_LFLAGS": links,
            "TF_NVCCFLAGS": flags + nvcc_flags(op["targets"]),
        }
        variables = [name + "=" + " ".join(words) for name, words in settings.items()]
        run(["env"] + variables + ["OP_NAME=" + op["name"], "OP_OUTPUT=" + library, "/bin/sh", "-ec", op["build"]])
        if not os.path.isfile(library):
            sys.exit("the command did not write {0} in the spec's folder".format(library))
    else:
        objects = []  # type: list[str]
        for source in op["kernels"]:
            objects.append("{0}/{1}.o".format(WORK, len(objects)))
            # Temporary files would put their random names in the code.
            keep = ["--keep", "--keep-dir", WORK]
            run(["nvcc", "-c", "-o", objects[-1]] + keep + nvcc_flags(op["targets"]) + flags + [source])
        run(["g++", "-shared", "-fPIC", "-s", "-o", library] + op["sources"] + objects + flags + links)
    with os.fdopen(1, "wb") as out, tarfile.open(fileobj=out, mode="w|", dereference=True) as tar:
        tar.add(library)


if __name__ == "__main__":
    main()
