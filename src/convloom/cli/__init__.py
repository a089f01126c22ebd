"""The command line. `main` declares it, and each command's module is imported when it runs."""
