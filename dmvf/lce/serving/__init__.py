"""What a fitted LCE model does: embed, score and rank."""
