"""OpenGL ES devices, through PyOpenGL. Nothing here needs more than ES 3.1's minimum limits."""

import ctypes
import functools
import re
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from acl_ops.device import MAX_INDEX, Device, Region, numbered
from acl_ops.gles.context import Context, contexts, gl
from acl_ops.gpu.device import GpuDevice, Program, gpu_identity
from acl_ops.tensor import address
from acl_ops.tensor_info import round_up

STORAGE = gl.GL_SHADER_STORAGE_BUFFER
# GLES tells neither whether shared memory is fast nor how many compute units there are.
DESKTOP_GPUS = re.compile("NVIDIA|Radeon")
DESKTOP_UNITS = 128


def find_devices() -> dict[str, Callable[[], Device]]:
    named = numbered((_identity(context)["name"], context) for context in contexts())
    return {name: functools.partial(GlesDevice, context, name) for name, context in named.items()}


def _identity(context: Context) -> dict[str, str]:
    with context:
        renderer, api = (gl.glGetString(name).decode() for name in (gl.GL_RENDERER, gl.GL_VERSION))
    return gpu_identity(renderer, api, driver=api) | {"PyOpenGL": version("PyOpenGL")}


class Buffer:
    def __init__(self, name: int) -> None:
        self.name = name


class GlesDevice(GpuDevice):
    backend = "gles"
    prelude = Path(__file__).with_name("prelude.glsl")
    relaxed_math = True
    buffers_per_kernel = 4

    def __init__(self, context: Context, name: str) -> None:
        block_bytes = ctypes.c_int64()
        with context:
            gl.glGetInteger64v(gl.GL_MAX_SHADER_STORAGE_BLOCK_SIZE, block_bytes)
        identity = _identity(context) | {"name": name}
        units = DESKTOP_UNITS if DESKTOP_GPUS.search(identity["model"]) else 0
        super().__init__(identity, min(block_bytes.value, MAX_INDEX), units)
        self._context = context

    def active(self) -> AbstractContextManager[object]:
        return self._context

    def allocate(self, size: int) -> Buffer:
        buffer = Buffer(int(gl.glGenBuffers(1)))
        weakref.finalize(buffer, self._context.garbage.append, buffer.name)
        gl.glBindBuffer(STORAGE, buffer.name)
        gl.glBufferData(STORAGE, round_up(size, 4), None, gl.GL_DYNAMIC_COPY)
        return buffer

    def upload(self, region: Region, data: np.ndarray) -> None:
        gl.glBindBuffer(STORAGE, region.buffer.name)
        gl.glBufferSubData(STORAGE, region.offset, data.nbytes, ctypes.c_void_p(address(data)))

    def download(self, region: Region, data: np.ndarray) -> None:
        gl.glBindBuffer(STORAGE, region.buffer.name)
        mapped = gl.glMapBufferRange(STORAGE, region.offset, data.nbytes, gl.GL_MAP_READ_BIT)
        ctypes.memmove(address(data), mapped, data.nbytes)
        gl.glUnmapBuffer(STORAGE)

    def flush(self) -> None:
        gl.glFlush()

    def sync(self) -> None:
        with self._context:
            gl.glFinish()

    def compile(self, source: str, group_size: int) -> Program:
        shader, program = gl.glCreateShader(gl.GL_COMPUTE_SHADER), gl.glCreateProgram()
        gl.glShaderSource(shader, f"#version 310 es\n#define GROUP_SIZE {group_size}\n{source}")
        gl.glCompileShader(shader)
        gl.glAttachShader(program, shader)
        gl.glLinkProgram(program)
        if not gl.glGetProgramiv(program, gl.GL_LINK_STATUS):
            raise RuntimeError(
                f"a shader did not build: {gl.glGetShaderInfoLog(shader)} {gl.glGetProgramInfoLog(program)}"
            )
        gl.glDeleteShader(shader)

        def dispatch(buffers: Sequence[Any], arguments: bytes, groups: int) -> None:
            gl.glUseProgram(program)
            for binding, buffer in enumerate(buffers):
                gl.glBindBufferBase(STORAGE, binding, buffer.name)
            gl.glUniform4iv(0, len(arguments) // 16, arguments)
            gl.glDispatchCompute(groups, 1, 1)
            gl.glMemoryBarrier(gl.GL_SHADER_STORAGE_BARRIER_BIT | gl.GL_BUFFER_UPDATE_BARRIER_BIT)

        return Program(group_size, dispatch)
