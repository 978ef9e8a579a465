"""Score a method against held-out or known answers, and compare its settings."""

from dmvf.model_selection.clustering import evaluate_deepmvc, sweep_deepmvc
from dmvf.model_selection.recommendation import evaluate_lce, sweep_lce
from dmvf.model_selection.splitting import split_items

__all__ = ["evaluate_deepmvc", "evaluate_lce", "split_items", "sweep_deepmvc", "sweep_lce"]
