"""What runs beside a device: discovery, targets, the sandbox and the bench that drives it."""
