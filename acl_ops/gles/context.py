"""Surfaceless OpenGL ES 3.1 contexts, through EGL."""

import ctypes
import os
import threading
from typing import Any

from acl_ops.device import DeviceNotFoundError

NO_DEVICE = (
    "no OpenGL ES 3.1 device: install your GPU's driver, "
    "or run `apt install libegl1 libegl-mesa0 libgles2 libgl1-mesa-dri`"
)
MAX_DEVICES = 32

os.environ.setdefault("PYOPENGL_PLATFORM", "egl")
try:
    from OpenGL import EGL, GLES3
    from OpenGL.EGL.EXT.device_enumeration import eglQueryDevicesEXT
    from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT
    from OpenGL.EGL.EXT.platform_device import EGL_PLATFORM_DEVICE_EXT
    from OpenGL.error import Error
except (ImportError, AttributeError, OSError) as error:  # PyOpenGL's ways of missing a library
    raise DeviceNotFoundError(NO_DEVICE) from error

gl: Any = GLES3


class Context:
    """Current, on one thread at a time, inside `with`. Whatever was current before is put back."""

    def __init__(self, display: Any) -> None:
        EGL.eglInitialize(display, None, None)
        EGL.eglBindAPI(EGL.EGL_OPENGL_ES_API)
        wanted = _attributes(EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_ES3_BIT, EGL.EGL_SURFACE_TYPE, 0)
        config, count = EGL.EGLConfig(), EGL.EGLint()
        EGL.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, ctypes.pointer(count))
        version = _attributes(EGL.EGL_CONTEXT_MAJOR_VERSION, 3, EGL.EGL_CONTEXT_MINOR_VERSION, 1)
        self._display = display
        self._context = EGL.eglCreateContext(display, config, EGL.EGL_NO_CONTEXT, version)
        self.garbage: list[int] = []  # buffers to delete; a finalizer may run under any context, or none
        self._lock = threading.RLock()
        self._depth = 0
        self._previous: tuple[Any, ...] = ()

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._depth == 0:
            try:
                self._previous = _current() or _binding(self._display, EGL.EGL_NO_CONTEXT)
                EGL.eglMakeCurrent(*_binding(self._display, self._context))
            except BaseException:
                self._lock.release()
                raise
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        try:
            while self.garbage:
                gl.glDeleteBuffers(1, [self.garbage.pop()])
            if self._depth == 0:
                EGL.eglMakeCurrent(*self._previous)
        finally:
            self._lock.release()


def contexts() -> list[Context]:
    """One for each device that offers ES 3.1."""
    found = []
    for display in _displays():
        try:
            found.append(Context(display))
        except Error:
            continue
    if not found:
        raise DeviceNotFoundError(NO_DEVICE)
    return found


def _displays() -> list[Any]:
    devices, count = (EGL.EGLDeviceEXT * MAX_DEVICES)(), EGL.EGLint()
    try:
        eglQueryDevicesEXT(MAX_DEVICES, devices, ctypes.pointer(count))
    except Error:  # Arm's own driver does not enumerate devices
        return [EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)]
    return [eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, d, None) for d in devices[: count.value]]


def _attributes(*values: int) -> Any:
    return (EGL.EGLint * (len(values) + 1))(*values, EGL.EGL_NONE)


def _binding(display: Any, context: Any) -> tuple[Any, ...]:
    return display, EGL.EGL_NO_SURFACE, EGL.EGL_NO_SURFACE, context


def _current() -> tuple[Any, ...] | None:
    if not (context := EGL.eglGetCurrentContext()):
        return None
    return EGL.eglGetCurrentDisplay(), *map(EGL.eglGetCurrentSurface, (EGL.EGL_DRAW, EGL.EGL_READ)), context
