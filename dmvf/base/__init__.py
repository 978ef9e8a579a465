"""What the estimators share: parameters, the loop, checkpoints, saving and loading."""
