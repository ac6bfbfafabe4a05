"""The layouts of preference data: how to recognise each, and where it keeps its texts, labels and votes."""
