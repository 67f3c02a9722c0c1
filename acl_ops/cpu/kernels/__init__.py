"""The numba kernels. Only a cold cache imports them, and numba with them."""
