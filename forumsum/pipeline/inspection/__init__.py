"""Dataset statistics and previews, for `stats` and `show`."""
