"""The Dockerfile builds that imgforge is measured beside. Each starts from the same base, Python and wheel files."""

import os
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BASE = "localhost/imgforge-bench-base"
BASE_FILE = """FROM scratch
ADD layers/base.tar /
ADD layers/python.tar /
LABEL imgforge.bench=1
ENV PATH=/opt/python/bin:/usr/bin:/bin
COPY {installer} /opt/{installer}
"""
# Nothing is resolved or cached, hashes are checked, and the app comes last.
DOCKERFILE = """FROM {base}
COPY requirements.txt /tmp/
RUN {install} --no-deps --require-hashes --no-cache-dir --no-index --find-links {wheels} -r /tmp/requirements.txt
COPY app /app
"""
INSTALL = {
    "pip": "python /opt/pip/pip install --disable-pip-version-check --compile",
    "uv": "/opt/uv pip install --system --compile-bytecode --link-mode hardlink",
}


@dataclass
class Peer:
    engine: str
    installer: str
    work: Path

    def __str__(self) -> str:
        return f"{self.engine} + {self.installer}"

    def call(self, *arguments: str) -> None:
        own = ["--root", str(self.work / "buildah")] if self.engine == "buildah" else []
        subprocess.run(
            [self.engine, *own, *arguments], cwd=self.work / "context", check=True, stdout=subprocess.DEVNULL
        )

    def build(self, tag: str, text: str) -> None:
        (self.work / "context/Dockerfile").write_text(text)
        own = ["--layers", "--isolation=chroot"] if self.engine == "buildah" else []
        self.call("build", *own, "--network=host", "--force-rm", "--tag", tag, ".")

    def prepare(self, pip_wheel: Path) -> None:
        """Puts the base at hand, and leaves the context with nothing else in it."""
        context = self.work / "context"
        shutil.rmtree(context, ignore_errors=True)
        shutil.copytree(self.work / "rendered/layers", context / "layers", copy_function=os.link)
        shutil.copy(pip_wheel if self.installer == "pip" else shutil.which("uv") or "uv", context / self.installer)
        self.build(BASE, BASE_FILE.format(installer=self.installer))
        shutil.rmtree(context)
        context.mkdir()

    def publish(self, tag: str, wheels: str, packages: list[dict[str, Any]], app: Path) -> float:
        """Builds and pushes, and gives the seconds."""
        lines = (f"{it['name']}=={it['version']} --hash=sha256:{it['sha256']}\n" for it in packages)
        (self.work / "context/requirements.txt").write_text("".join(lines))
        shutil.copytree(app, self.work / "context/app", dirs_exist_ok=True)
        os.sync()
        start = time.monotonic()
        self.build(tag, DOCKERFILE.format(base=BASE, install=INSTALL[self.installer], wheels=wheels))
        self.call("push", *["--tls-verify=false"] * (self.engine == "buildah"), tag)
        return time.monotonic() - start

    def remove(self) -> None:
        if self.engine == "buildah":
            return self.call("rmi", "--all", "--force")
        listed = subprocess.check_output(["docker", "images", "--quiet", "--filter=label=imgforge.bench"], text=True)
        self.call("rmi", "--force", *dict.fromkeys(listed.split()))
