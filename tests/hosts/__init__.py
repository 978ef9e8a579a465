"""Tests across hosts that share no disk. They need root, to make namespaces."""
