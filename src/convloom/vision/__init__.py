"""Photos and video in, labels and boxes out."""
