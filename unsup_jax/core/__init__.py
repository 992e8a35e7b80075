"""What every method stands on: algorithms and their driver, records, checks, keys, precision."""
