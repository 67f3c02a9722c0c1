"""The CPU kernels. They work on raw addresses and allocate nothing."""
