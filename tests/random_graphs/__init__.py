"""Seeded random graphs: `python -m random_graphs` checks them for as long as one likes."""
