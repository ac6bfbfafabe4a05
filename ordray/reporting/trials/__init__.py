"""A sweep's trials on its page, running or finished. All of it shows validation only."""
