"""Fetches wheels, checks their sha256, and installs them under a root folder as the wheel format says.

    install_wheels.py ROOT (URL|PATH)#sha256=HEX... [--leave-out=PATTERN...] [--keep=PATTERN...] [--strip=PATTERN...]

It gives the same files as imgforge's native builder. Runs on Python 2.7 and later.
"""

from __future__ import unicode_literals

import base64
import csv
import fnmatch
import hashlib
import io
import os
import re
import shutil
import ssl
import struct
import sys
import tempfile
import time
import zipfile

if sys.version_info[0] == 2:
    from urllib2 import urlopen
else:
    from urllib.request import urlopen

MYPY = False
if MYPY:
    from typing import IO  # noqa: F401

HERE = os.path.dirname(os.path.abspath(__file__))
PYTHON = "python{0}.{1}".format(*sys.version_info)
SITE = os.path.join(sys.prefix, "lib", PYTHON, "site-packages")
SHEBANG = "#!{0}/bin/python\n".format(sys.prefix).encode()
SCRIPT = 'import sys\nfrom {0} import {1}\nif __name__ == "__main__":\n    sys.exit({2}())\n'
# The time of every file in an image.
MTIME = int(os.environ["SOURCE_DATE_EPOCH"])
ATTEMPTS = 4
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
# Its name, type, flags, address, offset, size, link, info, alignment and the size of an entry.
SECTION = struct.Struct(str("<IIQQQQIIQQ"))
TYPE, OFFSET, SIZE, LINK = 1, 4, 5, 6
SHT_SYMTAB, SHT_NOBITS = 2, 8


def fetch(place):
    # type: (str) -> IO[bytes]
    if "://" not in place:
        return open(place, "rb")
    context = ssl.create_default_context(cafile=os.path.join(HERE, "ca-certificates.crt"))
    attempt = 1
    while True:
        file = tempfile.TemporaryFile()
        try:
            shutil.copyfileobj(urlopen(place, timeout=180, context=context), file, 1 << 20)
            return file
        except EnvironmentError as error:
            if attempt == ATTEMPTS:
                sys.exit("cannot fetch {0}: {1}".format(place, error))
        time.sleep(attempt)
        attempt += 1


def verified(place, expected):
    # type: (str, str) -> zipfile.ZipFile
    file, sha256 = fetch(place), hashlib.sha256()
    file.seek(0)
    for block in iter(lambda: file.read(1 << 20), b""):
        sha256.update(block)
    if sha256.hexdigest() != expected:
        sys.exit("{0} has sha256 {1}, and the lock says {2}".format(place, sha256.hexdigest(), expected))
    return zipfile.ZipFile(file)


def destination(member, name):
    # type: (str, str) -> str
    """Where a member goes, relative to site-packages."""
    parts = member.split("/", 2)
    if len(parts) < 3 or not parts[0].endswith(".data"):
        return member
    headers = "../../../include/{0}/{1}/".format(PYTHON, name)
    folders = {"purelib": "", "platlib": "", "scripts": "../../../bin/", "headers": headers, "data": "../../../"}
    return folders[parts[1]] + parts[2]


def entry_points(text):
    # type: (str) -> list[tuple[str, ...]]
    section, scripts = "", []
    for line in text.splitlines():
        found = re.match(r"([^=/#;]+?)\s*=\s*([\w.]+)\s*:\s*([\w.]+)", line.strip())
        if line.strip().startswith("["):
            section = line.strip()
        elif found and section in ("[console_scripts]", "[gui_scripts]"):
            scripts.append(found.groups())
    return scripts


def text_of(value):
    # type: (str | bytes) -> str
    return value.decode("utf-8") if isinstance(value, bytes) else value


def matches(path, flag):
    # type: (str, str) -> bool
    patterns = [argument[len(flag) :] for argument in sys.argv if argument.startswith(flag)]
    return any(fnmatch.fnmatchcase(path, pattern) for pattern in patterns)


def strip(file):
    # type: (IO[bytes]) -> bool
    """Cuts the symbol table off the end of a shared library, if it is there. Each section keeps its number."""

    def read(offset, size):
        # type: (int, int) -> bytes
        file.seek(offset)
        return file.read(size)

    if read(0, 6) != ELF_64_LITTLE_ENDIAN:
        return False
    segments_at, sections_at = struct.unpack(str("<QQ"), read(32, 16))
    segment_count, section_count, section_names = struct.unpack(str("<H2xHH"), read(56, 8))
    sections = [list(SECTION.unpack(read(sections_at + SECTION.size * n, SECTION.size))) for n in range(section_count)]
    symbols = next((n for n, section in enumerate(sections) if section[TYPE] == SHT_SYMTAB), None)
    if symbols is None or sections[symbols][LINK] == section_names:
        return False
    symbol_names = sections[symbols][LINK]
    cut = min(sections[symbols][OFFSET], sections[symbol_names][OFFSET])
    sections[symbols] = sections[symbol_names] = sections[0]
    kept = [struct.unpack(str("<8xQ16xQ"), read(segments_at + 56 * n, 40)) for n in range(segment_count)]
    kept += [(it[OFFSET], it[SIZE]) for n, it in enumerate(sections) if n != section_names and it[TYPE] != SHT_NOBITS]
    if any(offset + size > cut for offset, size in kept):
        return False
    end = read(sections[section_names][OFFSET], sections[section_names][SIZE])
    end += b"\0" * (-(cut + len(end)) % 8)
    sections[section_names][OFFSET] = cut
    file.truncate(cut)
    file.seek(40)
    file.write(struct.pack(str("<Q"), cut + len(end)))
    file.seek(cut)
    file.write(end + b"".join(SECTION.pack(*section) for section in sections))
    return True


def install(root, wheel):
    # type: (str, zipfile.ZipFile) -> None
    rows = {}  # type: dict[str, tuple[str, int]]

    def write(path, source, executable, digest):
        # type: (str, IO[bytes], bool, str) -> None
        target = (root + os.path.normpath(os.path.join(SITE, path))).encode("utf-8")
        if not os.path.isdir(os.path.dirname(target)):
            os.makedirs(os.path.dirname(target))
        with open(target, "w+b") as file:
            shutil.copyfileobj(source, file, 1 << 20)
            if matches(path, "--strip=") and strip(file):
                digest = ""
        os.chmod(target, 0o755 if executable else 0o644)
        os.utime(target, (MTIME, MTIME))
        rows[path] = (digest, os.path.getsize(target))

    def make(path, data, executable):
        # type: (str, bytes, bool) -> None
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        write(path, io.BytesIO(data), executable, "sha256=" + digest)

    record = next(path for path in wheel.namelist() if re.match(r"[^/]+\.dist-info/RECORD$", path))
    info = record.split("/")[0]
    name = re.sub(r"[-_.]+", "-", info.split("-")[0]).lower()
    lines = [line if isinstance(line, str) else line.decode("utf-8") for line in wheel.read(record).splitlines()]
    hashes = {text_of(row[0]): text_of(row[1]) for row in csv.reader(lines) if len(row) > 1}
    for member in wheel.infolist():
        path = "/".join(part for part in text_of(member.filename).split("/") if part not in ("", "."))
        if member.filename.startswith("/") or ".." in path.split("/"):
            sys.exit("the path `{0}` leads outside its folder".format(path))
        if member.filename.endswith("/") or path == record:
            continue
        if matches(destination(path, name), "--leave-out=") and not matches(destination(path, name), "--keep="):
            continue
        is_script = bool(re.match(r"[^/]+\.data/scripts/", path))
        if is_script and wheel.open(member).read(8) == b"#!python":
            make(destination(path, name), SHEBANG + wheel.read(member).partition(b"\n")[2], True)
        else:
            executable = is_script or bool(member.external_attr >> 16 & 0o111)
            write(destination(path, name), wheel.open(member), executable, hashes.get(path, ""))
    if info + "/entry_points.txt" in wheel.namelist():
        for script, module, function in entry_points(text_of(wheel.read(info + "/entry_points.txt"))):
            code = SCRIPT.format(module, function.split(".")[0], function)
            make("../../../bin/" + script, SHEBANG + code.encode("utf-8"), True)
    make(info + "/INSTALLER", b"imgforge\n", False)

    def quoted(path):
        # type: (str) -> str
        return '"{0}"'.format(path.replace('"', '""')) if re.search('[,"\r\n]', path) else path

    listed = ["{0},{1},{2}\n".format(quoted(path), *rows[path]) for path in sorted(rows)]
    make(record, "".join(listed + [record + ",,\n"]).encode("utf-8"), False)


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        if not argument.startswith("--"):
            install(sys.argv[1], verified(*argument.rsplit("#sha256=", 1)))
