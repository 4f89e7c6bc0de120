"""Real processes under torchrun, on loopback."""

import os
import socket
import subprocess
import sys

import pytest

from tests.systems import IS_WINDOWS

_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(program, *layout, port=None, cwd=None, **variables):
    if IS_WINDOWS:
        pytest.skip("Windows has no interface `lo`, by which these tests keep the ranks on loopback")
    meeting = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *meeting, *(layout or ["--nproc-per-node=2"])]
    environment = os.environ | _LOOPBACK | variables
    return subprocess.Popen([*command, *program], cwd=cwd, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        errors = process.communicate(timeout=300)[1]
    finally:
        process.terminate()
    assert process.returncode == 0, errors
    return errors
