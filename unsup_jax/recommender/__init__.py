"""From tables with text ids and features to a recommender."""
