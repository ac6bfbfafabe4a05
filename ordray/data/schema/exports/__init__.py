"""Exports of labelling tools. They hold raters' answers to questions, one of which is the preference."""
