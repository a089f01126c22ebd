"""The HTML page of `convloom profile`. It has no script, and refers to no other file."""
