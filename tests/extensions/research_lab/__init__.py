"""A user's package, with one component for each extension point. It uses the public API only."""
