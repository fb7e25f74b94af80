"""What /proc says of the job's processes. The trial has a container to itself, so they are all the others."""

import glob
import os
import signal

# Linux gives ports from here up to sockets that ask for any port. A server asks for its own.
FIRST_AUTOMATIC_PORT = 32768
GRPC_PORT = 50051
LISTENING = "0A"


def read(path):
    # type: (str) -> str
    """A process may end at any moment."""
    try:
        with open(path, "rb") as file:
            return str(file.read().decode("ascii", "ignore"))
    except EnvironmentError:
        return ""


class Job(object):
    """Every process that has started since this was made."""

    def __init__(self):
        # type: () -> None
        self.earlier = set()  # type: set[int]
        self.earlier = set(self.pids())

    def pids(self):
        # type: () -> list[int]
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) not in self.earlier]

    def memory(self):
        # type: () -> int
        """Bytes in memory that are backed by no file."""
        sizes = (read("/proc/%d/statm" % pid).split() for pid in self.pids())
        return sum(int(size[1]) - int(size[2]) for size in sizes if size) * os.sysconf("SC_PAGE_SIZE")

    def is_busy(self):
        # type: () -> bool
        """Whether any thread is running, or is waiting for a processor or a disk."""
        threads = (path for pid in self.pids() for path in glob.glob("/proc/%d/task/*/stat" % pid))
        return any(read(path).rpartition(")")[2].split()[:1] in (["R"], ["D"]) for path in threads)

    def is_alive(self, pid):
        # type: (int) -> bool
        return read("/proc/%d/stat" % pid).rpartition(")")[2].split()[:1] not in ([], ["Z"])

    def kill(self):
        # type: () -> None
        for pid in self.pids():
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                pass


def server_ports():
    # type: () -> list[int]
    rows = [line.split() for name in ("tcp", "tcp6") for line in read("/proc/net/" + name).splitlines()[1:]]
    ports = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == LISTENING}
    return sorted(port for port in ports if port < FIRST_AUTOMATIC_PORT or port == GRPC_PORT)
