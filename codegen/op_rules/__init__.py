"""How each op of the tensor IR indexes, fuses and lowers."""
