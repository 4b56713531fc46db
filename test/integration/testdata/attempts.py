"""attempts.py GROUP ARG... tries each action of a group, and prints whether it was allowed."""

import os
import resource
import socket
import subprocess
import sys


def open_truncating(path):
    try:
        os.open(path, os.O_RDONLY | os.O_TRUNC)
    except PermissionError:  # before Landlock ABI 3, wherever the file is
        os.open(path, os.O_WRONLY | os.O_TRUNC)


def open_for_ioctl(path):
    try:
        os.open(path, os.O_WRONLY | os.O_RDWR)
    except PermissionError:  # wherever the file is
        os.open(path, os.O_RDWR)


def files(path):
    return {
        "append": lambda: open(path, "a").close(),
        "open-truncating": lambda: open_truncating(path),
        "open-for-ioctl": lambda: open_for_ioctl(path),
        "truncate": lambda: os.truncate(path, 1),
        "chmod": lambda: os.chmod(path, 0o600),
        "fchmod": lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o600),
        "chmod-by-descriptor": lambda: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o600),
        "chown": lambda: os.chown(path, os.getuid(), os.getgid()),
        "utime": lambda: os.utime(path, (1, 1)),
        "create": lambda: os.open(path + ".new", os.O_RDWR | os.O_CREAT | os.O_EXCL),
        "link": lambda: os.link(path, path + ".link"),
        "unlink": lambda: os.unlink(path),
    }


def network(port):
    address = ("127.0.0.1", int(port))
    return {
        "tcp": lambda: socket.create_connection(address),
        "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address),
        "listen": lambda: socket.create_server(("127.0.0.1", 0)),
    }


def sockets(stream, datagram, abstract):
    return {
        "stream": lambda: socket.socket(socket.AF_UNIX).connect(stream),
        "abstract": lambda: socket.socket(socket.AF_UNIX).connect("\0" + abstract[1:]),
        "datagram-pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", datagram),
    }


def processes(target):
    pid = subprocess.Popen(["sleep", "600"], start_new_session=True).pid if target == "child" else int(target)
    return {
        "kill": lambda: os.kill(pid, 0),
        "kill-group": lambda: os.killpg(pid, 0),
        "prlimit": lambda: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
        "renice": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        "affinity": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
        "environment": lambda: open(f"/proc/{pid}/environ").close(),
    }


for name, action in globals()[sys.argv[1]](*sys.argv[2:]).items():
    try:
        action()
        print(name, "allowed")
    except PermissionError:
        print(name, "refused")
