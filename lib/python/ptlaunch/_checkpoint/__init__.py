"""The parts of ptlaunch.checkpoint."""
