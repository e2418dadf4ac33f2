"""What every solver shares: the settings, the objective and the record of a fit."""
