"""Checks of parameters and inputs. Nothing below this layer validates."""
