"""Elbowroom."""
