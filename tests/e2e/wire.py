"""A client that speaks the socket's protocol itself, as docs/socket.md gives it."""

import fcntl
import json
import mmap
import os
import socket
import struct

import numpy as np

DTYPES = {"fp64": np.float64, "fp32": np.float32, "fp16": np.float16, "int8": np.int8, "int32": np.int32}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
# F_SEAL_SHRINK | F_SEAL_GROW, which conda's Python has no names for.
FIXED_SIZE = 0x2 | 0x4
RESULT = struct.Struct("=BBxxiqd")


def memfd(data, seals=0):
    descriptor = os.memfd_create("test", os.MFD_ALLOW_SEALING)
    os.write(descriptor, data)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, seals)
    return descriptor


def passed(array, fd=0):
    return {"fd": fd, "file_dtype": NAMES[array.dtype], "file_shape": list(array.shape)}


def integers(*shape, seed=0, dtype=np.float32):
    """Values whose products are exact in every type."""
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def gemm(a, b, out=None, **keys):
    return {"op": "gemm", "a": a, "b": b, "tune": "off"} | ({"out": out} if out else {}) | keys


class Wire:
    def __init__(self, daemon):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(daemon.socket))
        self.socket.settimeout(120)
        self.daemon, self.input, self.descriptors = daemon, b"", []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, *requests, fds=()):
        """A request is a line, or the number of a prepared job. Descriptors go with the last, and are closed."""
        pieces = [
            struct.pack("=BxxxI", 1, one) if isinstance(one, int) else json.dumps(one).encode() + b"\n"
            for one in requests
        ]
        self.socket.sendall(b"".join(pieces[:-1] if fds else pieces))
        if fds:
            try:
                socket.send_fds(self.socket, pieces[-1:], fds)
            finally:
                for descriptor in fds:
                    os.close(descriptor)

    def receive(self):
        while not (len(self.input) >= RESULT.size if self.input[:1] == b"\1" else b"\n" in self.input):
            data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 8)
            if not data:
                raise ConnectionError("the daemon has gone")
            self.input += data
            self.descriptors += descriptors
        if self.input[:1] == b"\1":
            _, source, batch_size, number, device_us = RESULT.unpack(self.input[: RESULT.size])
            self.input = self.input[RESULT.size :]
            return {"id": number, "state": "done", "source": source, "batch_size": batch_size, "device_us": device_us}
        line, self.input = self.input.split(b"\n", 1)
        answer = json.loads(line)
        if "fd" in answer:
            with open(self.descriptors.pop(0), "rb") as file:
                answer["data"] = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
        return answer

    def run(self, *requests):
        self.send(*requests)
        return [self.receive() for _ in requests]

    def done(self, *jobs):
        results = self.run(*jobs)
        assert [result for result in results if result["state"] != "done"] == []
        return results

    def attempt(self, command, fds=(), **keys):
        self.send({"command": command} | keys, fds=fds)
        return self.receive()

    def ask(self, command, fds=(), **keys):
        answer = self.attempt(command, fds, **keys)
        assert "error" not in answer, answer
        return answer

    def try_put(self, name, array, **keys):
        sealed = memfd(array.tobytes(), FIXED_SIZE | fcntl.F_SEAL_WRITE)
        return self.attempt("tensor_put", [sealed], name=name, dtype=NAMES[array.dtype], shape=array.shape, **keys)

    def put(self, name, array, **keys):
        answer = self.try_put(name, array, **keys)
        assert "error" not in answer, answer
        return array

    def get(self, name):
        answer = self.ask("tensor_get", name=name)
        return np.frombuffer(answer["data"], DTYPES[answer["dtype"]]).reshape(answer["shape"])

    def prepare(self, job):
        return self.ask("prepare", job=job)["prepared"]

    def share(self, size):
        descriptor = memfd(bytes(size), FIXED_SIZE)
        memory = mmap.mmap(descriptor, size)
        return self.ask("share", [descriptor])["memory"], memory

    def device(self, index=0):
        return self.ask("status")["devices"][index]
