"""The one rule for every output: it replaces only a file that convloom made for that purpose.

A single file shows that by its content (`files`). A folder keeps a record of checksums (`folders`).
"""
