"""The parts of headrace.dcp."""
