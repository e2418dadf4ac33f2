"""Times sklearn_gd beside its peers. Run ``python -m benchmarks`` in the examples folder."""
