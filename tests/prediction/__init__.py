"""Tests of the integrated levels."""
