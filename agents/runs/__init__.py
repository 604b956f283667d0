"""The run folder: logs, checkpoints and saved policies."""
