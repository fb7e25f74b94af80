"""Measures how much of the image's files the job reads, for `imgforge size`.

inotify names each file that is read, and it counts whole. Of a file that is mapped into memory, as a library is, only
the pages that a process has touched count.
"""

import ctypes
import os
import re
import select
import struct

from . import Fault, processes

IN_ACCESS = 0x1
IN_MODIFY = 0x2
IN_Q_OVERFLOW = 0x4000
IN_ISDIR = 0x40000000
# The watch's number, the kind of event, a cookie, and the length of the name that follows.
EVENT = struct.Struct("iIII")
NOT_OF_THE_IMAGE = ("/.imgforge", "/dev", "/proc", "/sys", "/tmp")
MAPPING = re.compile(r"(?m)^\w+-\w+ \S+ \w+ \S+ \d+ +(/.*)\n(?:\w+:.*\n)*?Rss: +(\d+) kB")


class Reads(object):
    def __init__(self, mounts):
        # type: (list[str]) -> None
        libc = ctypes.CDLL(None)
        self.events = libc.inotify_init()
        self.folders = {}  # type: dict[int, bytes]
        self.read = set()  # type: set[bytes]
        self.written = set()  # type: set[bytes]
        self.touched = {}  # type: dict[bytes, int]
        skipped = [path.rstrip("/").encode("utf-8") for path in list(NOT_OF_THE_IMAGE) + mounts]
        for folder, below, _ in os.walk(b"/"):
            below[:] = [name for name in below if os.path.join(folder, name) not in skipped]
            watch = libc.inotify_add_watch(self.events, folder, IN_ACCESS | IN_MODIFY)
            if watch < 0:
                raise Fault("this machine allows too few inotify watches; raise fs.inotify.max_user_watches")
            self.folders[watch] = folder

    def look(self, pids):
        # type: (list[int]) -> None
        """Takes in what has happened since the last look."""
        self.take_events()
        for pid in pids:
            sizes = {}  # type: dict[bytes, int]
            for name, kilobytes in MAPPING.findall(processes.read("/proc/%d/smaps" % pid)):
                path = name.encode("utf-8")
                sizes[path] = sizes.get(path, 0) + int(kilobytes) * 1024
            for path, size in sizes.items():
                self.touched[path] = max(size, self.touched.get(path, 0))

    def take_events(self):
        # type: () -> None
        while select.select([self.events], [], [], 0)[0]:
            data = os.read(self.events, 1 << 20)
            offset = 0
            while offset < len(data):
                watch, kind, _, length = EVENT.unpack_from(data, offset)
                offset += EVENT.size + length
                if kind & IN_Q_OVERFLOW:
                    raise Fault("the job read its files faster than inotify could report them")
                name = data[offset - length : offset].rstrip(b"\0")
                if name and not kind & IN_ISDIR:
                    paths = self.written if kind & IN_MODIFY else self.read
                    paths.add(os.path.join(self.folders[watch], name))

    def by_file(self):
        # type: () -> dict[str, int]
        sizes = {}
        for path in self.read - self.written:
            if os.path.isfile(path):
                whole = os.path.getsize(path)
                sizes[path.decode("utf-8", "replace")] = min(whole, self.touched.get(path, whole))
        return sizes
