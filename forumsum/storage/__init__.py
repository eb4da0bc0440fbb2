"""Paths and buckets, atomic writes, JSON files, locks, downloads and archives."""
