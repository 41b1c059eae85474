"""Proposals for what the user did not state about the study."""
