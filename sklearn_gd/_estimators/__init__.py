"""The estimators: from what users pass to fitted attributes."""
