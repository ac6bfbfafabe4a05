"""What runs share: texts, tokens and frozen models' outputs, each named by its content."""
