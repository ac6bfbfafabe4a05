"""The sentences in which results, decisions and warnings are shown and stored."""
