"""Rows behind one interface, wherever they are kept."""

from .block import Block
from .dataset import Dataset, InMemory

__all__ = ["Block", "Dataset", "InMemory"]
