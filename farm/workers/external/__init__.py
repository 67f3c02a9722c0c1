"""Targets for libraries that others ship. Each is loaded on demand, through its entry point."""
