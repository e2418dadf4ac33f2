"""Sphinx settings. Build with ``sphinx-build -W docs docs/_build``."""

project = "sklearn-gd"
copyright = "2027, the sklearn-gd developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
numpydoc_show_class_members = False
