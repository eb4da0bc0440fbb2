"""Model families: the contract (base.py), the registry, and one file for each built-in family."""
