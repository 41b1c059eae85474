"""Tests of `check` and its report."""
