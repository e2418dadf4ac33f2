"""The automatic fit, which chooses its own steps and certifies the result."""
