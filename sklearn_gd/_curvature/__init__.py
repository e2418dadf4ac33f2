"""The curvature of the objective, behind one interface."""
