"""Sparse ratings, their tiles and splits, top-n lists and ranking metrics."""
