"""Tests of the residuals and their summaries."""
