"""The automatic stream."""
