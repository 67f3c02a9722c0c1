"""What OpenCL and OpenGL ES share: the kernels, and how they are launched."""
