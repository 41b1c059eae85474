"""The tests behind `check`, and the sentences that report them."""
