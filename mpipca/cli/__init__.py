"""The command line. Only this package prints results or exits."""
