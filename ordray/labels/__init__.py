"""Training labels, made from oracle scores, raters' votes or a file's labels."""
