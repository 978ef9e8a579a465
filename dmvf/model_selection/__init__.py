"""Score a method against held-out or known answers, and compare its settings."""

from dmvf.model_selection.recommendation import evaluate_lce, sweep_lce
from dmvf.model_selection.splitting import split_items

__all__ = ["evaluate_lce", "split_items", "sweep_lce"]
