"""Hooks into other libraries, a module for each. They hold no I/O logic."""
