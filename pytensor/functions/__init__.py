"""The functions of `pt`, each written once for traces and for eager use."""
