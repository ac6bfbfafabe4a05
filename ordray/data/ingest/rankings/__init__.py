"""Any number of responses to a prompt, with ranks or ratings."""
